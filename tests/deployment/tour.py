"""Uses of a deployment that show it to be working."""

import asyncio

import pytest

import aiolocks
from tests.rig import until


async def queue_for(lock):
    """A task that is waiting for `lock`. It enters, leaves and returns its token."""

    async def visit():
        async with lock as hold:
            return hold.token

    before = (await lock.info()).waiter_count
    waiter = asyncio.create_task(visit())

    async def queued():
        return waiter.done() or (await lock.info()).waiter_count > before

    await until(queued)
    assert not waiter.done(), waiter
    return waiter


async def hand_off(first, second, name="handed"):
    async with first.fair_lock(name) as hold:
        assert await second.lock(name).locked()
        waiter = await queue_for(second.fair_lock(name))
    assert await asyncio.wait_for(waiter, 10) > hold.token


async def hears_messages(client, other, name="forced"):
    """Whether a message about `name` reaches `client`: nothing else can tell it this reason."""
    with pytest.raises(aiolocks.LockLostError) as lost:
        async with client.lock(name, lease=2, on_lost="finish") as hold:
            await other.lock(name).force_release()
            await hold.wait_lost()
    return "force-released" in lost.value.reason


async def tour(first, second):
    """Use every primitive, and so every script, between two clients."""
    await hand_off(first, second)
    await until(lambda: hears_messages(first, second))

    async with first.read_write_lock("shared").read, second.read_write_lock("shared").read as hold:
        await hold.extend(60)
        assert [info.holder_count async for info in first.scan("shared")] == [2]
    async with aiolocks.MultiLock(first.lock("a"), first.lock("b")):
        assert await second.lock("b").locked()
    ticket = await (await first.lock("ticket").acquire()).detach(30)
    await (await second.adopt(ticket)).release()

    async with first.semaphore("pool", permits=3).using(2):
        assert await second.semaphore("pool", permits=3).available() == 1
    await first.counting_semaphore("seats", permits=5).acquire(2)
    assert await second.counting_semaphore("seats").drain() == 3

    await first.latch("ready").try_set_count(1)
    await asyncio.gather(first.latch("ready").wait(10), second.latch("ready").count_down(key="only"))
    await first.atomic_long("orders").add(2)
    assert await second.atomic_long("orders").add(3) == 5
