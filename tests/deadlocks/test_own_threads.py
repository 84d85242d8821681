"""A thread that waits for the lock of the block that awaits it is refused only if that can never end.

tests/programs/test_threads.py has the plain cases, under each way of running a thread.
"""

import asyncio
import contextlib

import pytest

import aiolocks
from aiolocks import LockLostError, sync
from tests.deadlocks.scene import LONG_ENOUGH, visit
from tests.rig import Server, soon, until


@pytest.fixture
def blocking(server, namespace):
    with contextlib.ExitStack() as stack:
        yield lambda target=server: stack.enter_context(
            sync.Client(target.url, namespace=namespace, restart_grace=0)
        )


def enter(lock, outcomes):
    try:
        with lock:
            outcomes.append("entered")
    except aiolocks.LockError as error:
        outcomes.append(type(error))


@pytest.mark.parametrize("keyword", ["lease", "max_hold"])
async def test_it_waits_for_a_hold_that_will_run_out(connect, blocking, keyword):
    outcomes = []
    with pytest.raises(LockLostError):
        async with connect().lock("job", **{keyword: LONG_ENOUGH}):
            await asyncio.to_thread(enter, blocking().lock("job"), outcomes)

    await until(lambda: outcomes)
    assert outcomes == ["entered"]


async def test_it_waits_if_the_block_awaits_it_only_for_a_while(connect, blocking):
    outcomes = []
    async with connect().lock("job"):
        job = asyncio.get_running_loop().run_in_executor(None, enter, blocking().lock("job"), outcomes)
        await asyncio.wait([job], timeout=LONG_ENOUGH)

    await soon(job)
    assert outcomes == ["entered"]


async def test_it_waits_for_a_block_in_a_generator_which_another_task_may_end(connect, blocking):
    async def stream():
        async with connect().lock("job"):
            yield

    async def close_later():
        await asyncio.sleep(LONG_ENOUGH)
        await chunks.aclose()

    chunks, outcomes = stream(), []
    await anext(chunks)
    closing = asyncio.create_task(close_later())
    await asyncio.to_thread(enter, blocking().lock("job"), outcomes)

    await closing
    assert outcomes == ["entered"]


async def test_a_reader_waits_out_the_writer_between_it_and_a_reading_block(connect, blocking):
    async def writer_has_queued():
        return (await catalog.read.info()).waiter_count

    catalog, outcomes = connect().read_write_lock("catalog"), []
    async with catalog.read:
        writing = asyncio.create_task(visit(connect().read_write_lock("catalog", wait=LONG_ENOUGH).write))
        await until(writer_has_queued)
        await asyncio.to_thread(enter, blocking().read_write_lock("catalog").read, outcomes)

    assert outcomes == ["entered"] and isinstance(await writing, aiolocks.LockTimeoutError)


@pytest.mark.parametrize(("holds", "wants"), [("read", "write"), ("write", "read")])
async def test_it_is_refused_if_either_side_writes(connect, blocking, holds, wants):
    outcomes = []
    async with asyncio.timeout(10), getattr(connect().read_write_lock("catalog"), holds):
        await asyncio.to_thread(enter, getattr(blocking().read_write_lock("catalog"), wants), outcomes)

    assert outcomes == [aiolocks.DeadlockError]


@pytest.fixture
def servers(start):
    """In the order in which a Redlock picks the one to queue on."""
    return sorted((start(Server()) for _ in range(3)), key=lambda server: str(server.port))


async def test_it_is_refused_the_redlock_that_the_block_holds(connect, blocking, servers):
    outcomes, redlock = [], sync.RedLock(*(blocking(server).lock("job") for server in servers))
    async with asyncio.timeout(10), aiolocks.RedLock(*(connect(server).lock("job") for server in servers)):
        await asyncio.to_thread(enter, redlock, outcomes)

    assert outcomes == [aiolocks.DeadlockError]


async def test_a_redlock_can_do_without_the_one_member_that_the_block_holds(connect, blocking, servers):
    outcomes, redlock = [], sync.RedLock(*(blocking(server).lock("job") for server in servers))
    for server in servers[1:]:
        await connect(server).lock("job").acquire(lease=LONG_ENOUGH)
    async with connect(servers[0]).lock("job"):
        await asyncio.to_thread(enter, redlock, outcomes)

    assert outcomes == ["entered"]
