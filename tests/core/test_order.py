"""Who goes next: a fair lock's queue, and a plain lock's passing between one client's tasks."""

import asyncio
import itertools
import time

import pytest

from aiolocks import LockLostError, LockTimeoutError
from tests.contract.kinds import is_acquire, queued, visit, waiter
from tests.contract.leftovers import nothing_left
from tests.rig import soon, until


async def passed_on(client, before_release=None, first_lease=None, **keywords):
    """Hold a name briefly with another task lined up, and give both holds."""
    name = f"job {next(NAMES)}"
    first = asyncio.create_task(acquire(client.lock(name, lease=first_lease)))
    second = asyncio.create_task(acquire(client.lock(name, **keywords)))
    hold = await first
    if before_release:
        await before_release(hold)
    await hold.release()
    return hold, await second


async def relayed(client):
    """A hold that came straight from another task. That takes a quick release, so it tries until it does."""

    async def once():
        first, second = await passed_on(client)
        return second if second.token == first.token + 1 else await second.release()

    return await until(once)


async def acquire(lock):
    return await lock.acquire()


NAMES = itertools.count()


async def test_a_fair_lock_serves_in_order_of_arrival_across_clients(connect, backend):
    locks = [connect().fair_lock("job") for _ in range(2)]

    async with locks[0]:
        waiting = [await waiter(locks[client], n) for n, client in enumerate([0, 0, 1, 0, 1, 1], 1)]

    tokens = await soon(asyncio.gather(*waiting))
    assert tokens == sorted(tokens)


async def test_nobody_barges_past_a_fair_locks_waiter(connect, basic_backend):
    lock = connect().fair_lock("job")
    await lock.acquire()
    waiting = asyncio.create_task(acquire(connect().fair_lock("job")))
    await queued(lock)

    await lock.release()

    assert not await lock.try_lock()
    await soon(waiting)


async def test_the_named_kinds_are_one_resource_and_count_re_entry_together(connect, basic_backend):
    def kinds(client):
        return [client.lock("job"), client.fair_lock("job"), client.read_write_lock("job").write]

    mine, theirs = kinds(connect()), kinds(connect())
    for first in mine:
        async with first as hold:
            assert [await lock.try_lock() for lock in theirs] == [False] * 3
            assert [await lock.acquire() for lock in mine] == [hold] * 3
            assert hold.count == 4
            for lock in mine:
                await lock.release()


@pytest.mark.parametrize("lease", [None, 30])
async def test_a_plain_lock_passes_between_local_tasks_without_asking_redis(connect, proxy, lease):
    lock, tokens, ids = connect(proxy).lock("job", lease=lease), [], set()

    async def work():
        for _ in range(20):
            async with lock as hold:
                tokens.append(hold.token)
                ids.add(hold.id)
                await asyncio.sleep(0)

    await asyncio.gather(*(work() for _ in range(20)))

    assert tokens == sorted(set(tokens)) and len(ids) == len(tokens)
    assert sum(map(is_acquire, proxy.commands)) < len(tokens) / 2
    assert await visit(connect().lock("job")) > tokens[-1]


async def test_a_clients_tasks_take_one_place_in_the_queue(connect, basic_backend):
    holder, lock = connect().lock("job"), connect().lock("job")

    async with holder:
        waiting = [asyncio.create_task(visit(lock)) for _ in range(10)]
        await queued(lock)
        assert (await lock.info()).waiter_count == 1

    await soon(asyncio.gather(*waiting))


@pytest.mark.parametrize("outsider", ["another client", "a local fair lock", "a local fixed lease"])
async def test_busy_local_tasks_starve_nobody(connect, basic_backend, outsider):
    client, tokens, stop = connect(), [], False
    lock = {
        "another client": connect().lock("job"),
        "a local fair lock": client.fair_lock("job"),
        "a local fixed lease": client.lock("job", lease=100),
    }[outsider]

    async def hog():
        while not stop:
            async with client.lock("job") as hold:
                tokens.append(hold.token)
                await asyncio.sleep(0)

    hogs = [asyncio.create_task(hog()) for _ in range(8)]
    await until(lambda: tokens)
    try:
        for _ in range(3):
            await lock.acquire(wait=5)
            tokens.append(lock.hold.token)
            await lock.release()
    finally:
        stop = True
        await asyncio.gather(*hogs)

    assert tokens == sorted(set(tokens))


@pytest.mark.parametrize("ending", ["release", "force_release", "deletion"])
async def test_a_later_token_is_above_a_relayed_one_however_that_ends(connect, server, namespace, ending):
    hold = await relayed(connect())
    theirs = connect().lock(hold.name)

    if ending == "deletion":
        server.admin.delete(*server.admin.keys(f"{namespace}:*"))
    else:
        await (hold.release() if ending == "release" else theirs.force_release())

    assert await visit(theirs) > hold.token


async def test_a_relayed_hold_is_renewed_listed_and_lost_as_its_new_holders(connect, server):
    client = connect(watchdog_lease=1)
    hold = await relayed(client)
    lock, began = client.lock(hold.name), time.monotonic()

    async def listed_and_renewed():
        (holder,) = (await lock.info()).holders
        return holder.token == hold.token and holder.remaining + time.monotonic() - began > 1.2

    await until(listed_and_renewed, every=0.05)
    await lock.force_release()
    await soon(hold.wait_lost())
    with pytest.raises(LockLostError):
        await hold.release()


async def test_the_next_local_task_does_not_inherit_an_extension(connect, server):
    client = connect()

    for _ in range(10):
        _, second = await passed_on(client, lambda hold: hold.extend(3600))
        assert (await client.lock(second.name).info()).holders[0].remaining <= 30


async def test_the_next_local_task_gets_its_own_terms(connect, server):
    client = connect()

    for _ in range(5):
        _, fixed = await passed_on(client, lease=1000)
        assert fixed.remaining > 900
        _, lasting = await passed_on(client, at_least=1000)
        await lasting.release()
        assert await client.lock(lasting.name).locked()


async def test_a_fixed_lease_is_not_passed_on_once_a_thousandth_of_it_has_gone(connect):
    async def linger(hold):
        time.sleep(0.002)

    client = connect()
    for _ in range(10):
        first, second = await passed_on(client, linger, first_lease=2, lease=2)
        assert second.token > first.token + 1


async def test_a_fixed_lease_whose_grant_came_late_is_not_passed_on(connect, proxy):
    client = await connect(proxy).__aenter__()
    proxy.delay(0.1, "replies")
    for _ in range(3):
        first, second = await passed_on(client, first_lease=20, lease=20)
        assert second.token > first.token + 1


async def test_a_long_fixed_lease_that_was_renewed_for_a_while_is_not_passed_on_as_a_short_one(connect):
    client = connect(watchdog_lease=30)
    for _ in range(10):
        name = f"job {next(NAMES)}"
        async with client.lock(name, lease=1000):
            second = asyncio.create_task(acquire(client.lock(name, lease=30)))
            await asyncio.sleep(0)
            async with client.lock(name):
                pass
        assert (await second).remaining <= 30


async def test_a_task_cancelled_as_it_is_passed_the_lock_passes_it_on(connect, server, namespace):
    lock = connect().lock("job")

    async def cancel_the_next():
        async with lock:
            pass
        tasks[1].cancel()

    for _ in range(10):
        tasks = [asyncio.create_task(each) for each in (cancel_the_next(), visit(lock), visit(lock))]
        await soon(asyncio.wait(tasks), 2)
        assert tasks[2].result()

    await nothing_left(namespace, server)


async def test_local_waiters_time_out_on_their_own_and_the_rest_go_on(connect, basic_backend, namespace):
    client = connect()

    async with connect().lock("job"):
        tasks = [
            asyncio.create_task(visit(client.lock("job", wait=wait))) for wait in (0.03, None, 0.01, None)
        ]
        for task in tasks[::2]:
            with pytest.raises(LockTimeoutError) as caught:
                await soon(task)
            assert caught.value.holders

    await soon(asyncio.gather(*tasks[1::2]))
    await nothing_left(namespace, basic_backend)


async def test_a_local_waiter_follows_a_local_holder_whose_lease_ran_out(connect, basic_backend):
    lock = connect().lock("job")
    first = await lock.acquire(lease=0.1)

    assert await soon(visit(lock)) > first.token
    assert first.lost


async def test_a_waiter_that_lapsed_joins_again_unasked(connect, basic_backend):
    holder = connect().fair_lock("job")
    await holder.acquire()
    waiting = await waiter(connect(watchdog_lease=0.3).fair_lock("job"))
    (before,) = (await holder.info()).waiters

    time.sleep(0.35)

    async def in_a_new_place():
        return [each for each in (await holder.info()).waiters if each.id != before.id]

    await until(in_a_new_place)
    await holder.release()
    await soon(waiting)


async def test_a_waiter_that_blocks_the_loop_on_entry_has_its_whole_lease(connect, server):
    holder = connect().lock("job")

    async def block():
        async with connect().lock("job") as hold:
            time.sleep(3.1)  # longer than a waiter's term
            hold.check()
            assert not await holder.try_lock()

    hold = await holder.acquire()
    blocking = asyncio.create_task(block())
    await queued(holder)
    await hold.release()
    await blocking
