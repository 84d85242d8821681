"""After a restart, holders that can reach the server learn their fate before it grants again."""

import asyncio
import time

import aiolocks
from tests.deployment.tour import queue_for
from tests.rig import Cluster, Proxy, Server, until

GRACE = aiolocks.Client("redis://127.0.0.1").config.restart_grace


async def test_a_client_that_starts_after_the_restart_waits_for_a_slow_holder(own_server, start, connect):
    proxy = start(Proxy(own_server))
    hold = await connect(proxy).lock("order").acquire()
    slow = proxy.refuse()
    own_server.kill()
    restarted = time.monotonic()
    own_server.start()

    newcomer = connect(restart_grace=GRACE).lock("order")
    asking = asyncio.create_task(newcomer.try_lock())
    assert not await newcomer.locked()
    await asyncio.wait([asking], timeout=1)
    assert not (hold.lost or asking.done())
    slow.end()
    assert await asking
    assert hold.lost
    assert time.monotonic() - restarted >= GRACE


async def test_a_waiter_in_the_snapshot_is_not_let_in_early(own_server, start, connect):
    proxy = start(Proxy(own_server))
    first, second, third = connect(), connect(proxy), connect(restart_grace=GRACE)
    await third.lock("once the first grace is over").acquire()
    hold = await first.fair_lock("order").acquire(lease=1.5)
    asking = asyncio.create_task(second.fair_lock("order").acquire())

    async def queued():
        return (await first.lock("order").info()).waiter_count

    await until(queued)
    waiter = await queue_for(third.fair_lock("order"))
    own_server.admin.save()
    await hold.release()
    hold = await asking

    slow = proxy.refuse()
    own_server.kill()
    restarted = time.monotonic()
    own_server.start()
    while time.monotonic() < restarted + GRACE - 0.5:
        await third.lock("order").locked()  # any script may grant
        assert not waiter.done()
        await asyncio.sleep(0.05)
    slow.end()
    await asyncio.wait_for(hold.wait_lost(), 10)
    assert await waiter > hold.token


async def test_the_grace_counts_from_the_end_of_loading(start, connect):
    # Loading takes 2 s, and the server answers after each 2 MB of it.
    server = start(Server("--key-load-delay", 100_000, "--rdbcompression", "no"))
    for n in range(20):
        server.admin.setrange(f"other:{n}", 2**21, "x")
    server.admin.save()
    hold = await connect(server).lock("order").acquire()
    server.kill()
    restarted = time.monotonic()
    starting = asyncio.create_task(asyncio.to_thread(server.start))
    await until(lambda: server.alive and "Loading RDB" in server.log())
    assert await connect(server, restart_grace=1, outage_timeout=30).lock("order").try_lock()
    assert time.monotonic() - restarted >= 2 + 1
    assert hold.lost
    await starting


async def test_a_cluster_that_stays_down_beyond_the_grace_hears_its_holders_first(start, connect):
    cluster = start(Cluster(node_timeout=60))
    names = [f"order:{n}" for n in range(24)]
    holders = [connect(cluster) for _ in range(4)]
    holds = [await holders[n % 4].lock(name).acquire() for n, name in enumerate(names)]
    other = connect(cluster, restart_grace=0.5)  # a node refuses all keys for its first two seconds
    assert all([await other.lock(name).locked() for name in names])
    for server in cluster.servers:
        server.kill()
    await asyncio.gather(*(asyncio.to_thread(server.start) for server in cluster.servers))

    async def was_told_first(name, hold):
        async with other.lock(name):
            return hold.lost

    assert all(await asyncio.gather(*map(was_told_first, names, holds, strict=True)))
