"""Nothing stays taken, stored or connected once nobody has a use for it."""

import asyncio
import contextlib
import gc
import weakref

import pytest

import aiolocks
from aiolocks import UnavailableError, sync
from tests.primitives.scene import stored
from tests.rig import soon, until


def is_first_script_about(name):
    return lambda command: command.name == b"EVALSHA" and any(word.endswith(name) for word in command[4:5])


@pytest.mark.parametrize("what", ["at_least", "ownerless permits", "extended hold"])
async def test_an_undoing_is_sent_once_redis_is_back_however_long_that_takes(connect, proxy, what):
    client, theirs = connect(proxy, watchdog_lease=0.5, outage_timeout=0.5), connect()
    hold = await client.lock("a").acquire(lease=1)
    await (hold.extend(86400) if what == "extended hold" else hold.release())
    await client.lock("a").locked()

    with proxy.refuse():
        trap = proxy.drop_reply(is_first_script_about(b"a"))
        if what == "extended hold":
            proxy.traps.clear()
            proxy.reset()
            await hold.release()
        else:
            seats = client.counting_semaphore("a", 5)
            with pytest.raises(UnavailableError):
                await (
                    client.lock("a", at_least=86400).try_lock() if what == "at_least" else seats.acquire(3)
                )
            assert trap.fired
        await asyncio.sleep(2.5)
        assert await theirs.lock("a").locked() or await theirs.counting_semaphore("a").available() == 2

    async def undone():
        return (
            not await theirs.lock("a").locked() and await theirs.counting_semaphore("a", 5).available() == 5
        )

    await until(undone)


@pytest.mark.parametrize("api", ["async", "blocking"])
async def test_a_generator_that_is_dropped_in_a_cycle_lets_go_within_two_leases(connect, blocking, api):
    async def stream():
        async with connect(watchdog_lease=1.5).lock("a"):
            yield

    def blocking_stream(client):
        with client.lock("a"):
            yield

    async def respond():
        cycle = [stream() if api == "async" else blocking_stream(blocking(watchdog_lease=1.5))]
        cycle.append(cycle)
        await (anext(cycle[0]) if api == "async" else asyncio.to_thread(next, cycle[0]))
        raise ConnectionResetError

    gc.disable()
    try:
        with contextlib.suppress(ConnectionResetError):
            await asyncio.create_task(respond())
        assert await connect().lock("a").try_lock(5)
    finally:
        gc.enable()


async def test_a_generator_that_can_still_be_resumed_keeps_its_hold(connect):
    async def stream():
        async with connect(watchdog_lease=1.5).lock("a") as hold:
            yield
            hold.check()

    chunks = stream()
    await asyncio.ensure_future(anext(chunks))
    assert not await connect().lock("a").try_lock(2.5)
    assert await anext(chunks, "ended") == "ended"


@pytest.mark.parametrize("api", [aiolocks, sync], ids=["async", "blocking"])
async def test_clients_that_are_dropped_close_their_connections(own_server, api):
    async def use(lock):
        return await (lock.acquire() if api is aiolocks else asyncio.to_thread(lock.acquire))

    async def release(hold):
        await (hold.release() if api is aiolocks else asyncio.to_thread(hold.release))

    kept = await use(api.Client(own_server.url, restart_grace=0).lock("kept"))
    for _ in range(30):
        await release(await use(api.Client(own_server.url, restart_grace=0).lock("a")))

    await until(lambda: len(own_server.admin.client_list()) == 3)
    await release(kept)
    await until(lambda: len(own_server.admin.client_list()) == 1)


async def test_brief_clients_sweep_up_after_each_other(server, namespace):
    async def cron_job(number):
        client = aiolocks.Client(server.url, namespace=namespace, restart_grace=0)
        async with client, client.lock(f"job {number}", lease=0.1, at_least=0.1, wait=0, on_lost="finish"):
            pass

    for first in range(0, 400, 4):
        await soon(asyncio.gather(*map(cron_job, range(first, first + 4)), return_exceptions=True), 30)
    left = [field for field in stored(server, namespace) if field.startswith(b"L")]
    assert 0 < len(left) < 150


async def test_a_hold_that_has_ended_is_freed_without_a_collection(connect):
    lock = connect().lock("a")
    gc.disable()
    try:
        async with lock as hold:
            reference = weakref.ref(hold)
        del hold
        assert reference() is None
    finally:
        gc.enable()
