"""One request for a hold, logged from its asking to its end."""

import asyncio
import collections
import itertools
import math
import time
from time import monotonic

import aiolocks

from .history import ALL

_WHY = {
    aiolocks.LockTimeoutError: "busy",
    aiolocks.UnavailableError: "unavailable",
    aiolocks.LockLostError: "lost",
    asyncio.CancelledError: "cancelled",
}
_LOOK = 0.2  # how often a long hold says that it is still sure


class Visitors:
    """What the visits of one worker share."""

    def __init__(self, log):
        self.log = log
        self.numbers = itertools.count(1)
        self.unqueued = collections.defaultdict(set)
        self.block_for = 0  # the next to get in blocks the loop for this long

    def on_event(self, event):
        # An event does not say whose request it is about, so it is logged only if there is no doubt.
        if event.kind == "wait" and len(visits := self.unqueued[event.name]) == 1:
            visits.pop().write("queued")


class Visit:
    """`with Visit(...) as visit:` goes around a request, and `await visit.stay(hold)` is the work inside."""

    def __init__(self, visitors, names, mode, weight=ALL, wait=None):
        self._visitors, self._names, self._number = visitors, names, next(visitors.numbers)
        self._entered = False
        self.write("ask", f"{mode} {weight} {math.inf if wait is None else wait}")
        visitors.unqueued[names[0]].add(self)

    def write(self, kind, words="", at=None):
        for name in self._names:
            self._visitors.log.event(f"{kind} {self._number} {name} {words}", at)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self._visitors.unqueued[self._names[0]].discard(self)
        if not self._entered:
            self.write(
                "quit", next((why for known, why in _WHY.items() if isinstance(error, known)), "failed")
            )

    async def stay(self, hold, seconds, watch=False):
        """With `watch`, a loss is heard through `wait_lost`, and not by being cancelled."""
        visitors, moment = self._visitors, monotonic()
        until = moment + hold.remaining
        self._entered = True
        visitors.unqueued[self._names[0]].discard(self)
        for name in self._names:
            visitors.log.event(f"enter {self._number} {name} {hold.tokens[name]} {until:.6f}", moment)
        try:
            if visitors.block_for:
                block_for, visitors.block_for = visitors.block_for, 0
                visitors.log.fact(monotonic(), monotonic() + block_for, "block", visitors.log.worker)
                time.sleep(block_for)
            if watch:
                await _lost_within(hold, seconds)
                return
            while seconds > _LOOK:
                seconds -= _LOOK
                await asyncio.sleep(_LOOK)
                moment = monotonic()
                self.write("sure", f"{moment + hold.remaining:.6f}", moment)
            await asyncio.sleep(seconds)
        finally:
            # Wherever a freeze falls, the line must be true of its time: held before, or lost after.
            moment, lost = monotonic(), hold.lost
            self.write("exit", int(lost), None if lost else moment)


async def _lost_within(hold, seconds):
    try:
        async with asyncio.timeout(seconds):
            await hold.wait_lost()
    except TimeoutError:
        pass


async def together(*coroutines):
    """Run all to their ends, and then raise the first error."""
    for outcome in await asyncio.gather(*coroutines, return_exceptions=True):
        if outcome is not None:
            raise outcome
