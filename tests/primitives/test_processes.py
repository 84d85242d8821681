import asyncio

import pytest

from tests.primitives import jobs
from tests.primitives.scene import queued, standing
from tests.rig import soon, until


@pytest.fixture
def run(spawn, server, namespace):
    """`run(job, *args, **options)` is a worker with a client like the test's own."""

    def worker(job, *args, **options):
        return spawn(job, server.url, {"namespace": namespace, "restart_grace": 0, **options}, *args)

    return worker


async def stop(workers):
    """Give how many rounds each of their tasks made."""
    for worker in workers:
        worker.send("stop")
    return [rounds for worker in workers for rounds in await worker.result()]


async def test_a_writer_and_a_heavy_request_get_in_under_streams_of_small_ones(
    run, connect, server, namespace
):
    client, workers = connect(), [run(jobs.overlap) for _ in range(2)]
    for worker in workers:
        await worker.receive()

    async def get_in(whole):
        def inside():
            return int(server.admin.get(f"{namespace}-inside-{whole.name}") or 0)

        for _ in range(3):
            await until(lambda: inside() >= 5)
            async with await whole.acquire(wait=10):
                await queued(whole, 8)
                assert inside() == 0

    await get_in(client.read_write_lock("doc").write)
    await get_in(client.semaphore("pool", 5).using(5))
    assert min(await stop(workers)) > 0


async def test_a_killed_holder_costs_its_own_lease_and_no_other(run, connect, guest):
    lease, client = 1.5, connect(watchdog_lease=1.5)
    pool, doc = client.semaphore("pool", 5), client.read_write_lock("doc")
    worker = run(jobs.hold_for_ever, watchdog_lease=lease)
    await worker.receive()
    survivors = [await guest(thing).entered() for thing in (pool, doc.read)]
    assert (await pool.available(), await standing(doc.read)) == (1, (2, 0))

    worker.kill()
    waiter, writer = guest(pool.using(4)), guest(doc.write)
    await asyncio.sleep(lease)
    assert [holder.pid == worker.pid for holder in (await pool.info()).holders] == [False, False]
    assert [holder.id for holder in (await doc.read.info()).holders] == [survivors[1].hold.id]
    await waiter.entered()
    assert not writer.inside
    for survivor in survivors:
        await survivor.leave()
    await writer.entered()


async def test_another_process_adopts_a_ticket_and_releases_an_id(run, connect):
    client = connect()
    hold, permits = await client.lock("job").acquire(), await client.semaphore("pool", 5).acquire(2)
    assert await run(jobs.adopt_and_release, await hold.detach(60), permits.id).result() > hold.token
    assert (await client.lock("job").locked(), await client.semaphore("pool", 5).available()) == (False, 5)
    await soon(permits.wait_lost())


async def test_a_thousand_latch_waiters_in_four_processes_all_wake(run, connect):
    latch = connect().latch("import")
    await latch.try_set_count(1)
    workers = [run(jobs.wait_on_latch, 250) for _ in range(4)]

    async def all_wait():
        return await standing(latch) == (0, 1000)

    await until(all_wait, 60, every=0.1)
    await asyncio.gather(latch.count_down(), latch.try_set_count(1))
    assert [await worker.result() for worker in workers] == [250] * 4
    assert await standing(latch) == (0, 0)


async def test_transfers_keep_the_total_and_all_finish_beside_single_locks(run, connect, server, namespace):
    ledger = f"{namespace}-ledger"
    server.admin.hset(ledger, mapping=dict.fromkeys(jobs.ACCOUNTS, 1000))
    await connect().latch("start").try_set_count(2)
    workers = [run(jobs.bank, seed, 15) for seed in range(2)]
    for worker in workers:
        assert [await worker.receive(), await worker.receive(60)] == ["ready", "finished"]
    assert min(await stop(workers)) > 0
    balances = list(map(int, server.admin.hvals(ledger)))
    assert sum(balances) == 10_000
    assert balances != [1000] * 10
