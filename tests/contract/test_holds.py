"""A `Hold`, and what anyone can learn or do from outside."""

import asyncio
import dataclasses
import os
import socket

import pytest

from aiolocks import LockLostError, NotOwnerError
from tests.contract.kinds import held, in_another_task, queued, token, visit, waiter
from tests.rig import soon


@pytest.mark.basic
async def test_a_hold_describes_itself_before_and_after_release(kind):
    lock = kind.lock()
    hold = await lock.acquire()
    assert (hold.count, hold.lost, type(hold.id)) == (1, False, str)
    assert 15 < hold.remaining < 30
    hold.check()

    await hold.release()

    assert (hold.count, hold.lost, hold.remaining) == (0, False, 0)
    later = await lock.acquire()
    assert later.id != hold.id
    for call in (hold.release, lambda: hold.extend(5), lambda: visit(hold)):
        with pytest.raises(NotOwnerError):
            await call()
    assert later.count == 1 and await held(lock)


@pytest.mark.basic
async def test_any_task_can_extend_and_release_a_hold(kind):
    hold = await kind.lock().acquire(lease=100)

    await in_another_task(hold.extend, 1000)
    assert hold.remaining > 900
    await in_another_task(hold.release)

    await kind.nothing_left()


@pytest.mark.basic
async def test_a_hold_guards_a_block_in_any_task_and_is_released_at_its_end(kind):
    lock = kind.lock()
    hold = await lock.acquire()

    async def work():
        async with hold as same:
            assert (same.id, same.count) == (hold.id, 1)
            assert await held(lock)

    await asyncio.create_task(work())

    assert hold.count == 0
    await kind.nothing_left()


@pytest.mark.basic
async def test_a_block_whose_hold_was_released_inside_it_leaves_the_next_holder_alone(kind):
    lock = kind.lock()

    async with lock as hold:
        await hold.release()
        later = await in_another_task(lock.acquire)

    assert later.count == 1 and await held(lock)


@pytest.mark.basic
async def test_tokens_rise_across_the_loss_of_the_data(kind):
    lock = kind.lock()
    before = await visit(lock)

    kind.delete_data()

    assert await visit(lock) > before


async def test_info_lists_the_holder_and_the_queue(kind):
    mine, theirs = kind.lock(), kind.lock()
    idle = await theirs.info()
    assert (idle.holders, idle.waiters, idle.holder_count, idle.waiter_count) == ((), (), 0, 0)

    hold = await asyncio.create_task(acquire(mine), name="first in")
    waiting = asyncio.create_task(visit(theirs), name="next up")
    await queued(theirs)
    info = await theirs.info()

    assert info.name == theirs.name
    assert (info.holder_count, len(info.holders)) == (kind.claims, kind.claims)
    assert {holder.token for holder in info.holders} == set(hold.tokens.values())
    for holder in info.holders:
        assert (holder.host, holder.pid, holder.task) == (socket.gethostname(), os.getpid(), "first in")
        assert 0 <= holder.age < 15 < holder.remaining <= 30
    assert [(each.task, each.token) for each in info.waiters] == [("next up", None)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.name = "another"
    await hold.release()
    await soon(waiting)


async def acquire(lock):
    return await lock.acquire()


@pytest.mark.locks_only
async def test_force_release_evicts_the_holder_tells_it_and_admits_the_next(kind):
    mine, theirs = kind.lock(), kind.lock()
    assert await theirs.locked() is False
    assert await theirs.force_release() is False
    hold = await mine.acquire()
    await mine.acquire()
    waiting = await waiter(theirs)
    assert await theirs.locked() is True

    assert await theirs.force_release() is True

    assert await soon(waiting) > token(hold)
    await soon(in_another_task(hold.wait_lost))
    with pytest.raises(LockLostError, match="force-released"):
        hold.check()
