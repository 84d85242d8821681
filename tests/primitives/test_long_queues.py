"""Queues longer than the hundred claims that one script may work through."""

import asyncio
import random

import pytest

from aiolocks import LatchAbortedError
from tests.primitives.scene import queued, standing, stored
from tests.rig import soon, until

MANY = 230


@pytest.fixture
def crowd(background):
    """`crowd(call, count)` makes the call in that many tasks, each for itself."""

    async def own(call):
        return await call()

    return lambda call, count=MANY: [background(own(call)) for _ in range(count)]


async def results(tasks):
    return await soon(asyncio.gather(*tasks), 30)


async def test_hundreds_of_readers_are_let_in_together(basic_backend, connect, crowd, guest):
    doc, writer = connect().read_write_lock("doc"), connect().lock("doc")
    async with writer:
        readers = crowd(doc.read.acquire)
        await queued(writer, MANY)
        last = guest(doc.write)
        await queued(writer, MANY + 1)
    holds = await results(readers)
    tokens = [hold.token for hold in holds]
    assert tokens == sorted(set(tokens))
    assert await standing(writer) == (MANY, 1)

    random.Random(1).shuffle(holds)
    await asyncio.gather(*(hold.release() for hold in holds[1:]))
    assert (await standing(writer), last.inside) == ((1, 1), False)
    await holds[0].release()
    await last.entered()


@pytest.mark.parametrize("count", [100, 101, MANY])
async def test_force_release_evicts_every_reader_and_spares_the_next(connect, crowd, guest, count):
    doc = connect().read_write_lock("doc")
    holds = await results(crowd(doc.read.acquire, count))
    writer = guest(doc.write)
    await queued(doc.write)
    assert await connect().lock("doc").force_release()
    await writer.entered()
    await until(lambda: all(hold.lost for hold in holds))
    assert (await standing(doc.write), writer.hold.lost) == ((1, 0), False)


@pytest.mark.parametrize("wait", [0, 10])
async def test_hundreds_of_lapsed_readers_do_not_keep_out_a_writer(server, namespace, connect, crowd, wait):
    client = connect()
    doc = client.read_write_lock("doc")
    holds = await results(crowd(doc.read.acquire))
    await asyncio.gather(*(hold.detach(0.3) for hold in holds))  # so that no client tidies up after them
    if not wait:
        await asyncio.sleep(0.3)
    assert await doc.write.try_lock(wait)
    assert stored(server, namespace) == [b"Ldoc"]


@pytest.mark.parametrize("living", [[0], [MANY - 1], [99, 100, 101], range(0, MANY, 2)], ids=str)
async def test_living_holders_are_found_among_hundreds_of_lapsed_ones(connect, living):
    pool = connect().semaphore("pool", MANY)
    holds = await asyncio.gather(*(pool.acquire() for _ in range(MANY)))
    await asyncio.gather(*(hold.detach(0.1) for place, hold in enumerate(holds) if place not in living))
    await asyncio.sleep(0.1)
    free = MANY - len(living)
    assert await pool.try_acquire(free + 1) is None
    assert await pool.try_acquire(free)
    await asyncio.gather(*(holds[place].release() for place in living))
    assert await pool.available() == len(living)


async def test_a_count_is_given_while_holders_keep_lapsing(proxy, connect):
    pool, far = connect().semaphore("pool", 600), connect(proxy).semaphore("pool", 600)
    await far.available()
    holds = await asyncio.gather(*(pool.acquire() for _ in range(600)))
    random.Random(1).shuffle(holds)
    await asyncio.gather(*(hold.detach(0.01 + place / 60) for place, hold in enumerate(holds)))
    proxy.delay(0.01)
    assert 0 < await soon(far.available(), 5) < 600


@pytest.mark.parametrize("opener", ["release", "release by id", "set_permits"])
async def test_hundreds_of_permits_are_granted_at_once(connect, crowd, opener):
    pool, other = connect().semaphore("pool", MANY), connect().semaphore("pool", MANY)
    hold = await other.acquire(MANY)
    waiters = crowd(pool.acquire, MANY + 1)
    await queued(pool, MANY + 1)
    if opener == "set_permits":
        await other.set_permits(2 * MANY)
    else:
        await (other if opener == "release" else pool).release(hold.id)
    await results(waiters[:MANY])
    assert (await pool.available(), (await pool.info()).waiter_count) == (0, 1)


async def test_hundreds_of_ownerless_permits_are_granted_at_once(basic_backend, connect, crowd):
    seats = connect().counting_semaphore("seats", 0)
    waiters = crowd(seats.acquire, MANY + 1)
    await queued(seats, MANY + 1)
    await seats.release(MANY)
    await results(waiters[:MANY])
    assert (await seats.available(), await standing(seats)) == (0, (0, 1))


async def test_hundreds_of_latch_waiters_hear_of_an_abort(connect, crowd):
    latch = connect().latch("import")
    waiters = crowd(latch.wait)
    await queued(latch, MANY)
    await asyncio.gather(latch.abort("failed"), latch.try_set_count(1))
    errors = await soon(asyncio.gather(*waiters, return_exceptions=True))
    assert {(type(error), error.reason) for error in errors} == {(LatchAbortedError, "failed")}
    assert await standing(latch) == (0, 0)


async def test_hundreds_of_dead_waiters_are_passed_over(proxy, connect, crowd, guest):
    pool = connect().semaphore("pool", 1)
    hold = await pool.acquire()
    crowd(connect(proxy).semaphore("pool", 1).acquire)
    await queued(pool, MANY)
    survivor = guest(pool)
    await queued(pool, MANY + 1)
    with proxy.refuse():
        proxy.reset()
        await hold.release()
        await survivor.entered()
        assert await standing(pool) == (1, 0)


async def test_hundreds_of_requests_raise_when_the_limit_falls_below_them(connect, crowd, guest):
    pool = connect().semaphore("pool", 3)
    await pool.acquire()
    heavy = crowd(pool.using(3).acquire)
    await queued(pool, MANY)
    light = guest(pool)
    await queued(pool, MANY + 1)
    await pool.set_permits(2)
    await light.entered()
    assert set(map(type, await soon(asyncio.gather(*heavy, return_exceptions=True)))) == {ValueError}


async def test_hundreds_of_readers_are_kept_by_the_watchdog(connect, guest):
    doc = connect(watchdog_lease=1.5).read_write_lock("doc")
    readers = [guest(doc.read) for _ in range(MANY)]
    await readers[-1].entered()
    assert not await connect().lock("doc").try_lock(1.8)
    assert all(reader.inside for reader in readers)
    assert await standing(doc.read) == (MANY, 0)
