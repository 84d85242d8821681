"""Cancellation and ownership among tasks. None of this applies to threads."""

import asyncio
import contextlib
import gc
import itertools

import anyio
import pytest

from tests.contract.kinds import (
    cancelled,
    held,
    in_another_task,
    is_acquire,
    queued,
    side_by_side,
    take_turns,
    try_lock,
    visit,
    waiter,
)
from tests.contract.leftovers import stored
from tests.rig import soon, until

pytestmark = pytest.mark.asyncio_only
basic = pytest.mark.basic


async def cancel_after(task, turns, times):
    """Cancel after so many turns of the loop, unless it has ended by then. Say whether it had not."""
    await take_turns(turns)
    if task.done():
        task.result()
        return False
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    assert await cancelled(task), f"the cancellation at turn {turns} was swallowed"
    return True


async def pass_through(lock):
    async with lock:
        await asyncio.sleep(0)


@pytest.mark.parametrize("times", [1, 2])
async def test_cancelling_at_any_turn_of_entering_or_leaving_leaves_nothing(kind, times):
    lock = kind.lock()
    await visit(lock)

    for turns in itertools.count():
        interrupted = await cancel_after(asyncio.create_task(pass_through(lock)), turns, times)
        await soon(visit(lock))
        if not interrupted:
            break

    assert turns > 3
    await kind.nothing_left()


@basic
@pytest.mark.parametrize("lease", [None, 100])
async def test_cancelling_at_any_turn_of_a_hand_off_leaves_nothing(kind, lease):
    mine, theirs = kind.lock(), kind.lock(lease=lease)

    for turns in itertools.count():
        hold = await mine.acquire(wait=5)
        waiting = asyncio.create_task(pass_through(theirs))
        await queued(mine)
        releasing = asyncio.create_task(hold.release())
        interrupted = await cancel_after(waiting, turns, 1 + turns % 2)
        await releasing
        if not interrupted:
            break

    assert turns > 3
    await kind.nothing_left()


@pytest.mark.one_server
async def test_a_grant_that_arrives_after_its_caller_was_cancelled_is_given_back(kind):
    network = kind.network()
    client = await kind.client(network).open()
    network.hold("replies")
    asking = asyncio.create_task(visit(client.lock()))
    await until(lambda: network.sent(is_acquire) and stored(kind.places[0], kind.namespace))

    asking.cancel()
    assert await cancelled(asking)
    network.heal()

    await kind.nothing_left()
    await soon(visit(client.lock()))


@basic
async def test_a_block_left_in_a_cancelled_anyio_scope_releases_without_spinning(kind):
    lock, turns = kind.lock(), 0

    async def count_turns():
        nonlocal turns
        while True:
            await asyncio.sleep(0)
            turns += 1

    with anyio.CancelScope() as scope:
        async with lock:
            counting = asyncio.create_task(count_turns())
            scope.cancel()
            await asyncio.sleep(5)
    counting.cancel()

    assert scope.cancelled_caught and turns < 5
    await kind.nothing_left()


@basic
async def test_an_anyio_scope_cancelled_at_the_end_of_a_block_or_in_a_wait_leaves_nothing(kind):
    mine, theirs = kind.lock(), kind.lock()

    with anyio.CancelScope() as scope:
        async with mine:
            scope.cancel()
    async with mine, anyio.create_task_group() as group:
        group.start_soon(visit, theirs)
        await queued(mine)
        group.cancel_scope.cancel()

    await kind.nothing_left()


@basic
async def test_wait_for_gather_and_shield_act_for_their_caller(kind):
    lock = kind.lock()

    for wrap in (lambda call: asyncio.wait_for(call, 5), asyncio.gather, asyncio.shield, asyncio.create_task):
        await wrap(lock.acquire())
        await lock.release()
        await lock.acquire()
        await wrap(lock.release())

    await kind.nothing_left()


@basic
@pytest.mark.locks_only
@pytest.mark.parametrize("wait", [0, 2])
async def test_gathered_calls_of_one_caller_count_as_re_entry(kind, wait):
    lock = kind.lock()

    assert await asyncio.gather(lock.try_lock(wait), lock.try_lock(wait)) == [True, True]

    assert lock.hold.count == 2
    await asyncio.gather(lock.release(), lock.release())
    await kind.nothing_left()


@basic
async def test_a_forgotten_await_raises_and_takes_nothing(kind):
    lock = kind.lock()

    with pytest.raises(TypeError, match="await"):
        bool(lock.try_acquire() if kind.name == "semaphore" else lock.try_lock())

    assert not await held(lock)


@side_by_side()
async def test_a_generators_block_is_held_whichever_tasks_advance_and_close_it(kind):
    lock = kind.client(watchdog_lease=1).lock()

    async def stream():
        async with lock:
            yield 1
            yield 2

    chunks = stream()
    assert await in_another_task(anext, chunks) == 1
    gc.collect(0)
    await asyncio.sleep(1.1)
    assert await in_another_task(anext, chunks) == 2
    assert await try_lock(lock) is False

    await in_another_task(chunks.aclose)

    assert await try_lock(lock, wait=0.3) is True
    await lock.release()
    await kind.nothing_left()


@basic
@pytest.mark.parametrize("cancel_first", [True, False])
@pytest.mark.parametrize("clients", [1, 3])
async def test_releasing_and_cancelling_the_first_waiter_in_one_turn_admits_the_second(
    kind, cancel_first, clients
):
    waits = []
    locks = [kind.client(on_event=lambda event: waits.append(event.kind)).lock() for _ in range(clients)]
    mine, *theirs = locks * (3 // clients)

    async with mine:
        tasks = []
        for lock in theirs:
            tasks.append(asyncio.create_task(visit(lock)))
            await until(lambda: waits.count("wait") >= len(tasks), every=0.001)
        if cancel_first:
            tasks[0].cancel()
        else:
            asyncio.get_running_loop().call_soon(tasks[0].cancel)

    # An abandoned grant would cost the 3 s of a waiter's term.
    await soon(tasks[1], 2)
    assert await cancelled(tasks[0])
    await kind.nothing_left()


@basic
async def test_a_cancelled_waiter_leaves_the_queue_while_the_holder_stays(kind):
    mine = kind.lock()
    await mine.acquire()
    waiting = await waiter(kind.lock())

    waiting.cancel()

    async def queue_is_empty():
        return (await mine.info()).waiter_count == 0

    await until(queue_is_empty, 1.5)
    assert await held(mine)


@basic
async def test_an_asyncio_timeout_around_a_block_stays_a_plain_timeout(kind):
    with pytest.raises(TimeoutError) as caught:
        async with asyncio.timeout(None) as timeout, kind.lock():
            timeout.reschedule(0)
            await asyncio.sleep(5)

    assert type(caught.value) is TimeoutError
    await kind.nothing_left()


@basic
async def test_an_exit_stack_releases_from_another_task(kind):
    stack = contextlib.AsyncExitStack()
    hold = await in_another_task(stack.enter_async_context, kind.lock())

    await stack.aclose()

    assert hold.count == 0
    await kind.nothing_left()


@basic
async def test_a_bare_release_in_a_cancelled_anyio_scope_is_sent(kind):
    lock = kind.lock()

    with anyio.CancelScope() as scope:
        await lock.acquire()
        scope.cancel()
        await lock.release()

    await kind.nothing_left()
