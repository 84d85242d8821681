"""What the logged facts say of any span of time: who could run, who could reach Redis, what was lost."""

import bisect
import functools
import itertools

from .history import EVERYONE, GRACE, LEASE

STOPS = {"stall", "freeze", "block"}  # the worker's loop did not run
CUTS = {"silence", "hold", "delay", "refuse"}  # it could not count on reaching Redis
LOSSES = {"restart", "restart_from_snapshot", "restart_and_promotion"}
FAILOVERS = {"failover", "failover_cut_off", "kill_primary"}
OUTAGES = {"freeze_server", "stop_replication", "settling", *FAILOVERS, *LOSSES}
UNSUBSCRIBES = {"reset", "deafen", "migrate"}  # for a moment it was not subscribed, as if it had died


class Spans:
    """A union of intervals."""

    def __init__(self, intervals):
        self._starts, self._ends = [], []
        for start, end in sorted(intervals):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)
        lengths = (end - start for start, end in zip(self._starts, self._ends, strict=True))
        self._totals = [0, *itertools.accumulate(lengths)]

    def _before(self, moment):
        begun = bisect.bisect_right(self._starts, moment)
        return self._totals[begun] - max(self._ends[begun - 1] - moment, 0) if begun else 0

    def within(self, start, end):
        return self._before(end) - self._before(start)

    def outside(self, start, end):
        return end - start - self.within(start, end)

    def touch(self, start, end):
        begun = bisect.bisect_right(self._starts, end)
        return begun > 0 and self._ends[begun - 1] >= start


def _cost(fact):
    """Until when a fact may hold up workers that it did not befall."""
    if fact.kind == "kill":
        return fact.start + LEASE
    if fact.kind in STOPS:
        return fact.end if fact.worker == EVERYONE else min(fact.end, fact.start + LEASE)
    if fact.kind in CUTS | OUTAGES:  # a claim may be made at the last moment, for a caller that has gone
        return fact.end + max(LEASE, GRACE + 1)
    return fact.start if fact.kind == "deafen" else fact.end


class Conditions:
    def __init__(self, facts):
        self.facts = sorted(facts)
        self.faults = [fact for fact in self.facts if fact.kind not in ("stall", "settling")]
        self.deaths = [fact for fact in self.faults if fact.kind == "kill"]
        self.losses = [fact for fact in self.faults if fact.kind in LOSSES]
        self.disturbed = Spans((fact.start, _cost(fact)) for fact in self.facts)
        for name in ("stopped", "cut_off", "impaired", "unsubscribed", "hindered"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def _of(self, worker, kinds):
        return [fact for fact in self.facts if fact.kind in kinds and fact.worker in (worker, EVERYONE)]

    def stopped(self, worker):
        """When its loop did not run."""
        return Spans(fact[:2] for fact in self._of(worker, STOPS) if fact.worker == worker)

    def cut_off(self, worker):
        """When it could not run, or its network did not."""
        return Spans(fact[:2] for fact in self._of(worker, STOPS | CUTS))

    def impaired(self, worker):
        """When it could not count on an answer from Redis, for any reason."""
        outages = [(fact.start, _cost(fact)) for fact in self._of(worker, OUTAGES)]
        return Spans([*(fact[:2] for fact in self._of(worker, STOPS | CUTS)), *outages])

    def unsubscribed(self, worker):
        """When Redis may have found it without a subscriber. Replacing one may take a second."""
        return Spans((fact.start, fact.end + 1) for fact in self._of(worker, UNSUBSCRIBES | CUTS | OUTAGES))

    def hindered(self, worker):
        """When it had no right to make progress."""
        own = [fact[:2] for fact in self._of(worker, STOPS)]
        return Spans([*own, *((fact.start, _cost(fact)) for fact in self.facts)])

    def data_lost(self, start, end):
        return [loss for loss in self.losses if loss.start <= end and loss.end >= start]
