"""The adapter really goes through threads, so a suite that passes on it says something about them."""

import asyncio

import pytest

import aiolocks
from tests.rig import until
from tests.sync import adapter


@pytest.fixture
async def client(namespace):
    async with adapter.Client(f"memory://{namespace}") as client:
        yield client


async def test_each_task_has_its_own_thread(client):
    lock = client.lock("a")

    async def child():
        return await lock.try_lock()

    async with lock as hold:
        assert lock.hold is hold
        assert not await asyncio.create_task(child())
        assert await asyncio.wait_for(lock.acquire(), 10) is hold
        await lock.release()
    assert not await lock.locked()


async def test_cancelling_interrupts_the_thread(client):
    lock = client.fair_lock("a")

    async def wait():
        await lock.acquire()

    async def waiters():
        return (await lock.info()).waiter_count

    async with lock:
        waiter = asyncio.create_task(wait())
        await until(waiters)
        waiter.cancel()
        await asyncio.wait([waiter])
        assert waiter.cancelled()
        assert await waiters() == 0


async def test_a_loss_stops_the_block(client):
    lock = adapter.MultiLock(client.lock("a"), client.lock("b"))
    with pytest.raises(aiolocks.LockLostError):
        async with lock, lock:
            await client.lock("b").force_release()
            await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0
