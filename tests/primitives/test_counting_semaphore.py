import asyncio

import pytest

from aiolocks import LockTimeoutError
from tests.primitives.scene import Tally, queued, standing, stored
from tests.rig import soon, until


async def test_anyone_gives_and_takes_in_order_of_arrival(backend, connect, background):
    here, there = connect().counting_semaphore("seats", 5), connect().counting_semaphore("seats")
    await here.acquire(3)
    assert await there.available() == 2
    assert await there.try_acquire(3) is False

    large = background(there.acquire(7))
    await queued(here)
    assert await here.try_acquire() is False
    small = background(here.acquire())
    await queued(here, 2)

    await there.release(5)
    await soon(large)
    assert (await here.available(), await standing(here)) == (0, (0, 1))
    await there.release(3)
    await soon(small)
    assert await here.available() == 2


async def test_one_permit_excludes(basic_backend, connect):
    tally = Tally()

    async def work(seats):
        for _ in range(10):
            await seats.acquire()
            await tally.add(0.001)
            await seats.release()

    handles = [connect().counting_semaphore("seats", 1) for _ in range(2)]
    await asyncio.gather(*map(work, handles * 2))
    assert (tally.value, await handles[0].available()) == (40, 1)


async def test_a_newcomer_does_not_refill_it(basic_backend, connect):
    await connect().counting_semaphore("seats", 3).acquire(3)
    late = connect().counting_semaphore("seats", 3)
    assert (await late.available(), await late.try_acquire(), await late.drain()) == (0, False, 0)
    assert await late.try_set_permits(3) is False
    await late.release()
    assert await late.available() == 1


async def test_taken_permits_stay_taken_when_their_client_closes(basic_backend, connect):
    async with connect() as client:
        await client.counting_semaphore("seats", 3).acquire(2)
    assert await connect().counting_semaphore("seats").available() == 1


async def test_the_seed_counts_for_whichever_call_comes_first(basic_backend, connect):
    client = connect()
    seeded = {name: client.counting_semaphore(name, 10) for name in ("release", "lower", "drain")}
    assert await seeded["release"].available() == 10
    await seeded["release"].release(2)
    await seeded["lower"].add_permits(-3)
    assert await seeded["drain"].drain() == 10
    assert [await client.counting_semaphore(name, 99).available() for name in seeded] == [12, 7, 0]


@pytest.mark.parametrize("fill", ["try_set_permits", "release", "add_permits"])
async def test_one_that_nobody_has_set_is_waited_for(basic_backend, connect, background, fill):
    seats = connect().counting_semaphore("seats")
    assert await seats.available() == 0
    waiter = background(seats.acquire(2))
    await queued(seats)
    await getattr(seats, fill)(3)
    await soon(waiter)
    assert await seats.available() == 1


async def test_only_one_of_several_sets_it(basic_backend, connect):
    seats = connect().counting_semaphore("seats")
    results = await asyncio.gather(*(seats.try_set_permits(count) for count in range(4)))
    assert results.count(True) == 1
    assert await seats.available() == results.index(True)


async def test_a_debt_is_paid_before_anyone_is_served(basic_backend, connect):
    seats = connect().counting_semaphore("seats", 1)
    await seats.add_permits(-3)
    assert (await seats.available(), await seats.drain()) == (-2, 0)
    await seats.release(2)
    assert not await seats.try_acquire()
    await seats.release()
    assert await seats.try_acquire()


async def test_a_timeout_takes_nothing_and_lets_smaller_requests_by(basic_backend, connect, background):
    seats = connect().counting_semaphore("seats", 2)
    large, small = background(seats.acquire(3, wait=0.1)), background(seats.acquire(1))
    with pytest.raises(LockTimeoutError) as raised:
        await soon(large)
    await soon(small)
    assert (raised.value.name, await seats.available()) == ("seats", 1)


async def test_drain_leaves_what_a_waiter_has_been_promised(proxy, connect, background):
    seats = connect().counting_semaphore("seats", 0)
    waiter = background(connect(proxy).counting_semaphore("seats").acquire(2))
    await queued(seats)
    with proxy.hold("requests"):
        await seats.release(5)
        assert await seats.drain() == 3
    await soon(waiter)
    assert await seats.available() == 0


async def test_permits_promised_to_a_waiter_that_never_confirms_come_back(proxy, connect, background):
    seats = connect().counting_semaphore("seats", 0)
    waiter = background(connect(proxy, watchdog_lease=1).counting_semaphore("seats").acquire(2))
    await queued(seats)
    with proxy.hold("requests"):
        await seats.release(2)
        await seats.acquire(2, wait=10)
    await queued(seats)
    assert (waiter.done(), await seats.available()) == (False, 0)


async def test_delete_leaves_nothing_and_lets_it_be_seeded_again(server, namespace, connect):
    seats = connect().counting_semaphore("seats", 4)
    await seats.acquire(3)
    assert (await seats.delete(), await seats.delete()) == (True, False)
    await until(lambda: not stored(server, namespace), every=0.05)
    assert await seats.try_acquire(4)


async def test_the_count_stops_at_its_limit(basic_backend, connect):
    seats = connect().counting_semaphore("seats", 10**15)
    with pytest.raises(ValueError, match="limit"):
        await seats.release()
    await seats.acquire()
    assert await seats.available() == 10**15 - 1
