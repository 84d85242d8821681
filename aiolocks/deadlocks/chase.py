"""What one wait does about deadlocks: when it sends a probe, and what it does with each note. No I/O.

1. A waiter that holds something sends a probe to whoever is in its way. Each of those that is itself
   waiting passes it on in the same way (Chandy, Misra and Haas).
2. Every wait has a random id, and passes on only the probes of greater ids (Chang and Roberts). So only one
   probe gets round a cycle, and on a chain of n waiters a probe makes about ln(n) steps, not n / 2.
3. A new cycle has a new wait in it. So a probe is dated by the newest wait that its sender has heard of, and
   a wait that stops one with a later date than its own sends another at once. Routine probes make up for
   lost messages, and for clocks that disagree.
4. A probe that comes home saw each step at a different time, which proves nothing. So a check goes round
   again, from the waiter that is to give way and back to it. A wait that has ended never resumes. If the
   check finds the same waits behind the same claims, then they were all there at once.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from aiolocks.protocol.deadlocks import Check, Cost, Hop, Probe, Witness

SUSPECT_AFTER: Final = 1.0  # seconds; a younger wait neither sends a probe nor passes one on
LONGEST_CYCLE: Final = 100

_PAUSE: Final = 1.5  # between routine probes
_LEAST_PAUSE: Final = 0.2
_MOST_REMEMBERED: Final = 1000  # waits whose probes have been passed on


class Way(enum.Enum):
    """How a waiter is in another's way."""

    HOLDS = enum.auto()
    HOLDS_FOR_NOW = enum.auto()  # as a member of the MultiLock that it is still waiting for
    QUEUES = enum.auto()  # as a writer ahead of a reader
    QUEUES_WITH_OTHERS = enum.auto()  # as one of several such writers

    @property
    def is_hold(self) -> bool:
        return self in (Way.HOLDS, Way.HOLDS_FOR_NOW)


def cost_of_giving_way(way: Way, left: float | None, can_retry: bool) -> Cost:
    """`left` is what remains of its wait. It `can_retry` if it is a MultiLock that holds some members."""
    if way is Way.QUEUES_WITH_OTHERS:
        return Cost.USELESS
    if can_retry and way is not Way.HOLDS:
        return Cost.RETRY
    if left is not None:
        return Cost.TIMEOUT
    # A queued writer may hold nothing, and have done nothing wrong. Every cycle has a holder in it.
    return Cost.ERROR if way.is_hold else Cost.USELESS


class GiveWay(NamedTuple):
    """The cycle is real, and this wait is the one to end."""

    cost: int
    description: str


class Chase:
    """The part that one wait plays. It began no later than `since`."""

    __slots__ = ("_news", "_passed_on", "_sent", "_sent_at", "_victim", "due", "id", "is_urgent", "since")

    def __init__(self, wait_id: int, since: float) -> None:
        self.id, self.since = wait_id, since
        self.due = since + SUSPECT_AFTER  # when it is to send a probe
        self.is_urgent = True  # that probe is not a routine one
        self._news = 0.0
        self._sent, self._sent_at = 0, -math.inf
        self._passed_on: dict[int, int] = {}  # the number of each wait's latest probe
        self._victim: int | None = None

    @property
    def has_probed(self) -> bool:
        return self._sent > 0

    def next_probe(self, moment: float, time_of_day: float) -> Probe:
        """Give the probe that is due."""
        if not self.has_probed:
            self._news = max(self._news, time_of_day)
        self.due = moment + _PAUSE
        self._sent, self._sent_at, self.is_urgent = self._sent + 1, moment, False
        return Probe(self.id, self._sent, self._news)

    def _hurry(self, pause: float) -> None:
        self.due, self.is_urgent = min(self.due, self._sent_at + pause), True

    def on_probe(self, probe: Probe, hop: Hop, way: Way, moment: float) -> Probe | Check | None:
        """Give the note to send on, if any. `hop` is this wait, as the probe found it."""
        if self._passed_on.get(probe.origin, 0) >= probe.number:
            return None
        # A queued writer has waited for longer than the reader behind it, whatever `since` says.
        if way.is_hold and moment < self.since + SUSPECT_AFTER:
            return None
        # A queued writer may hold nothing, and so send no probe of its own: it must not stop another's.
        if way.is_hold and probe.origin < self.id:
            if probe.news > self._news:
                self._news = probe.news
                self._hurry(_LEAST_PAUSE)
            return None
        if probe.origin == self.id and not way.is_hold:
            return None
        if len(self._passed_on) >= _MOST_REMEMBERED:
            self._passed_on.clear()
        self._passed_on[probe.origin] = probe.number
        if probe.origin == self.id:
            return self._begin_check((hop, *probe.path))
        return replace(probe, path=(*probe.path, hop)) if len(probe.path) + 1 < LONGEST_CYCLE else None

    def _begin_check(self, cycle: tuple[Hop, ...]) -> Check | None:
        if len(cycle) == 1 and cycle[0].cost != Cost.ERROR:
            return None  # a caller behind its own hold has the whole of a limited wait, as with one client
        self._hurry(_PAUSE / 3)  # the check may be lost, or this wait may be in another cycle too
        # Two probes may time two waits differently, but their checks must agree on who gives way.
        ids = [hop.wait for hop in cycle]
        if self._victim not in ids or cycle[ids.index(self._victim)].cost == Cost.USELESS:
            self._victim = min(cycle, key=lambda hop: (hop.cost, hop.left, hop.wait)).wait
        first = ids.index(self._victim)
        return Check(cycle[first:] + cycle[:first], -first % len(cycle))

    def on_check(self, check: Check, witness: Witness, moment: float) -> Check | GiveWay | None:
        """Give the check to send on to its next hop, or the verdict, or None if it has failed."""
        cycle, position = check.cycle, check.position
        if cycle[position].wait != self.id:
            return None
        onward = replace(check, position=(position + 1) % len(cycle))
        if position == 0 and not check.witnesses:
            return replace(onward, began=moment, witnesses=(witness,))
        if position > 0:
            return replace(onward, witnesses=(*check.witnesses, witness)) if check.witnesses else onward
        if moment - check.began > _longest_round(len(cycle)):
            return None  # what it saw is too old to act on
        return GiveWay(cycle[0].cost, describe(check.witnesses))


def _longest_round(hops: int) -> float:
    return 0.5 + 0.1 * hops


def describe(witnesses: Sequence[Witness]) -> str:
    """Name each lock and holder in a cycle, starting from the waiter that gives way."""
    return "; ".join(
        f"{each.who} holds {each.blocks!r} and waits for {each.wants!r}"
        if each.holds
        else f"{each.who} is ahead in the queue, to write {each.wants!r}"
        for each in witnesses
    )
