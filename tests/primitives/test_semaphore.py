import asyncio

import pytest

from aiolocks import LockLostError, LockTimeoutError, NotOwnerError
from tests.primitives.scene import queued, standing, stored
from tests.rig import soon, until


async def test_permits_are_weighed_and_served_in_order_of_arrival(backend, connect, guest):
    here, there = connect().semaphore("pool", 5), connect().semaphore("pool", 5)
    first = await here.acquire(3)
    assert await there.available() == 2
    assert await there.try_acquire(3) is None

    heavy = guest(there.using(4))
    await queued(here)
    assert await here.try_acquire() is None
    light, last = guest(here), guest(here)
    await queued(here, 3)

    await there.release(first.id)
    await heavy.entered()
    await light.entered()
    assert (await here.available(), await standing(here)) == (0, (2, 1))
    await heavy.leave()
    await last.entered()
    assert await here.available() == 3
    assert first.token < heavy.hold.token < light.hold.token < last.hold.token


async def test_the_limit_is_reached_and_never_passed(basic_backend, connect):
    inside, seen = [], set()

    async def work(pool, weight):
        for _ in range(5):
            async with pool.using(weight):
                inside.append(weight)
                await asyncio.sleep(0.005)
                seen.add(sum(inside))
                inside.remove(weight)

    pools = [connect().semaphore("pool", 4) for _ in range(2)]
    await asyncio.gather(*(work(pool, weight) for pool in pools for weight in (1, 1, 2, 3, 4)))
    assert max(seen) == 4
    assert await pools[0].available() == 4


async def test_a_newcomer_that_sets_up_a_full_semaphore_gets_nothing(basic_backend, connect):
    await connect().semaphore("pool", 3).acquire(3)
    late = connect().semaphore("pool", 3)
    assert (await late.available(), await late.try_acquire()) == (0, None)
    await late.set_permits(3)
    assert (await late.available(), await late.try_acquire()) == (0, None)


async def test_it_is_not_reentrant(basic_backend, connect):
    pool = connect().semaphore("pool", 2, wait=0)
    async with pool as outer, pool as inner:
        assert outer.id != inner.id
        with pytest.raises(LockTimeoutError) as raised:
            await pool.acquire()
    assert {holder.id for holder in raised.value.holders} == {outer.id, inner.id}


async def test_release_with_no_id_gives_back_the_callers_latest(basic_backend, connect, guest):
    pool = connect().semaphore("pool", 10)
    await pool.acquire(1)
    await pool.acquire(2)
    await guest(pool.using(4)).entered()
    for free in (5, 6):
        await pool.release()
        assert await pool.available() == free
    with pytest.raises(NotOwnerError):
        await pool.release()
    assert await pool.available() == 6


@pytest.mark.parametrize("same_client", [True, False])
async def test_an_id_releases_once(basic_backend, connect, same_client):
    client = connect()
    pool, other = client.semaphore("pool", 3), (client if same_client else connect()).semaphore("pool", 3)
    hold, _ = await pool.acquire(2, lease=60), await pool.acquire()
    await other.release(hold.id)
    for call in (other.release(hold.id), other.extend(hold.id, 60)):
        with pytest.raises(NotOwnerError):
            await call
    assert await pool.available() == 2


async def test_an_id_means_nothing_to_another_semaphore(basic_backend, connect):
    client = connect()
    hold, lock = await client.semaphore("pool", 1).acquire(), await client.lock("other").acquire()
    for wrong in (hold, lock):
        with pytest.raises(NotOwnerError):
            await client.semaphore("other", 1).release(wrong.id)
    assert await client.semaphore("pool", 1).available() == 0
    assert await client.lock("other").locked()


async def test_the_id_of_a_waiter_releases_nothing(basic_backend, connect, guest):
    pool = connect().semaphore("pool", 1)
    async with pool:
        waiter = guest(pool)
        await queued(pool)
        with pytest.raises(NotOwnerError):
            await pool.release((await pool.info()).waiters[0].id)
    await waiter.entered()


async def test_a_block_whose_permits_are_released_elsewhere_is_stopped(basic_backend, connect, guest):
    holder = await guest(connect().semaphore("pool", 2)).entered()
    await connect().semaphore("pool", 2).release(holder.hold.id)
    with pytest.raises(LockLostError, match="released"):
        await soon(holder.task)


async def test_on_lost_finish_lets_the_block_run_on(basic_backend, connect):
    finished = False
    with pytest.raises(LockLostError):
        async with connect().semaphore("pool", 2, lease=0.2, on_lost="finish").using(2) as hold:
            await hold.wait_lost()
            await asyncio.sleep(0.01)
            finished = True
    assert finished


async def test_a_lapsed_lease_gives_back_only_its_own_permits(basic_backend, connect):
    pool = connect().semaphore("pool", 5)
    short, long = await pool.acquire(3, lease=0.3), await pool.acquire(2, lease=60)
    await connect().semaphore("pool", 5).acquire(3, wait=10)
    assert (short.lost, long.lost, await pool.available()) == (True, False, 0)


@pytest.mark.parametrize("same_client", [True, False])
async def test_extending_by_id_reaches_the_holder_and_never_shortens(basic_backend, connect, same_client):
    client = connect()
    other = (client if same_client else connect()).semaphore("pool", 1)
    hold = await client.semaphore("pool", 1).acquire(lease=30)
    await other.extend(hold.id, 600)
    await until(lambda: hold.remaining > 500)
    await other.extend(hold.id, 1)
    assert (await other.info()).holders[0].remaining > 500
    assert hold.remaining > 500


async def test_fixed_permits_outlive_the_task_that_took_them(basic_backend, connect):
    pool = connect(watchdog_lease=0.4).semaphore("pool", 1)

    async def take():
        return (await pool.acquire(lease=60)).id

    hold_id = await asyncio.create_task(take())
    assert await connect().semaphore("pool", 1).try_acquire(wait=0.6) is None
    await pool.release(hold_id)
    assert await pool.available() == 1


async def test_each_request_brings_its_own_limit(basic_backend, connect):
    old, new = connect().semaphore("pool", 2), connect().semaphore("pool", 3)
    await old.acquire(2)
    assert (await old.available(), await new.available()) == (0, 1)
    assert await new.try_acquire()
    await old.release()
    assert await old.try_acquire(2) is None
    assert await old.try_acquire(1)


async def test_set_permits_overrides_every_limit_until_it_is_undone(backend, connect, guest):
    pool, admin = connect().semaphore("pool", 1), connect().semaphore("pool", 99)
    hold = await pool.acquire()
    heavy = pool.using(2)
    await admin.set_permits(2)
    waiter = guest(heavy)
    await queued(pool)
    await admin.set_permits(4)
    await waiter.entered()
    assert (await pool.available(), await admin.available()) == (1, 1)

    await admin.set_permits(1)
    assert (await admin.available(), hold.lost, waiter.inside) == (0, False, True)
    await waiter.leave()
    await hold.release()
    assert await admin.available() == 1
    await admin.set_permits(None)
    assert (await pool.available(), await admin.available()) == (1, 99)


@pytest.mark.parametrize("busy", [False, True])
async def test_a_request_heavier_than_the_limit_raises(basic_backend, connect, busy):
    pool = connect().semaphore("pool", 3)
    if busy:
        await pool.acquire()
    for call in (pool.acquire(4), pool.try_acquire(4), pool.using(4).acquire()):
        with pytest.raises(ValueError, match="limit is 3"):
            await soon(call)
    assert await standing(pool) == (busy, 0)


async def test_queued_requests_raise_once_the_limit_falls_below_them(basic_backend, connect, guest):
    pool = connect().semaphore("pool", 5)
    hold, line = await pool.acquire(5), []
    for weight in (4, 2, 5, 1):
        line.append(guest(pool.using(weight)))
        await queued(pool, len(line))
    await pool.set_permits(3)
    for heavy in line[::2]:
        with pytest.raises(ValueError, match="limit is 3"):
            await soon(heavy.task)
    await hold.release()
    for light in line[1::2]:
        await light.entered()


async def test_the_largest_weights_are_exact(basic_backend, connect):
    pool = connect().semaphore("pool", 10**15)
    await pool.acquire(10**15 - 2)
    await pool.acquire(1)
    assert (await pool.available(), await pool.try_acquire(2)) == (1, None)


async def test_an_idle_semaphore_stores_nothing(server, namespace, connect, guest):
    pool = connect().semaphore("pool", 2)
    async with pool, pool:
        waiter = guest(pool.using(2))
        await queued(pool)
        assert stored(server, namespace)
    await waiter.entered()
    await waiter.leave()
    assert await pool.available() == 2
    assert stored(server, namespace) == []
