"""Checks of aiolocks alone against fixed limits. Each is an async function from a track to figures."""

import asyncio
import contextlib
import functools
import gc
import multiprocessing
import os
import resource
import selectors
import time
from dataclasses import dataclass
from pathlib import Path

import aiolocks
from tests.rig import Proxy, Worker, workers

from .workloads import one

FEW, MANY = 500, 10_000
BATCH = 500
# A whole default lease: every hold must be renewed within it.
WATCH = 30


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    limit: float | None = None

    @property
    def met(self):
        return self.limit is None or self.value <= self.limit


@contextlib.contextmanager
def _a_core_of_its_own(server):
    """SLOWLOG counts time that Redis spent preempted, so keep ours (as root, all) out of its way."""

    def pin(its_cores, our_cores, policy):
        os.sched_setaffinity(redis_pid, its_cores)
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(redis_pid, policy, os.sched_param(os.sched_get_priority_min(policy)))
        for pid in (0, *(child.pid for child in multiprocessing.active_children())):
            os.sched_setaffinity(pid, our_cores)

    redis_pid, cores = server.admin.info()["process_id"], sorted(os.sched_getaffinity(0))
    pin(cores[-1:], cores[:-1] or cores, os.SCHED_FIFO)
    try:
        yield
    finally:
        pin(cores, cores, os.SCHED_OTHER)


def _with_script_times(check):
    """Add the longest script to a check's figures."""

    @functools.wraps(check)
    async def timed(track, *args):
        admin = track.server.admin
        admin.flushall()
        admin.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
        admin.slowlog_reset()
        try:
            with _a_core_of_its_own(track.server):
                figures = await check(track, *args)
        finally:
            admin.config_set("slowlog-log-slower-than", -1)
        slow = [
            e["duration"] / 1000 for e in admin.slowlog_get(100_000) if e["command"][:4].upper() == b"EVAL"
        ]
        return [
            *figures,
            Figure("longest script, ms (0 is under 1)", max(slow, default=0), 5),
            Figure("scripts over 5 ms", sum(duration > 5 for duration in slow)),
        ]

    return timed


async def _in_own_process(function, *args):
    with Worker(function, *args) as worker:
        return await worker.result(300)


async def _in_batches(call, items):
    """Calls are made in this task, so it owns what they acquire."""
    results = []
    for first in range(0, len(items), BATCH):
        results += await asyncio.gather(*map(call, items[first : first + BATCH]))
    return results


class TurnTimer(selectors.DefaultSelector):
    """Times the loop's longest turn, at no cost in CPU while the loop is idle."""

    longest = longest_in_cpu = 0

    def __init__(self):
        super().__init__()
        self._woke, self._woke_cpu = time.monotonic(), time.thread_time()

    def select(self, timeout=None):
        self.longest = max(self.longest, time.monotonic() - self._woke)
        self.longest_in_cpu = max(self.longest_in_cpu, time.thread_time() - self._woke_cpu)
        events = super().select(timeout)
        self._woke, self._woke_cpu = time.monotonic(), time.thread_time()
        return events


def _resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


async def _hold_many(url, count, turns):
    async with aiolocks.Client(url) as client:
        async with client.lock("warm-up"):
            before = _resident()
        holds = await _in_batches(lambda n: client.lock(f"order:{n}").acquire(), range(count))
        memory = _resident() - before
        workers.send("holding")
        await asyncio.sleep(0)
        turns.longest, turns.longest_in_cpu, cpu = 0, 0, time.process_time()
        await asyncio.sleep(WATCH)
        cpu, stall, busy = (time.process_time() - cpu) / WATCH, turns.longest, turns.longest_in_cpu
        lost = sum(hold.lost for hold in holds)
        await _in_batches(lambda hold: hold.release(), [hold for hold in holds if not hold.lost])
    return [
        Figure("client bytes a hold", memory / count, 1000),
        Figure("% of a core for each 100,000 holds", 100 * cpu * 100_000 / count, 3),
        Figure("longest turn of the loop, ms", stall * 1000, 20),
        Figure("most CPU time in one turn, ms", busy * 1000),
        Figure("holds lost", lost, 0),
    ]


async def _hold_on_a_timed_loop(url, count):
    def run():
        turns = TurnTimer()
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(turns)) as runner:
            return runner.run(_hold_many(url, count, turns))

    return await asyncio.to_thread(run)


@_with_script_times
async def holds(track, count):
    admin = track.server.admin
    before = admin.info()
    with Worker(_hold_on_a_timed_loop, track.server.url, count) as worker:
        await worker.receive(300)
        during = admin.info()
        return [
            Figure("connections", during["connected_clients"] - before["connected_clients"], 2),
            Figure("Redis bytes a hold", (during["used_memory"] - before["used_memory"]) / count, 250),
            *await worker.result(300),
        ]


def _growth(what, few, many):
    return [
        Figure(f"{what} with {FEW:,}, us", few * 1e6),
        Figure(f"{what} with {MANY:,}, us", many * 1e6),
        Figure(f"{what}, ratio", many / few, 1.5),
    ]


@_with_script_times
async def waiters(track):
    few, many = [await track.race("fair lock", one(2, count // 2), 3) for count in (FEW, MANY)]
    return [
        *_growth("hand-off", 1 / few.rate, 1 / many.rate),
        Figure("overlaps", few.overlaps + many.overlaps, 0),
    ]


async def _beside_readers(url, count):
    """The mean times to acquire and to release a read lock that `count` others hold."""
    async with aiolocks.Client(url) as client, asyncio.TaskGroup() as readers:
        lock = client.read_write_lock(f"document:{count}")
        inside, done = asyncio.Barrier(count + 1), asyncio.Event()

        async def read():
            async with lock.read:
                await inside.wait()
                await done.wait()

        # They queue behind a writer, whose release must then grant them all.
        async with lock.write:
            for _ in range(count):
                readers.create_task(read())
            await asyncio.sleep(1)
        await inside.wait()
        await asyncio.sleep(0.5)
        acquiring = releasing = cycles = 0
        while acquiring + releasing < 2:
            asked = time.monotonic()
            await lock.read.acquire()
            entered = time.monotonic()
            await lock.read.release()
            releasing += time.monotonic() - entered
            acquiring += entered - asked
            cycles += 1
        done.set()
    return acquiring / cycles, releasing / cycles


@_with_script_times
async def readers(track):
    few, many = [await _in_own_process(_beside_readers, track.server.url, count) for count in (FEW, MANY)]
    return [*_growth("acquire", few[0], many[0]), *_growth("release", few[1], many[1])]


async def _wait_on_many_names(url):
    async def enter(name):
        with contextlib.suppress(aiolocks.LockError):
            async with waiter.lock(name, wait=60):
                return name not in held
        return False

    async with aiolocks.Client(url) as holder, aiolocks.Client(url) as waiter:
        names = [f"name:{n}" for n in range(MANY)]
        held = dict(zip(names, await _in_batches(lambda n: holder.lock(n).acquire(), names), strict=True))
        waiting = asyncio.gather(*map(enter, names))
        # Longer than a waiting claim's term, so each has had to be refreshed.
        await asyncio.sleep(4)
        began = time.monotonic()
        await _in_batches(lambda name: held.pop(name).release(), names)
        entered = sum(await waiting)
        return [
            Figure("waiters that failed or entered early", MANY - entered, 0),
            Figure("seconds to hand all over", time.monotonic() - began),
        ]


@_with_script_times
async def names(track):
    return await _in_own_process(_wait_on_many_names, track.server.url)


async def multi_lock_trips(track):
    with Proxy(track.server) as proxy:
        async with aiolocks.Client(proxy.url) as client:
            lock = aiolocks.MultiLock(*(client.lock(f"account:{n}") for n in range(10)))
            async with lock:
                pass
            proxy.commands.clear()
            async with lock:
                trips = proxy.round_trips(lambda command: command.name != b"PING")
    return [Figure("round trips to acquire 10 names", trips, 1)]


HEADLINE = {"multi-lock-trips": multi_lock_trips}
SCALE = {
    "holds-100k": lambda track: holds(track, 100_000),
    "holds-1m": lambda track: holds(track, 1_000_000),
    "waiters-10k": waiters,
    "readers-10k": readers,
    "names-10k": names,
}
