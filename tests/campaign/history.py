"""What is logged, on the monotonic clock that all processes of one machine share.

A fact is something done to the system, or a stall that was measured: (start, end, kind, worker).
An event is something that a worker saw: a line of its time, the worker, a kind and that kind's words.

    ask     visit name mode weight wait   it is about to request `weight` of `name`
    queued  visit name                    Redis has said that the request is in the queue
    enter   visit name token until        it is in, and the hold says that it is sure until then
    sure    visit name until              the same hold, later
    exit    visit name lost               it is about to leave; `lost` is 1 if it has been told of a loss
    quit    visit name why                it did not get in: busy, cancelled, unavailable or lost
    tally   name since expected seen      a count that only this worker has changed, from `since` on
    error   text                          something that must never happen
    note    text                          the library's log, for whoever reads the history
"""

import asyncio
import contextlib
import heapq
import os
from time import monotonic
from typing import NamedTuple

EVERYONE = "*"
LEASE, GRACE, OUTAGE = 2.0, 1.0, 3.0  # the clients' watchdog_lease, restart_grace and outage_timeout
ALL = 1000  # every name's limit in the history, and so the weight of an exclusive hold

_BEAT = 0.01


class Fact(NamedTuple):
    start: float
    end: float
    kind: str
    worker: str = EVERYONE


class Log:
    """One process's files. Each line is written at once, so that killing the process loses none."""

    def __init__(self, directory, worker):
        self.worker = worker
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self._events, self._facts = (
            os.open(directory / f"{worker}.{end}", flags) for end in ("events", "facts")
        )

    def close(self):
        os.close(self._events)
        os.close(self._facts)

    def event(self, words, at=None):
        os.write(self._events, f"{at or monotonic():.6f} {self.worker} {words}\n".encode())

    def text(self, kind, text):
        self.event(f"{kind} {text!r}")

    def fact(self, start, end, kind, worker):
        os.write(self._facts, f"{start:.6f} {end:.6f} {kind} {worker}\n".encode())

    async def watch_for_stalls(self, worker):
        """Log each span in which this event loop was late, whatever the cause."""
        while True:
            due = monotonic() + _BEAT
            await asyncio.sleep(_BEAT)
            if monotonic() > due + _BEAT / 2:
                self.fact(due, monotonic(), "stall", worker)


def parse_facts(lines):
    return [Fact(float(start), float(end), *rest) for start, end, *rest in map(str.split, lines)]


def read_facts(directory):
    return [fact for path in directory.glob("*.facts") for fact in parse_facts(path.read_text().splitlines())]


def read_events(directory):
    """Every worker's lines in order of time, without holding them in memory."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open(encoding="utf-8")) for path in directory.glob("*.events")]
        yield from heapq.merge(*files, key=lambda line: float(line[: line.index(" ")]))
