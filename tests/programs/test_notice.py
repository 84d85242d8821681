"""A holder that is going to lose its hold has time to stop, and does stop, before the next one enters."""

import asyncio
import contextlib
import sys
import time

import pytest

from aiolocks import LockLostError, MultiLock
from tests.primitives.scene import queued
from tests.rig import soon, until

KINDS = {
    "lock": lambda client, **keywords: client.lock("job", **keywords),
    "semaphore": lambda client, **keywords: client.semaphore("job", 1, **keywords),
    "multi_lock": lambda client, **keywords: MultiLock(client.lock("job"), client.lock("b"), **keywords),
}


async def evict(thing):
    if hasattr(thing, "force_release"):
        assert await thing.force_release()
    else:
        await thing.release((await thing.info()).holders[0].id)


async def tidy_holder(thing, log, cleaning):
    with pytest.raises(LockLostError):
        async with thing:
            try:
                log.append("in")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(cleaning)
                log.append("cleaned up")


async def successor(thing, log):
    async with thing:
        log.append("next")


@pytest.mark.parametrize(
    ("settings", "cleaning"),
    [({"watchdog_lease": 6}, 0.4), pytest.param({}, 2, marks=pytest.mark.slow)],
    ids=["short", "defaults"],
)
async def test_a_holder_that_is_cut_off_cleans_up_before_the_next_enters(connect, proxy, settings, cleaning):
    async def run(name, kind):
        log, namespace = [], {"namespace": f"{connect().config.namespace}-{name}"}
        holder = asyncio.create_task(
            tidy_holder(kind(connect(proxy, **settings, **namespace)), log, cleaning)
        )
        await until(lambda: log)
        await everyone_in.wait()
        await asyncio.gather(holder, successor(kind(connect(**namespace)), log))
        return log

    everyone_in = asyncio.Barrier(len(KINDS) + 1)
    runs = asyncio.gather(*(run(name, kind) for name, kind in KINDS.items()))
    await everyone_in.wait()
    with proxy.silence():
        assert await soon(runs, 45) == [["in", "cleaned up", "next"]] * len(KINDS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by", ["another client", "its own client"])
async def test_an_evicted_holder_cleans_up_before_the_next_enters(connect, background, kind, by):
    client, log = connect(), []
    holder = background(tidy_holder(KINDS[kind](client), log, 2 if kind == "lock" else 0.3))
    await until(lambda: log)
    following = background(successor(KINDS[kind](connect()), log))
    await queued(KINDS[kind](client))

    await soon(evict(KINDS[kind](connect() if by == "another client" else client)))

    assert log[:2] == ["in", "cleaned up"]
    await soon(asyncio.gather(holder, following))
    assert log == ["in", "cleaned up", "next"]


async def test_an_evicted_command_cleans_up_before_the_next_enters(connect, server, namespace, tmp_path):
    script = "trap 'sleep 2; touch cleaned; exit' TERM; touch started; while :; do sleep 0.05; done"
    words = (
        "-m",
        "aiolocks.cli",
        "run",
        "--url",
        server.url,
        "--namespace",
        namespace,
        "job",
        "--",
        "sh",
        "-c",
    )
    command = await asyncio.create_subprocess_exec(sys.executable, *words, script, cwd=tmp_path)
    try:
        await until((tmp_path / "started").exists, 30)
        await connect().lock("job").force_release()
        async with connect().lock("job"):
            assert (tmp_path / "cleaned").exists()
        assert await command.wait() == 76
    finally:
        with contextlib.suppress(ProcessLookupError):
            command.kill()
        await command.wait()


@pytest.mark.parametrize("lease", [None, 3600])
async def test_an_evicted_holder_that_misses_the_message_still_stops_first(connect, proxy, background, lease):
    log = []
    holder = background(tidy_holder(connect(proxy, watchdog_lease=3).lock("job", lease=lease), log, 0.1))
    await until(lambda: log)
    with proxy.silence(only="subscribers"):
        await soon(connect().lock("job").force_release(), 10)
        await successor(connect().lock("job"), log)
    await holder
    assert log == ["in", "cleaned up", "next"]


async def test_a_holder_that_will_not_stop_is_given_its_notice_and_no_more(connect, guest):
    await guest(connect(watchdog_lease=6).lock("job", on_lost="finish", lease=3600)).entered()
    began = time.monotonic()
    assert await soon(connect().lock("job").force_release(), 10)
    assert time.monotonic() - began >= 1
    assert await connect().lock("job").try_lock()


async def test_an_evicted_thread_finishes_its_block_before_the_next_enters(connect, blocking):
    log = []

    def work():
        with pytest.raises(LockLostError), blocking().lock("job") as hold:
            log.append("in")
            hold.wait_lost()
            time.sleep(0.5)
            log.append("cleaned up")

    working = asyncio.ensure_future(asyncio.to_thread(work))
    await until(lambda: log)
    await connect().lock("job").force_release()
    await successor(connect().lock("job"), log)
    await working
    assert log == ["in", "cleaned up", "next"]


async def test_tokens_rise_while_a_relayed_lock_is_evicted_again_and_again(connect, background):
    tokens = []

    async def work(client):
        while True:
            with contextlib.suppress(LockLostError):
                async with client.lock("job") as hold:
                    tokens.append(hold.token)
                    await asyncio.sleep(0)

    for client in [connect(), connect()] * 8:
        background(work(client))
    evictor = connect().lock("job")
    assert sum([await evictor.force_release() for _ in range(200)]) > 20
    assert tokens == sorted(set(tokens))


async def swallows_cancellations(log):
    for _ in range(5):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(5)
    await asyncio.sleep(5)


@pytest.mark.parametrize("through", ["a block", "a context manager", "a running generator"])
async def test_a_block_that_swallows_cancellations_is_stopped_before_the_next_enters(connect, through):
    lock, log = connect(watchdog_lease=6).lock("job"), []

    @contextlib.asynccontextmanager
    async def manager():
        async with lock:
            yield

    async def block(guard):
        async with guard:
            try:
                log.append("in")
                await swallows_cancellations(log)
            finally:
                log.append("out")

    async def generator():
        async with lock:
            await block(contextlib.nullcontext())
            yield

    async def work():
        with pytest.raises(LockLostError):
            if through == "a running generator":
                async for _ in generator():
                    pass
            else:
                await block(lock if through == "a block" else manager())
        return asyncio.current_task().cancelling()

    working = asyncio.create_task(work())
    await until(lambda: log)
    await connect().lock("job").force_release()
    await successor(connect().lock("job"), log)

    assert log == ["in", "out", "next"]
    assert await working == 0


async def in_a_task_group(coroutine):
    async with asyncio.TaskGroup() as group:
        group.create_task(coroutine)


@pytest.mark.parametrize(
    "run", [lambda it: it, asyncio.gather, in_a_task_group], ids=["itself", "gather", "group"]
)
@pytest.mark.parametrize("swallows", [False, True])
async def test_a_block_that_loops_on_wait_for_is_stopped_before_the_next_enters(connect, run, swallows):
    reader, log = asyncio.StreamReader(), []

    async def read_lines():
        log.append("in")
        if swallows:
            await swallows_cancellations(log)
        while "next" not in log:
            reader.feed_data(b"line\n")
            await asyncio.wait_for(reader.readline(), 5)
            await asyncio.sleep(0)  # `wait_for` never lets the loop turn if its argument is ready

    async def work():
        with pytest.raises(LockLostError):
            async with connect(watchdog_lease=3).lock("job"):
                await run(read_lines())
        log.append("out")

    working = asyncio.create_task(work())
    await until(lambda: log)
    await connect().lock("job").force_release()
    await successor(connect().lock("job"), log)
    await working
    assert log == ["in", "out", "next"]


async def test_the_consumer_of_a_suspended_generator_is_cancelled_only_once(connect):
    async def stream():
        async with connect().lock("job", lease=0.1):
            yield

    chunks = stream()
    await anext(chunks)
    with pytest.raises(asyncio.CancelledError):
        await asyncio.sleep(5)
    await asyncio.sleep(0.3)
    with pytest.raises(LockLostError):
        await anext(chunks)


@pytest.mark.parametrize("how", ["acquire", "finish", "thread", "relay"])
async def test_a_hand_off_that_cannot_be_stopped_survives_a_pause_of_the_network(
    connect, blocking, proxy, how
):
    """With default settings, the pause is longer than a waiter's term."""
    first, entered, leave = await connect().lock("job").acquire(), asyncio.Event(), asyncio.Event()
    loop, holds, client = asyncio.get_running_loop(), [], connect(proxy)

    async def stay(hold):
        holds.append(hold)
        entered.set()
        await leave.wait()

    async def take():
        if how == "thread":
            await stay(await asyncio.to_thread(blocking(proxy).lock("job").acquire))
        elif how == "finish":
            async with client.lock("job", on_lost="finish") as hold:
                await stay(hold)
        else:
            await stay(await client.lock("job").acquire())

    async def pass_on():
        async with client.lock("job"):
            pass

    tasks = [loop.create_task(pass_on())] if how == "relay" else []
    tasks.append(loop.create_task(take()))
    await queued(connect().lock("job"))
    with proxy.hold("requests", only="commands"):
        await first.release()
        await asyncio.sleep(0.3)
        assert not entered.is_set()
    await soon(entered.wait())
    with proxy.hold():
        assert not await connect().lock("job").try_lock(4)
    assert not holds[0].lost
    leave.set()
    await asyncio.gather(*tasks)


@pytest.mark.slow
async def test_a_hand_off_survives_a_blocked_loop_and_a_reset(connect, blocking, proxy, elsewhere):
    theirs = blocking().lock("job")
    first = theirs.acquire()

    def disturb():
        time.sleep(0.03)
        proxy.reset()
        return theirs.try_lock(7)

    async def work():
        async with connect(proxy).lock("job") as hold:
            intruder = elsewhere(disturb)
            time.sleep(8)
            assert (intruder.result(), hold.lost) == (False, False)

    working = asyncio.create_task(work())
    await queued(connect().lock("job"))
    await asyncio.to_thread(first.release)
    await working
