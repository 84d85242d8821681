"""A client through closing, opening and event loops."""

import asyncio
import gc
import itertools
import sys
import weakref

import anyio
import pytest

import aiolocks
from aiolocks import ClosedError, LockLostError
from tests.contract.kinds import is_acquire, take_turns, visit, waiter
from tests.contract.leftovers import client_tasks, nothing_left, stored
from tests.rig import soon, until


async def test_closing_twice_at_once_or_before_any_use_is_harmless(connect, basic_backend):
    client = connect()
    await client.aclose()

    async with client:
        await client.lock("job").acquire()
        await asyncio.gather(client.aclose(), client.aclose())

    assert not client_tasks()
    assert await connect().lock("job").try_lock()


async def test_a_closed_client_refuses_every_call(connect, basic_backend):
    async with connect() as client:
        lock = client.lock("job")

    for call in (lock.acquire, lock.try_lock, lock.locked, lock.info, lock.force_release):
        with pytest.raises(ClosedError):
            await call()


async def test_closing_from_inside_a_block_stops_it_and_releases(connect, basic_backend, namespace):
    client = connect()

    with pytest.raises(LockLostError, match="closed"):
        async with client.lock("outer"), client.lock("inner"):
            await client.aclose()

    assert asyncio.current_task().cancelling() == 0
    await nothing_left(namespace, basic_backend, timeout=2)


async def test_closing_in_a_cancelled_anyio_scope_finishes(connect, basic_backend, namespace):
    with anyio.CancelScope() as scope:
        async with connect() as client:
            await client.lock("job").acquire()
            scope.cancel()

    assert not client_tasks() and not stored(basic_backend, namespace)


async def test_closing_goes_on_when_its_caller_is_cancelled(connect, basic_backend, namespace):
    client = connect()
    await client.lock("job").acquire()
    closing = asyncio.create_task(client.aclose())
    await asyncio.sleep(0)

    closing.cancel()

    await until(lambda: not client_tasks())
    assert not stored(basic_backend, namespace)


async def test_closing_gives_back_a_grant_that_is_on_its_way(connect, proxy, server, namespace):
    client = await connect(proxy).__aenter__()
    with proxy.hold("replies"):
        asking = asyncio.create_task(visit(client.lock("job")))
        await until(lambda: any(map(is_acquire, tuple(proxy.commands))))
        closing = asyncio.create_task(client.aclose())
        with pytest.raises(ClosedError):
            await soon(asking)

    await soon(closing)
    assert not stored(server, namespace)


@pytest.mark.parametrize("local", [False, True])
async def test_closing_at_any_turn_of_a_hand_off_leaves_nothing(connect, server, namespace, local):
    other = connect()
    for turns in itertools.count():
        client = connect()
        hold = await (client if local else other).lock("job").acquire()
        tasks = [asyncio.create_task(visit(client.lock("job"))) for _ in range(2)]
        if not local:
            tasks.append(await waiter(client.fair_lock("job"), 2))
        tasks.append(asyncio.create_task(hold.release()))
        await take_turns(turns)
        finished = all(task.done() for task in tasks)

        await soon(client.aclose(), 2)

        for outcome in await soon(asyncio.gather(*tasks, return_exceptions=True)):
            assert isinstance(outcome, int | None | ClosedError | LockLostError)
        assert not stored(server, namespace)
        if finished:
            break


async def test_a_hold_from_before_closing_cannot_touch_one_from_after(connect, basic_backend):
    client = connect()
    async with client:
        old = await client.lock("job").acquire()

    async with client, client.lock("job") as new:
        with pytest.raises(LockLostError):
            await old.release()
        assert new.count == 1 and await client.lock("job").locked()


async def test_a_hold_cannot_be_used_from_another_running_loop(connect, basic_backend):
    client = connect()

    async with client.lock("job") as hold:
        for call in hold.release, lambda: hold.extend(5):
            with pytest.raises(RuntimeError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, call())
        assert await client.lock("job").locked()


def test_a_client_closed_in_one_run_works_in_the_next(basic_backend, namespace):
    client = aiolocks.Client(basic_backend.target, namespace=namespace, restart_grace=0)

    async def whole_life():
        async with client:
            return await visit(client.lock("job"))

    assert asyncio.run(whole_life()) < asyncio.run(visit(client.lock("job"))) < asyncio.run(whole_life())


def test_the_end_of_a_run_releases_what_its_tasks_held_and_awaited(basic_backend, namespace):
    lock = aiolocks.Client(basic_backend.target, namespace=namespace, restart_grace=0).fair_lock("job")
    tasks = []

    async def stay():
        async with lock:
            await asyncio.sleep(60)

    async def main():
        tasks.append(asyncio.create_task(stay()))
        await until(lock.locked)
        tasks.append(await waiter(lock))

    asyncio.run(main())

    assert all(task.cancelled() or isinstance(task.exception(), ClosedError) for task in tasks)
    assert not stored(basic_backend, namespace)


def test_a_hold_lasts_while_its_loop_is_run_in_pieces(basic_backend, namespace):
    lock = aiolocks.Client(basic_backend.target, namespace=namespace, restart_grace=0).lock("job")

    with asyncio.Runner() as runner:
        hold = runner.get_loop().run_until_complete(lock.acquire())
        assert runner.run(lock.info()).holders[0].token == hold.token
        runner.run(hold.release())

    assert not stored(basic_backend, namespace)


async def test_a_client_keeps_nothing_of_finished_holds_and_tasks(connect, basic_backend):
    client, references = connect(), []
    shared = client.lock("shared")

    async def work(lock):
        async with lock as hold:
            references.extend(map(weakref.ref, (hold, asyncio.current_task())))
            await asyncio.sleep(0)

    await asyncio.gather(*(work(lock) for name in "abcde" for lock in (shared, client.fair_lock(name))))
    await asyncio.sleep(0)
    gc.collect()

    assert [reference() for reference in references] == [None] * 20


async def test_a_client_does_not_grow_with_the_names_it_has_used(connect, server):
    client = connect()

    async def blocks_after(names):
        async def use():
            for name in names:
                await visit(client.lock(name))

        await asyncio.gather(*(use() for _ in range(100)))
        gc.collect()
        return sys.getallocatedblocks()

    await blocks_after(["first"])
    await asyncio.sleep(1.5)  # what the client sets up in its first second is not growth
    before = await blocks_after(map(str, range(1000)))

    assert await blocks_after(map(str, range(1000, 6000))) - before < 1000


@pytest.mark.parametrize("method", ["lock", "fair_lock"])
async def test_eager_tasks_exclude_each_other_and_leave_nothing(connect, basic_backend, namespace, method):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    lock, balance = getattr(connect(), method)("job"), 0

    async def deposit():
        nonlocal balance
        async with lock:
            seen = balance
            await asyncio.sleep(0)
            balance = seen + 1

    tasks = [asyncio.create_task(deposit()) for _ in range(20)]
    for task in tasks[::2]:
        task.cancel()
    await asyncio.wait(tasks)
    assert balance == 10

    async with lock:
        await asyncio.gather(lock.acquire())
        assert lock.hold.count == 2
        await asyncio.create_task(lock.release())
        child = asyncio.create_task(deposit())
        assert balance == 10 and not child.done()
    await child
    await nothing_left(namespace, basic_backend)
