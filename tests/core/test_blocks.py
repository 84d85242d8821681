"""A block releases its own hold, however it is entered and whichever task leaves it."""

import asyncio
import contextlib
import time

import pytest

from aiolocks import LockLostError
from tests.contract.kinds import in_another_task
from tests.contract.leftovers import nothing_left
from tests.rig import soon, until


async def by_exit_stack(lock):
    stack = contextlib.AsyncExitStack()
    return await stack.enter_async_context(lock), stack.aclose


async def by_wrapper(lock):
    class Wrapper:
        async def __aenter__(self):
            return await lock.__aenter__()

        async def __aexit__(self, *outcome):
            return await lock.__aexit__(*outcome)

    wrapper = Wrapper()
    return await wrapper.__aenter__(), lambda: wrapper.__aexit__(None, None, None)


async def by_decorated_generator(lock):
    @contextlib.asynccontextmanager
    async def guarded():
        async with lock as hold:
            yield hold

    return await by_exit_stack(guarded())


async def by_generator(lock):
    async def stream():
        async with lock as hold:
            yield hold

    chunks = stream()
    return await anext(chunks), chunks.aclose


async def by_stack_that_was_moved(lock):
    async with contextlib.AsyncExitStack() as stack:
        return await stack.enter_async_context(lock), stack.pop_all().aclose


ways = pytest.mark.parametrize(
    "enter", [by_exit_stack, by_wrapper, by_decorated_generator, by_generator, by_stack_that_was_moved]
)


@ways
@pytest.mark.parametrize("entered_by", ["this task", "other tasks", "one of each"])
async def test_the_earlier_of_two_blocks_on_a_shared_semaphore_releases_its_own(
    connect, server, namespace, enter, entered_by
):
    pool = connect().semaphore("pool", permits=2)
    first, leave_first = await (enter(pool) if entered_by == "this task" else in_another_task(enter, pool))
    second, leave_second = await (
        in_another_task(enter, pool) if entered_by == "other tasks" else enter(pool)
    )

    await leave_first()
    assert (first.count, second.count) == (0, 1)
    await in_another_task(leave_second)

    await nothing_left(namespace, server)


@ways
async def test_leaving_a_lost_block_spares_the_leaving_tasks_own_hold(connect, server, namespace, enter):
    lock = connect().lock("job", on_lost="finish")
    first, leave_first = await in_another_task(enter, lock)
    await lock.force_release()
    await first.wait_lost()

    async with lock as second:
        with contextlib.suppress(LockLostError):
            await leave_first()
        assert (first.count, second.count) == (0, 1)
        assert await lock.locked()

    await nothing_left(namespace, server)


async def test_a_generator_that_is_dropped_inside_its_block_releases(connect, basic_backend, namespace):
    lock = connect().lock("job")

    async def stream():
        async with lock:
            yield

    async for _ in stream():
        break

    await nothing_left(namespace, basic_backend)


async def test_a_generator_suspended_in_its_block_hears_of_a_loss_at_its_end(connect, basic_backend):
    lock = connect().lock("job")

    async def stream():
        async with lock as hold:
            yield hold

    chunks = stream()
    hold = await in_another_task(anext, chunks)
    await lock.force_release()
    await until(lambda: hold.lost)

    with pytest.raises(LockLostError):
        await anext(chunks)


async def test_a_check_that_finds_the_lease_over_leaves_no_cancellation_behind(connect, basic_backend):
    with pytest.raises(LockLostError):
        async with connect().lock("job", lease=0.05) as hold:
            while True:
                hold.check()

    await asyncio.sleep(0)
    assert asyncio.current_task().cancelling() == 0


async def test_losing_two_nested_locks_at_once_raises_one_loss(connect, basic_backend):
    client = connect()

    with pytest.raises(LockLostError):
        async with client.lock("outer", lease=0.2), client.lock("inner", lease=0.2):
            time.sleep(0.2)
            await asyncio.sleep(5)

    await asyncio.sleep(0)
    assert asyncio.current_task().cancelling() == 0


async def test_a_loss_stops_every_task_that_shares_the_hold(connect, basic_backend):
    lock = connect().lock("job", owner=asyncio.current_task())
    hold = await lock.acquire()

    async def child():
        with pytest.raises(LockLostError):
            async with lock:
                await asyncio.sleep(5)
        return asyncio.current_task().cancelling()

    children = asyncio.gather(child(), child())
    await until(lambda: hold.count == 3)
    await lock.force_release()

    assert await soon(children, 3) == [0, 0]


async def test_a_block_on_the_hold_of_a_lock_that_may_finish_is_not_cancelled(connect):
    hold, finished = await connect().lock("job", lease=0.2, on_lost="finish").acquire(), False
    with pytest.raises(LockLostError):
        async with hold:
            await hold.wait_lost()
            await asyncio.sleep(0.05)
            finished = True
    assert finished
