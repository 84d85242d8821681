"""Taking a lock that the caller has already."""

import asyncio

import pytest

from aiolocks import DeadlockError, LockLostError, LockTimeoutError, NotOwnerError
from tests.contract.kinds import in_another_task, side_by_side, token, visit, waiter
from tests.rig import soon

pytestmark = pytest.mark.locks_only


async def test_re_entry_is_counted_passes_the_queue_and_keeps_the_token(kind):
    client = kind.client()

    async with client.lock() as outer:
        waiting = await waiter(kind.lock())
        async with client.lock() as inner:
            assert (inner.id, inner.tokens) == (outer.id, outer.tokens)
            assert await client.lock().try_lock()
            assert outer.count == 3
            await client.lock().release()
        assert outer.count == 1
        assert {holder.token for holder in (await client.lock().info()).holders} <= {*outer.tokens.values()}
        assert not waiting.done()

    assert outer.count == 0
    await soon(waiting)
    await kind.nothing_left()


@pytest.mark.basic
async def test_hold_and_owned_answer_for_the_caller_alone(kind):
    lock = kind.lock()
    assert lock.hold is None and lock.owned() is False

    async with lock as hold:
        assert lock.hold.id == hold.id and lock.owned() is True
        assert await in_another_task(lambda: (lock.hold, lock.owned())) == (None, False)

    assert lock.hold is None and lock.owned() is False


@pytest.mark.basic
async def test_a_child_shares_its_parents_hold_only_through_owner(kind):
    client = kind.client()

    async with client.lock() as hold:
        with pytest.raises(LockTimeoutError):
            await in_another_task(visit, client.lock(wait=0))
        shared = client.lock(wait=0, owner=asyncio.current_task())
        assert await asyncio.gather(visit(shared), visit(shared)) == [token(hold)] * 2
        assert hold.count == 1

    await kind.nothing_left()


@pytest.mark.basic
async def test_children_of_one_owner_that_ask_at_once_share_one_hold(kind):
    lock, both_in = kind.lock(wait=2, owner=asyncio.current_task()), asyncio.Barrier(2)

    async def child():
        async with lock as hold:
            await soon(both_in.wait())
            return hold.id

    first, second = await asyncio.gather(child(), child())

    assert first == second
    await kind.nothing_left()


@pytest.mark.basic
async def test_re_entry_lengthens_a_fixed_lease_and_never_shortens_it(kind):
    lock = kind.lock()
    hold = await lock.acquire(lease=100)

    await lock.acquire(lease=1000)
    await lock.acquire(lease=1)
    await lock.release()
    await lock.release()

    assert 900 < hold.remaining < 1000
    assert max(holder.remaining for holder in (await lock.info()).holders) > 900


@pytest.mark.basic
@side_by_side()
async def test_a_fixed_lease_is_renewed_only_while_re_entered_without_one(kind):
    lock = kind.client(watchdog_lease=0.9).lock()
    hold = await lock.acquire(lease=0.9)

    async with lock:
        await asyncio.sleep(1)

    await soon(hold.wait_lost())


@pytest.mark.basic
async def test_without_re_entry_the_callers_own_hold_is_busy(kind):
    lock = kind.lock(reentrant=False)
    hold = await lock.acquire()

    assert await lock.try_lock() is False
    with pytest.raises(LockTimeoutError) as caught:
        await lock.acquire(wait=0.005)
    assert caught.value.holders
    with pytest.raises(DeadlockError) as caught:
        await lock.acquire()
    assert caught.value.name == lock.name

    assert hold.count == 1
    await lock.release()
    assert await lock.try_lock() is True


@pytest.mark.basic
async def test_without_re_entry_the_caller_can_wait_for_its_hold_to_be_released_elsewhere(kind):
    lock = kind.lock(reentrant=False)
    first = await lock.acquire()

    releasing = asyncio.create_task(in_another_task(first.release))
    second = await lock.acquire(wait=5)

    await releasing
    assert token(second) > token(first)
    assert lock.hold.id == second.id


@pytest.mark.basic
async def test_a_lost_hold_stays_the_callers_until_released_and_cannot_be_re_entered(kind):
    lock = kind.lock()
    hold = await lock.acquire()
    await lock.acquire()
    await lock.force_release()
    await hold.wait_lost()

    assert lock.hold.id == hold.id and not lock.owned()
    for call in (lock.acquire, lock.try_lock, lock.release, lock.release):
        with pytest.raises(LockLostError):
            await call()

    assert lock.hold is None
    with pytest.raises(NotOwnerError):
        await lock.release()
    assert token(await lock.acquire(wait=5)) > token(hold)
