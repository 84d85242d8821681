"""A server that is away or refuses work is named, reported once and not pressed; an idle client is silent."""

import asyncio
import contextlib
import logging
import time

import pytest

import aiolocks
from aiolocks.link import dialer
from tests.deployment.scenes import Holder, grants
from tests.deployment.tour import hand_off
from tests.rig import Cluster, Proxy, Replicated, Sentinel, Unsupported, block_until, soon, until


@contextlib.contextmanager
def too_few_replicas(server):
    if server.version < (7,):
        raise Unsupported("scripts obey min-replicas-to-write only from Redis 7")
    server.admin.config_set("min-replicas-to-write", 1)
    yield "min-replicas-to-write"
    server.admin.config_set("min-replicas-to-write", 0)


@contextlib.contextmanager
def cannot_save(server):
    (server.dir / "dump.rdb" / "in the way").mkdir(parents=True)
    server.admin.config_set("save", "3600 1")
    server.admin.bgsave()
    block_until(lambda: server.admin.info()["rdb_last_bgsave_status"] == "err")
    yield "MISCONF"
    server.admin.config_set("save", "")


@contextlib.contextmanager
def too_many_clients(server):
    server.admin.config_set("maxclients", 1)
    for kind in ("pubsub", "normal"):
        server.admin.client_kill_filter(_type=kind)
    yield "maxclients|max number of clients"
    server.admin.config_set("maxclients", 100)


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.name == "aiolocks" and r.levelno >= logging.WARNING]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [too_few_replicas, cannot_save, too_many_clients])
async def test_a_server_that_refuses_work_is_named_and_not_pressed(
    own_server, start, default, caplog, trouble
):
    proxy = start(Proxy(own_server))
    client = default(proxy)
    holder = await Holder(client.lock("kept"))
    with trouble(own_server) as cause:
        before = proxy.accepted
        with pytest.raises(aiolocks.UnavailableError, match=cause):
            await client.lock("job").try_lock()
        assert proxy.accepted - before < 40
    await until(lambda: grants(client, "job"))
    await holder.hold.extend(60)
    assert ["again" in message for message in warnings(caplog)] == [False, True]


@pytest.mark.parametrize("trouble", [too_few_replicas, cannot_save])
async def test_reads_work_on_a_server_that_refuses_writes(own_server, connect, trouble):
    client = connect()
    await client.lock("kept").acquire()
    await client.atomic_long("orders").add(3)
    await client.latch("ready").try_set_count(2)
    with trouble(own_server):
        writing = asyncio.create_task(client.lock("job").try_lock())
        for reader in (client, connect()):
            assert await soon(reader.lock("kept").locked())
            assert await soon(reader.atomic_long("orders").get()) == 3
            assert await soon(reader.latch("ready").count()) == 2
        assert not writing.done()
    assert await soon(writing)


@pytest.mark.parametrize("fault", ["refuse", "silence", "replica"])
async def test_once_an_outage_has_lasted_its_timeout_calls_fail_at_once_until_it_ends(
    start, connect, caplog, fault
):
    pair = start(Replicated())
    proxy = start(Proxy(pair.primary))
    client = connect(proxy, outage_timeout=2, replicas=1)
    hold = await client.lock("kept").acquire()
    if fault == "replica":
        pair.cut(silent=True)
    else:
        getattr(proxy, fault)()
        proxy.reset()
    with pytest.raises(aiolocks.UnavailableError):
        await client.lock("job").try_lock()
    await asyncio.sleep(0.6)  # the outage is counted from when a WAIT ended
    releasing = asyncio.create_task(hold.release())

    began = time.monotonic()
    for call in (client.lock("job").try_lock, lambda: client.atomic_long("orders").add(1)):
        with pytest.raises(aiolocks.UnavailableError):
            await call()
    assert time.monotonic() - began < 2
    proxy.heal()
    pair.heal()
    await releasing
    await until(lambda: grants(client, "kept"))
    assert await client.atomic_long("orders").get() == 0
    assert ["again" in message for message in warnings(caplog) if message.startswith("Redis")] == [
        False,
        True,
    ]


async def test_a_release_that_no_replica_confirmed_outlasts_a_long_outage(start, connect):
    pair = start(Replicated())
    old, replica = pair.servers
    client = connect(pair, outage_timeout=1)
    hold = await client.lock("job").acquire()
    pair.cut()
    await hold.release()
    for _ in range(2):
        with pytest.raises(aiolocks.UnavailableError):
            await client.lock("other").try_lock()
        await asyncio.sleep(0.5)
    old.kill()
    pair.promote(replica)
    async with connect(replica).lock("job", wait=5):
        pass


async def test_a_connection_that_is_replaced_at_once_is_not_worth_a_warning(proxy, connect, caplog):
    events = []
    client = connect(proxy, on_event=events.append)
    await hand_off(client, client)
    proxy.reset()
    await hand_off(client, client)
    assert [event.kind for event in events if not event.primitive] == ["disconnect", "reconnect"]
    assert not warnings(caplog)


@pytest.mark.slow
async def test_an_idle_client_goes_silent_and_is_safe_on_its_next_call(start, default):
    deployments = [start(kind) for kind in (Replicated(), Sentinel(down_after=30), Cluster(node_timeout=60))]
    pair, sentinel, _ = deployments
    address = start(Proxy(pair.primary))
    name = "client_name=idle"
    clients = [
        default(f"{target}?{name}") for target in (address.url, sentinel.target, deployments[2].target)
    ]
    busy = await Holder(default(pair).lock("kept", lease=100))
    for client in clients:
        async with client.lock("job"):
            pass

    def connections():
        found = [
            c for d in deployments for s in d.servers for c in s.admin.client_list() if c["name"] == "idle"
        ]
        return found + [c for s in sentinel.sentinels for c in s.admin.client_list() if c["sub"] != "0"]

    await until(lambda: not connections(), 30, every=0.5)
    address.commands.clear()
    await asyncio.sleep(2.5)
    assert not address.commands and not connections()
    assert pair.primary.admin.pubsub_channels() and busy.at_work

    address.server = pair.promote()
    new = await asyncio.to_thread(sentinel.failover)
    assert all(await asyncio.gather(*(client.lock("job").try_lock() for client in clients)))
    for server in (address.server, new):
        assert await default(server).lock("job").locked()


async def test_a_call_is_not_failed_by_a_try_that_began_before_it(proxy, connect, monkeypatch):
    open_wire, refused, may_say_so = dialer.open_wire, asyncio.Event(), asyncio.Event()

    async def slow_to_say_so(endpoint):
        try:
            return await open_wire(endpoint)
        except Exception:
            refused.set()
            await may_say_so.wait()
            raise

    client = connect(proxy, outage_timeout=0.5)
    await client.lock("job").locked()
    proxy.refuse()
    proxy.reset()
    with pytest.raises(aiolocks.UnavailableError):
        await client.lock("job").try_lock()
    monkeypatch.setattr(dialer, "open_wire", slow_to_say_so)
    await soon(refused.wait())
    proxy.heal()

    asyncio.get_running_loop().call_later(0.01, may_say_so.set)
    assert await client.lock("job").try_lock()
