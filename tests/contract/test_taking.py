"""Taking, waiting and letting go."""

import asyncio
import os
import socket
import time
from datetime import timedelta

import pytest

from aiolocks import LockTimeoutError, NotOwnerError
from tests.contract.kinds import in_another_task, queued, side_by_side, token, try_lock, visit, waiter
from tests.rig import soon


async def test_tasks_and_clients_exclude_each_other_and_tokens_rise(kind):
    balance, tokens = 0, []

    async def deposit(lock):
        nonlocal balance
        for _ in range(3):
            async with lock as hold:
                seen = balance
                await asyncio.sleep(0.0005)
                balance = seen + 1
                tokens.append(token(hold))

    locks = [kind.lock(), kind.lock()]
    await asyncio.gather(*(deposit(lock) for lock in locks for _ in range(2)))

    assert balance == 12
    assert tokens == sorted(set(tokens))
    assert all(type(each) is int and 0 < each < 2**53 for each in tokens)
    await kind.nothing_left()


async def test_it_is_busy_from_acquire_to_release_and_only_under_its_own_name(kind):
    mine, they = kind.lock(), kind.client()

    await mine.acquire()
    assert await try_lock(they.lock()) is False
    assert await in_another_task(try_lock, mine) is False
    assert await try_lock(they.lock("another")) is True

    await mine.release()
    assert await try_lock(they.lock()) is True


@pytest.mark.basic
async def test_an_exception_leaves_the_block_unchanged_and_releases(kind):
    failure = KeyError("from the block")
    with pytest.raises(KeyError) as caught:
        async with kind.lock():
            raise failure

    assert caught.value is failure
    await kind.nothing_left()


async def test_a_waiter_enters_when_the_holder_releases(kind):
    hold = await kind.lock().acquire()
    waiting = await waiter(kind.lock())
    assert not waiting.done()

    await hold.release()

    assert await soon(waiting) > token(hold)
    await kind.nothing_left()


@side_by_side()
async def test_every_way_of_giving_a_wait_is_honoured_and_leaves_no_queue_entry(kind):
    client = kind.client()
    hold = await kind.lock().acquire()

    for ask in (
        lambda: client.lock().acquire(wait=0.05),
        lambda: client.lock(wait=0.05).acquire(),
        lambda: client.lock(wait=3600).acquire(wait=timedelta(milliseconds=50)),
        lambda: visit(client.lock(wait=timedelta(milliseconds=50))),
    ):
        began = time.monotonic()
        with pytest.raises(LockTimeoutError):
            await ask()
        assert time.monotonic() - began > 0.045

    began = time.monotonic()
    assert await try_lock(client.lock(), wait=0.05) is False
    assert time.monotonic() - began > 0.045
    assert await try_lock(client.lock(wait=3600)) is False

    await hold.release()
    await kind.nothing_left()


@pytest.mark.basic
async def test_a_wait_of_none_in_a_call_overrides_the_locks_own(kind):
    mine, theirs = kind.lock(), kind.lock(wait=0)
    hold = await mine.acquire()

    waiting = asyncio.create_task(try_lock(theirs, wait=None))
    await queued(mine)
    await hold.release()

    assert await soon(waiting) is True


async def test_a_timeout_says_who_has_it(kind):
    mine, theirs = kind.lock(), kind.lock()

    async def refund():
        return await mine.acquire()

    hold = await asyncio.create_task(refund(), name="refund")
    with pytest.raises(LockTimeoutError) as caught:
        await theirs.acquire(wait=0)

    (holder,) = caught.value.holders
    assert (holder.host, holder.pid, holder.task) == (socket.gethostname(), os.getpid(), "refund")
    assert isinstance(caught.value, TimeoutError)
    assert caught.value.name == theirs.name
    assert repr(theirs.name) in str(caught.value)
    assert f"pid {os.getpid()} task 'refund'" in str(caught.value)
    await hold.release()


@pytest.mark.basic
async def test_only_the_owner_can_release(kind):
    mine, theirs = kind.lock(), kind.lock()
    with pytest.raises(NotOwnerError) as caught:
        await mine.release()
    assert caught.value.name == mine.name

    await mine.acquire()
    with pytest.raises(NotOwnerError):
        await theirs.release()
    with pytest.raises(NotOwnerError):
        await in_another_task(mine.release)
    assert await try_lock(theirs) is False

    await mine.release()
    with pytest.raises(NotOwnerError):
        await mine.release()


@pytest.mark.basic
async def test_a_lock_is_only_a_description(kind):
    client = kind.client()

    await client.lock().acquire()
    await client.lock().release()

    await kind.nothing_left()


@pytest.mark.basic
async def test_a_child_releases_for_its_parent_when_told_the_owner(kind):
    client = kind.client()
    await client.lock().acquire()

    await in_another_task(client.lock(owner=asyncio.current_task()).release)

    await kind.nothing_left()


@pytest.mark.basic
@pytest.mark.locks_only
async def test_try_lock_takes_wait_and_lease_by_position_and_acquire_does_not(kind):
    lock = kind.lock()
    with pytest.raises(TypeError):
        await lock.acquire(1)

    assert await lock.try_lock(1, 1000) is True
    assert 900 < lock.hold.remaining <= 1000
