"""Every way to name a deployment reaches it, and a wrong one says what is wrong."""

import asyncio
import json
from urllib.parse import urlencode

import pytest
import redis.asyncio
import trustme

import aiolocks
from tests.deployment.tour import hand_off, tour
from tests.rig import Sentinel, Server


async def refusal(client):
    with pytest.raises(aiolocks.ConfigError) as refused:
        await client.lock("order").acquire()
    return str(refused.value)


@pytest.mark.parametrize("transport", ["tls", "unix"])
async def test_everything_works_over(start, connect, transport):
    server = start(Server(password="p@ss/word", **{transport: True}))
    await tour(connect(server), connect(server))


async def test_an_unknown_certificate_authority_is_refused(start, connect):
    url = start(Server(tls=True)).url.partition("?")[0]
    assert "certificate" in await refusal(connect(url))
    assert await connect(url + "?ssl_cert_reqs=none").lock("order").try_lock()


async def test_a_certificate_for_another_host_is_refused(start, connect):
    url = start(Server(tls=["elsewhere.example"])).url
    assert "mismatch" in await refusal(connect(url))
    assert await connect(url + "&ssl_check_hostname=false").lock("order").try_lock()


async def test_tls_on_one_side_only_is_an_error_and_not_a_hang(start, connect, server):
    secure = start(Server(tls=True))
    for url in (f"redis://{secure.host}:{secure.port}", server.url.replace("redis:", "rediss:")):
        with pytest.raises(aiolocks.UnavailableError):
            await connect(url, outage_timeout=0.5).lock("order").acquire()


async def test_sentinel_works_over_tls_with_a_client_certificate(start, connect, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "cert.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ["--tls-ca-cert-file", ca, "--tls-cert-file", pem, "--tls-key-file", pem]
    tls += ["--tls-auth-clients", "yes", "--tls-replication", "yes"]
    primary = start(Server(*tls, tls=True))
    sentinel = start(Server(*tls, tls=True, sentinel=[f"sentinel monitor locks 127.0.0.1 {primary.port} 1"]))

    url = f"rediss+sentinel://127.0.0.1:{sentinel.port}/locks?{urlencode({'ssl_ca_certs': ca})}"
    with pytest.raises(aiolocks.UnavailableError):
        await connect(url, outage_timeout=0.5).lock("order").acquire()
    url += f"&{urlencode({'ssl_certfile': pem})}"
    await hand_off(connect(url), connect(url))


async def test_sentinels_have_a_login_of_their_own(start, connect):
    deployment = start(Sentinel(password="for-data", sentinel_password="for-sentinels", down_after=60))
    url = deployment.target
    borrowed = redis.asyncio.Sentinel(
        [(each.host, each.port) for each in deployment.sentinels],
        sentinel_kwargs={"password": "for-sentinels"},
        password="for-data",
    ).master_for(deployment.service)
    await hand_off(connect(url), connect(borrowed))

    for wrong, cause in {
        url.partition("?")[0]: "sentinel_password",
        url.replace("for-sentinels", "for-data"): "sentinel_password",
        url.replace("for-data", "for-sentinels"): f"{deployment.primary.port} refused the login",
    }.items():
        message = await refusal(connect(wrong))
        assert cause in message
        assert "for-data" not in message and "for-sentinels" not in message


async def test_a_mistaken_sentinel_url_names_the_mistake(shared, connect, server):
    deployment = shared("sentinel")
    assert "no service named 'other'" in await refusal(connect(deployment.target.replace("/locks", "/other")))
    assert "is a Sentinel" in await refusal(connect(deployment.sentinels[0].url))
    assert "something else" in await refusal(connect(f"redis+sentinel://{server.host}:{server.port}/locks"))


async def test_a_redis_cluster_client_lends_its_nodes_even_if_one_is_down(shared, connect, own_server):
    cluster = shared("cluster")
    own_server.kill()
    nodes = [
        redis.asyncio.cluster.ClusterNode(each.host, each.port) for each in (own_server, cluster.primary)
    ]
    async with redis.asyncio.RedisCluster(startup_nodes=nodes[1:]) as theirs:
        async with connect(theirs) as client:
            await tour(client, connect(redis.asyncio.RedisCluster(startup_nodes=nodes)))
        assert await theirs.ping()


@pytest.mark.parametrize("block", ["single", "masterSlave", "replicated", "sentinel", "cluster"])
async def test_a_redisson_file_connects(shared, connect, namespace, tmp_path, block):
    deployment = shared({"masterSlave": "replicated"}.get(block, block))
    urls = [server.url for server in deployment.servers]
    settings = {"nodeAddresses": urls[::-1]}
    if block == "single":
        settings = {"address": urls[0]}
    elif block == "masterSlave":
        settings = {"masterAddress": urls[0], "slaveAddresses": urls[1:]}
    elif block == "sentinel":
        addresses = [sentinel.url for sentinel in deployment.sentinels]
        settings = {"masterName": deployment.service, "sentinelAddresses": addresses}
    written, saved = tmp_path / "redisson.json", tmp_path / "saved.yaml"
    written.write_text(json.dumps({f"{block}{'Server' if block == 'single' else 'Servers'}Config": settings}))

    async with aiolocks.Client.from_config(written, namespace=namespace, restart_grace=0) as client:
        await hand_off(client, connect(deployment))
        client.config.to_yaml(saved)
        async with aiolocks.Client.from_config(saved) as again:
            await hand_off(client, again)


async def test_a_failing_credential_provider_is_an_outage_and_its_words_are_not_repeated(shared, connect):
    class Vault(redis.CredentialProvider):
        sealed = False

        def get_credentials(self):
            if self.sealed:
                raise RuntimeError("hush")
            return "default", "anything"

    vault, cluster = Vault(), shared("cluster")
    theirs = redis.asyncio.RedisCluster(cluster.primary.host, cluster.primary.port, credential_provider=vault)
    client = connect(theirs, outage_timeout=2)
    names = [f"order:{n}" for n in range(20)]
    await client.lock(names[0]).locked()
    vault.sealed = True
    outcomes = await asyncio.gather(*(client.lock(name).locked() for name in names), return_exceptions=True)
    errors = [outcome for outcome in outcomes if outcome is not False]
    assert {type(error) for error in errors} == {aiolocks.UnavailableError}
    assert all("RuntimeError" in str(error) and "hush" not in str(error) for error in errors)
    vault.sealed = False
    await hand_off(client, connect(cluster))
