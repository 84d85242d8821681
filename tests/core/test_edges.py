"""Moments at which a loss, an ending or an outage could go unnoticed."""

import asyncio
import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis.asyncio
from redis.credentials import CredentialProvider

import aiolocks
from aiolocks.holds import ownership
from aiolocks.protocol import registry
from tests.rig import until


def scripts(proxy, sha):
    return [command for command in proxy.commands if command[1:2] == [sha]]


async def test_a_block_does_not_open_on_a_hold_lost_while_its_lease_was_lengthened(connect):
    client = connect()
    await client.lock("a").acquire(lease=5)
    closing = asyncio.create_task(client.aclose())
    with pytest.raises(aiolocks.LockLostError):
        async with client.lock("a", lease=50):
            pytest.fail("it entered")
    await closing


async def test_adopting_a_multi_lock_notices_a_member_lost_on_the_way(connect, proxy):
    giver, taker = connect(), connect(proxy)
    ticket = await (await aiolocks.MultiLock(*map(giver.lock, "abc")).acquire()).detach(60)
    await taker.lock("warm").locked()
    with proxy.delay(0.3, "replies", only="commands"), pytest.raises(aiolocks.LockLostError):
        await taker.adopt(ticket, lease=0.5)
    await until(aiolocks.MultiLock(*map(giver.lock, "abc")).try_lock)


def test_permits_given_back_as_the_loop_shuts_down_arrive(server, namespace):
    seats = aiolocks.Client(server.url, namespace=namespace, restart_grace=0).counting_semaphore("seats", 50)

    async def sit():
        await seats.acquire()
        try:
            await asyncio.Event().wait()
        finally:
            await seats.release()

    async def main():
        sitting = [asyncio.create_task(sit()) for _ in range(50)]

        async def full():
            return await seats.available() == 0

        await until(full)
        return sitting

    for _ in range(3):
        asyncio.run(main())
        assert asyncio.run(seats.available()) == 50


async def test_a_child_keeps_a_shared_hold_after_its_parent_has_ended(connect, proxy):
    client, inside = connect(proxy, watchdog_lease=1.5), asyncio.Event()

    async def child(parent):
        lock = client.lock("a", owner=parent, wait=0)
        async with lock:
            inside.set()
            await parent
            proxy.commands.clear()
            await until(lambda: len(scripts(proxy, registry.RENEW)) >= 2)
            async with lock as again:
                return again.count

    async def parent():
        async with client.lock("a"):
            tasks.append(asyncio.create_task(child(asyncio.current_task())))
            await inside.wait()

    tasks = []
    await asyncio.create_task(parent())
    assert await tasks[0] == 2


async def test_a_multi_lock_stays_renewed_when_an_earlier_fixed_hold_of_a_member_goes(connect):
    client = connect(watchdog_lease=1.5)
    fixed = await client.lock("a").acquire(lease=1)
    async with aiolocks.MultiLock(client.lock("a"), client.lock("b")) as hold:
        await fixed.release()
        await asyncio.sleep(2)
        hold.check()


async def test_a_task_behind_a_local_holder_hears_of_an_outage(connect, own_server):
    client = connect(outage_timeout=0.5)
    hold = await client.lock("a").acquire()
    waiter = asyncio.create_task(client.lock("a", owner=asyncio.create_task(asyncio.sleep(0))).acquire())
    own_server.kill()
    with pytest.raises(aiolocks.UnavailableError):
        await waiter
    assert not hold.lost


async def test_a_worker_thread_sees_a_loss_and_leaves_the_rest_to_the_loop(connect):
    def work(hold):
        while not hold.lost:
            time.sleep(0.005)
        hold.check()

    hold = await connect().lock("a").acquire(lease=0.3)
    with ThreadPoolExecutor() as threads, pytest.raises(aiolocks.LockLostError, match="ran out"):
        try:
            threads.submit(work, hold).result(5)  # the loop is blocked, and can notice nothing
        finally:
            await hold.wait_lost()


@pytest.mark.parametrize("names", ["aaaaaa", "abcdef"])
async def test_holds_left_to_lapse_do_not_pile_up(connect, monkeypatch, names):
    monkeypatch.setattr(ownership, "MOST_LAPSED", 2 if len(set(names)) > 1 else 100)
    client, holds = connect(), weakref.WeakSet()
    for name in names:
        hold = await client.lock(name, reentrant=False).acquire(lease=0.1)
        holds.add(hold._state)
        await hold.wait_lost()

    def few():
        gc.collect()
        return len(holds) <= 2

    await until(few)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_loops_that_are_closed_by_hand_are_not_kept(server, namespace):
    client, loops = aiolocks.Client(server.url, namespace=namespace, restart_grace=0), weakref.WeakSet()

    async def job():
        async with client.lock("a"):
            loops.add(asyncio.get_running_loop())

    for _ in range(5):
        loop = asyncio.new_event_loop()
        loop.run_until_complete(job())
        loop.close()
    asyncio.run(job())
    del loop
    gc.collect()
    assert len(loops) <= 1


async def test_a_failing_credential_provider_is_an_outage_that_keeps_its_words(connect, server):
    class Vault(CredentialProvider):
        def get_credentials(self):
            raise KeyError("s3cret")

        async def get_credentials_async(self):
            return self.get_credentials()

    client = connect(
        redis.asyncio.Redis.from_url(server.url, credential_provider=Vault()), outage_timeout=0.5
    )
    with pytest.raises(aiolocks.UnavailableError, match="KeyError") as caught:
        await client.lock("a").acquire()
    assert "s3cret" not in str(caught.value)


async def test_each_hold_is_reported_to_end_once(connect, server, namespace):
    events = []
    client = connect(on_event=lambda event: events.append(event.kind))
    hold = await client.adopt(await (await client.lock("a").acquire()).detach(5))
    server.admin.delete(*server.admin.keys(f"{namespace}:*"))
    with pytest.raises(aiolocks.LockLostError):
        await hold.release()
    assert events == ["grant", "release", "grant", "loss"]


async def test_a_hold_that_was_handed_over_is_renewed_in_good_time(connect):
    first, second = connect(), connect(watchdog_lease=3)
    hold = await first.lock("a").acquire()
    waiter = asyncio.create_task(second.lock("a").acquire())

    async def queued():
        return (await first.lock("a").info()).waiter_count

    await until(queued)
    await hold.release()
    hold, least = await waiter, 3
    for _ in range(25):
        await asyncio.sleep(0.1)
        least = min(least, hold.remaining)
    assert least > 0.6


async def test_permits_given_back_by_a_cancellation_leave_no_receipt(connect, server, namespace):
    seats = connect().counting_semaphore("seats", 1)
    await seats.available()
    taking = asyncio.create_task(seats.acquire())
    for _ in range(2):  # it is asked for, and then written
        await asyncio.sleep(0)
    taking.cancel()
    await asyncio.wait([taking])

    assert await seats.available() == 1
    fields = [field for key in server.admin.keys(f"{namespace}:*") for field in server.admin.hkeys(key)]
    assert [field for field in fields if field[:1] != b"#"] == [b"Cseats"]


@pytest.mark.parametrize("method", ["acquire", "try_acquire", "try_lock", "locked", "force_release"])
async def test_a_task_made_of_a_call_can_be_printed_at_any_time(connect, method):
    task = asyncio.create_task(getattr(connect().lock("a"), method)(), name="the call")
    while not task.done():
        assert "the call" in repr(task)
        await asyncio.sleep(0)
    assert "the call" in repr(task) and task.exception() is None
