"""Holders and waiters in three processes, who write what they do to one journal."""

import asyncio
import contextlib
import itertools
import os
import time
from typing import NamedTuple

import aiolocks
from tests.rig import Worker, until, workers

PROCESSES = 3
KEPT = "kept"  # held by the first process throughout, unless it is lost, and waited for by all
BUSY = {"plain": "lock", "fair": "fair_lock", "stock": "lock", "queue": "fair_lock"}


class Entry(NamedTuple):
    time: float
    process: int
    name: str
    what: str  # "enter", then "leave" or "stop"
    token: int


async def _work(folder, process, target, options, stopped):
    journal = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND)

    async def section(name, hold, pause):
        def note(what):
            os.write(journal, f"{time.monotonic()} {process} {name} {what} {hold.token}\n".encode())

        note("enter")
        try:
            count = (folder / name).read_text()
            await pause()
            (folder / name).write_text(str(int(count) + 1))
        except asyncio.CancelledError:
            note("stop")
            raise
        note("leave")

    async def repeat(lock, name, pause):
        while True:
            with contextlib.suppress(aiolocks.LockLostError, aiolocks.UnavailableError):
                async with lock as hold:
                    await section(name, hold, pause)

    async with aiolocks.Client(target, **options) as client, asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(repeat(getattr(client, kind)(name), name, lambda: asyncio.sleep(0.03)))
            for name, kind in BUSY.items()
        ]
        if process:
            await until(client.lock(KEPT).locked, 30, every=0.1)
        tasks.append(group.create_task(repeat(client.lock(KEPT), KEPT, asyncio.Event().wait)))
        await stopped()
        for task in tasks:
            task.cancel()
    os.close(journal)


async def _work_apart(*arguments):
    await _work(*arguments, workers.receive)


class Crowd:
    """Works from the start of its block to the end, when the journal is checked. `options` are a client's."""

    def __init__(self, folder, target, **options):
        self._folder, self._target, self._options = folder, target, options

    async def __aenter__(self):
        (self._folder / "journal").touch()
        for name in (*BUSY, KEPT):
            (self._folder / name).write_text("0")
        async with contextlib.AsyncExitStack() as stack:
            self._others = [
                stack.enter_context(Worker(_work_apart, self._folder, process, self._target, self._options))
                for process in range(1, PROCESSES)
            ]
            self._stop = asyncio.Event()
            self._own = asyncio.create_task(
                _work(self._folder, 0, self._target, self._options, self._stop.wait)
            )
            stack.push_async_callback(self._stop_own)
            await self.all_work()
            await until(self.kept)
            self._stack = stack.pop_all()
        return self

    async def _stop_own(self):
        self._stop.set()
        await self._own

    async def __aexit__(self, kind, error, trace):
        async with self._stack:
            if kind is not None:
                return
            for worker in self._others:
                worker.send("stop")
            await asyncio.gather(*(worker.result() for worker in self._others))
        for name in (*BUSY, KEPT):
            self._check(name)

    def _check(self, name):
        entries = [entry for entry in self.journal() if entry.name == name]
        for one, other in itertools.pairwise(entries):
            assert not one.what == other.what == "enter", f"two holders: {one} and {other}"
        tokens = [entry.token for entry in entries if entry.what == "enter"]
        assert tokens == sorted(set(tokens)), f"the tokens of {name} did not keep rising"
        assert int((self._folder / name).read_text()) == sum(entry.what == "leave" for entry in entries)

    def journal(self):
        lines = (self._folder / "journal").read_text().split("\n")[:-1]
        return [
            Entry(float(moment), int(process), name, what, int(token))
            for moment, process, name, what, token in map(str.split, lines)
        ]

    def kept(self):
        """What has happened to the lock that is meant to stay held: ["enter"] if it has."""
        return [entry.what for entry in self.journal() if entry.name == KEPT]

    async def all_work(self):
        """Wait until every process has been through every busy lock, from now on."""
        since, wanted = time.monotonic(), set(itertools.product(range(PROCESSES), BUSY))

        def done():
            if self._own.done():
                self._own.result()
            entries = [entry for entry in self.journal() if entry.time > since and entry.what == "enter"]
            return wanted <= {(entry.process, entry.name) for entry in entries}

        await until(done, 40, every=0.1)

    def longest_pause(self, since):
        """The longest that any busy lock, or any process, has gone without an entry after `since`."""
        entries = [entry for entry in self.journal() if entry.time > since and entry.what == "enter"]
        strands = [[entry.time for entry in entries if entry.name == name] for name in BUSY]
        strands += [[entry.time for entry in entries if entry.process == each] for each in range(PROCESSES)]
        return max(
            later - earlier
            for times in strands
            for earlier, later in itertools.pairwise([since, *times, time.monotonic()])
        )
