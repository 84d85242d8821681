"""Data that may have lost holds grants nothing until their holders have heard."""

import asyncio
import time

import pytest

import aiolocks
from tests.deployment.scenes import DEFAULTS, Holder, grants, key_of
from tests.rig import Cluster, Proxy, Server, soon, until


@pytest.mark.parametrize(
    "kind",
    ["single", pytest.param("cluster", marks=pytest.mark.slow), pytest.param("own", marks=pytest.mark.slow)],
)
async def test_a_flush_stops_holders_before_anyone_else_enters(start, default, kind):
    deployment = start(Cluster(node_timeout=60) if kind == "cluster" else Server())
    client = default(deployment)
    other = client if kind == "own" else default(deployment)
    makers = [
        lambda each: each.lock("renewed"),
        lambda each: each.lock("fixed", lease=25),
        lambda each: each.semaphore("pool", permits=1),
    ]
    holders = await asyncio.gather(*(Holder(make(client)) for make in makers))
    await other.lock("fixed").locked()
    for server in deployment.primaries():
        server.admin.flushdb()
    await asyncio.gather(
        *(h.assert_stops_before(make(other)) for h, make in zip(holders, makers, strict=True))
    )


@pytest.mark.slow
async def test_a_client_that_first_connects_after_a_flush_waits_for_holders(own_server, default):
    holder = await Holder(default(own_server).lock("job", lease=25))
    await until(lambda: own_server.admin.info()["uptime_in_seconds"] > 3)
    own_server.admin.flushdb()
    await holder.assert_stops_before(default(own_server, watchdog_lease=2).lock("job"))


@pytest.mark.slow
async def test_the_grace_runs_from_the_first_contact_when_an_address_routes_late(own_server, start, default):
    address = start(Proxy(own_server))
    holders = await asyncio.gather(*(Holder(default(address).lock(f"job:{n}")) for n in range(8)))
    with address.silence():
        own_server.kill()
        own_server.start()
        await asyncio.sleep(5)
        late = address.hold(new=False)  # tries that are under way go on hanging
    rival = default(address)
    await asyncio.gather(*(h.assert_stops_before(rival.lock(f"job:{n}")) for n, h in enumerate(holders)))
    late.end()


@pytest.mark.slow
async def test_an_evicted_bucket_stops_its_holders_first_and_delays_no_other(own_server, default, namespace):
    client, other = default(own_server), default(own_server)
    evicted, spared = await asyncio.gather(Holder(client.lock("job")), Holder(client.lock("spared")))
    assert await grants(other, "before")
    assert own_server.admin.delete(key_of("job", namespace))

    entering = asyncio.create_task(evicted.assert_stops_before(other.lock("job")))
    await until(lambda: not evicted.at_work or entering.done())
    assert await grants(client, "elsewhere", DEFAULTS.restart_grace / 2)
    await entering
    assert spared.at_work


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["eviction", "flush"])
async def test_the_client_that_finds_a_bucket_gone_delays_other_names_only_if_they_went_too(
    own_server, default, namespace, loss
):
    client = default(own_server)
    holder = await Holder(default(own_server).lock("job"))
    assert await grants(client, "before")
    own_server.admin.delete(key_of("job", namespace)) if loss == "eviction" else own_server.admin.flushdb()

    began, entering = time.monotonic(), asyncio.create_task(holder.assert_stops_before(client.lock("job")))
    await until(lambda: holder.hold.lost)
    asking = [client.lock("elsewhere").try_lock(), client.redis_py_lock("theirs").try_lock()]
    done, _ = await asyncio.wait(map(asyncio.ensure_future, asking), timeout=DEFAULTS.restart_grace / 2)
    assert [each.result() for each in done] == ([True, True] if loss == "eviction" else [])
    await entering
    assert time.monotonic() - began >= DEFAULTS.restart_grace - 0.1


@pytest.mark.slow
async def test_a_new_client_takes_no_eviction_for_a_flush(own_server, default, namespace):
    assert await grants(default(own_server), "before")
    assert own_server.admin.delete(f"{namespace}:{{0}}")
    assert await grants(default(own_server), "elsewhere", DEFAULTS.restart_grace / 2)


@pytest.mark.slow
async def test_holders_are_told_first_when_a_server_really_evicts(own_server, default, namespace):
    holder = await Holder(default(own_server).lock("job"))
    other = default(own_server)
    await other.lock("job").locked()
    own_server.admin.config_set("maxmemory-policy", "allkeys-random", "maxmemory", "4mb")
    while own_server.admin.exists(key_of("job", namespace)):
        own_server.admin.set(f"cached:{time.monotonic()}", bytes(20_000))
    own_server.admin.config_set("maxmemory", 0)
    await holder.assert_stops_before(other.lock("job"))


async def test_a_first_use_of_a_server_that_has_been_up_for_a_lease_needs_no_grace(own_server, default):
    await until(lambda: own_server.admin.info()["uptime_in_seconds"] > 1)
    began = time.monotonic()
    for _ in range(3):
        async with default(own_server, watchdog_lease=1) as client, client.lock("job"):
            pass
        await until(lambda: not own_server.admin.pubsub_channels())
        own_server.admin.flushdb()
    assert time.monotonic() - began < DEFAULTS.restart_grace


async def test_with_no_grace_a_flush_delays_nothing_and_holders_still_hear(own_server, connect):
    holder = await Holder(connect().lock("job", lease=25))
    own_server.admin.flushdb()
    assert await grants(connect(), "job", DEFAULTS.restart_grace / 2)
    await until(lambda: holder.hold.lost, 5)


async def test_a_grace_is_not_prolonged_by_a_clock_that_was_set_back(own_server, connect, namespace):
    client = connect()
    await client.lock("job").locked()
    key, later = key_of("job", namespace), int(time.time() + 3600) * 10**6
    own_server.admin.hset(key, "#mark", f"!{later + 3 * 10**6}=server {later} 1")
    assert await soon(client.lock("job").try_lock())


async def test_marks_leave_what_the_first_release_reads_as_it_was(own_server, connect, namespace):
    async with (
        aiolocks.Client(own_server.url, namespace=namespace, restart_grace=0) as client,
        client.lock("job"),
    ):
        fields = {field for key in own_server.admin.keys("*") for field in own_server.admin.hkeys(key)}
        assert fields == {b"#", b"#mark", b"Ljob"}
        assert own_server.admin.hget(key_of("job", namespace), "#").split()[0] == b"1"


async def test_a_flush_is_reported_once_to_each_client_and_ends_the_wait_for_a_latch(own_server, connect):
    events = [], []
    first, second = (connect(on_event=each.append) for each in events)
    await first.latch("ready").try_set_count(1)
    waiting = asyncio.create_task(second.latch("ready").wait())
    await until(lambda: events[1])
    own_server.admin.flushdb()
    assert await first.atomic_long("orders").add(1) == 1
    with pytest.raises(aiolocks.LatchAbortedError):
        await soon(waiting)
    assert [[event.kind for event in each if not event.primitive] for each in events] == [["data_lost"]] * 2
