import ssl
import sys
from dataclasses import replace
from datetime import timedelta

import fakeredis
import pytest
import redis
from redis.asyncio import Redis, RedisCluster, Sentinel, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from aiolocks.config import parse_target
from tests.config.conftest import SECRET, refusal
from tests.rig import Server


def only(target):
    (endpoint,) = parse_target(target).endpoints
    return endpoint


async def ask(endpoint, *command):
    connection = endpoint.connection()
    try:
        await connection.connect()
        await connection.send_command(*command)
        return await connection.read_response()
    finally:
        await connection.disconnect()


@pytest.mark.parametrize(
    ("url", "shown", "db"),
    [
        ("redis://cache", "cache:6379", 0),
        (" REDIS://Cache:7000/3/\r\n", "cache:7000", 3),
        ("valkeys://[::1]:7000?db=2", "[::1]:7000", 2),
        ("redis://my_cache/?socket_timeout=5&decode_responses=True&protocol=3", "my_cache:6379", 0),
        ("unix:///run/redis@main.sock?db=1", "/run/redis@main.sock", 1),
        (f"valkey+uds://:{SECRET}@/run/my%20redis", "/run/my redis", 0),
        ("memory://jobs", "memory://jobs", 0),
        ("memory://", "memory://", 0),
    ],
)
def test_a_url_names_its_server(url, shown, db):
    assert (str(only(url)), only(url).db) == (shown, db)
    assert SECRET not in repr(parse_target(url))


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("localhost:6379", "must start with a scheme"),
        ("reddis://cache", "did you mean"),
        ("redis://", "no host"),
        ("redis://::1", "square brackets"),
        ("redis://a..b", "host is not"),
        ("redis://cache:0", "port"),
        ("redis://cache:65536", "port"),
        ("redis://cache/one", "database"),
        ("redis://cache/1?db=2", "two different values for db"),
        ("redis://a:1,b:2", "list of URLs"),
        ("redis://ca\nche", "control"),
        ("redis://cache?client_name=a+b", "no spaces"),
        ("redis://cache?ssl=true", "rediss://"),
        ("redis://cache?ssl_cert_reqs=none", "rediss://"),
        ("rediss://cache?ssl_ca_certs=/no/such.pem", "/no/such.pem"),
        ("rediss://cache?ssl_cert_reqs=none&ssl_check_hostname=true", "cannot be true"),
        ("rediss://cache?ssl_check_hostname=flase", "true or false"),
        ("unix://run/redis.sock", "unix:///path"),
        ("redis+sentinel://a,b", "no service"),
        ("memory://jobs?db=1", "only a name"),
        (f"redis://cache?pasword={SECRET}", "did you mean 'password'"),
        (f"redis://cache?password=a&{SECRET}=b", "%26"),
        (f"redis://:{SECRET}", "no host"),
        (f"redis://:{SECRET}%ff@cache", "%25"),
        (f"redis://user:12/{SECRET}@cache", "%2F"),
        (f"redis://:a@{SECRET}#b@cache", "%23"),
        (f"unix:///run/redis.sock&password={SECRET}", "options follow a ?"),
        (f"rediss://cache?ssl_ca_certs=ca.pem;password={SECRET}", "ca.pem"),
        ([], "empty"),
        (["redis://a/1", "redis://b/2"], "same database"),
        (["redis://a", "memory://"], "URL 2"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(target, cause):
    assert cause in refusal(parse_target, target)


@pytest.mark.parametrize("target", [None, b"redis://cache", redis.Redis(), [Redis()]])
def test_a_wrong_type_is_told_what_to_pass(target):
    with pytest.raises(TypeError, match="URL"):
        parse_target(target)


def test_a_list_is_one_deployment_with_each_server_once():
    config = parse_target(["redis://a", "redis://b", "redis://A:6379"])
    assert (config.mode, [each.address for each in config.endpoints]) == (
        "replicated",
        [("a", 6379), ("b", 6379)],
    )
    assert parse_target(config) is config


@pytest.mark.parametrize(
    "target",
    [
        "rediss+sentinel://app:data@a,b:7/orders/3?sentinel_password=watch",
        Sentinel([("a", 26379), ("b", 7)], sentinel_kwargs={"password": "watch", "ssl": True}).master_for(
            "orders", username="app", password="data", db=3, ssl=True
        ),
    ],
)
def test_sentinels_and_data_servers_keep_their_own_logins(target):
    config = parse_target(target)
    assert (config.mode, config.service) == ("sentinel", "orders")
    assert list(map(str, config.endpoints)) == ["a:26379", "b:7"]
    sentinel, data = config.endpoints[1].connection(), config.primary.at("c", 9).connection()
    assert (sentinel.username, sentinel.password, sentinel.db) == (None, "watch", 0)
    assert (data.host, data.port, data.username, data.password, data.db) == ("c", 9, "app", "data", 3)
    assert type(sentinel) is type(data) is SSLConnection


def test_a_cluster_client_gives_its_seeds_and_tls():
    config = parse_target(RedisCluster(host="a", port=7001, password="x", ssl=True, ssl_check_hostname=False))
    node = config.endpoints[0].at("b", 7002).connection()
    assert (config.mode, str(config.endpoints[0])) == ("cluster", "a:7001")
    assert (node.host, node.password, node.check_hostname, node.cert_reqs) == (
        "b",
        "x",
        False,
        ssl.CERT_REQUIRED,
    )
    assert "address_remap" in refusal(parse_target, RedisCluster(host="a", port=1, address_remap=tuple))


async def test_a_clients_tuning_does_not_reach_our_connections(own_server):
    tuning = {"decode_responses": True, "protocol": 3, "socket_timeout": 1, "health_check_interval": 1}
    endpoint = only(
        Redis(host=own_server.host, port=own_server.port, db=2, retry=Retry(NoBackoff(), 5), **tuning)
    )
    connection = endpoint.connection()
    assert (connection.socket_timeout, connection.health_check_interval, connection.retry._retries) == (
        None,
        0,
        0,
    )
    own_server.admin.config_resetstat()
    assert await ask(endpoint, "ECHO", "x") == b"x"
    sent = {name for name in own_server.admin.info("commandstats") if "config" not in name}
    assert sent == {"cmdstat_select", "cmdstat_echo"}
    assert not own_server.admin.info("errorstats")


@pytest.mark.parametrize("kind", [{}, {"unix": True}, {"tls": True}])
async def test_urls_and_clients_log_in(start, kind):
    server = start(Server(password="p@ss/w#rd? +%", **kind))
    for target in (server.url, Redis.from_url(server.url)):
        assert await ask(only(target), "PING") == b"PONG"


async def test_tls_checks_the_certificate_and_the_host_name_unless_told_not_to(start):
    server = start(Server(tls=["elsewhere.example"]))
    untrusting = server.url.partition("?")[0]
    for url, cause in ((server.url, "mismatch"), (f"{untrusting}?ssl_check_hostname=no", "verify failed")):
        with pytest.raises(redis.ConnectionError) as caught:
            await ask(only(url), "PING")
        assert cause in str(caught.value.__context__)
    for url in (f"{server.url}&ssl_check_hostname=false", f"{untrusting}?ssl_cert_reqs=CERT_NONE"):
        assert await ask(only(url), "PING") == b"PONG"


async def test_a_client_certificate_is_presented(start):
    server = start(Server("--tls-auth-clients", "yes", tls=True))
    with pytest.raises((redis.ConnectionError, OSError)):
        await ask(only(server.url), "PING")
    assert await ask(only(f"{server.url}&ssl_certfile={server.dir}/server.pem"), "PING") == b"PONG"


async def test_embedded_servers_are_shared_only_by_name_or_by_client(namespace):
    fake = fakeredis.FakeAsyncRedis(db=3)
    for target, shared in (("memory://", False), (f"memory://{namespace}", True), (fake, True)):
        first, second = only(target), only(target)
        await ask(first, "SET", "key", "value")
        assert first.embedded and await ask(first, "GET", "key") == b"value"
        assert (await ask(second, "GET", "key") == b"value") == (first.address == second.address) == shared
    assert await fake.get("key") == b"value"


@pytest.mark.parametrize("module", ["fakeredis", "lupa"])
def test_a_missing_extra_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install "fakeredis[lua]"' in refusal(parse_target, "memory://")


def test_durations_become_seconds():
    config = replace(parse_target("redis://a"), watchdog_lease=timedelta(minutes=1), replica_timeout=1e-9)
    assert (config.watchdog_lease, config.replica_timeout) == (60.0, 0.001)


@pytest.mark.parametrize(
    ("name", "wrong_values", "wrong_type"),
    [
        ("namespace", ["", "a b", "a\n", "{a}", "a*", "a[", "a\\"], b"a"),
        ("watchdog_lease", [0.09, float("nan")], "5"),
        ("outage_timeout", [0, 301], None),
        ("restart_grace", [-1], True),
        ("replica_timeout", [0], "1"),
        ("replicas", [-1], 1.0),
        ("allow_eviction", [], "false"),
    ],
)
def test_a_bad_setting_is_named(name, wrong_values, wrong_type):
    for value in (*wrong_values, wrong_type):
        with pytest.raises(TypeError if value is wrong_type else ValueError, match=name):
            replace(parse_target("redis://a"), **{name: value})
