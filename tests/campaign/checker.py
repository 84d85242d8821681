"""Judge a history against the promises, in one pass and in constant memory."""

import collections
import math
from dataclasses import dataclass, field

from .conditions import Conditions
from .history import ALL, GRACE, LEASE, OUTAGE

IDLE = 1.5  # calm seconds for which a wanted name may stand free: a lost wake-up, and the trips after it
STARVED = 30  # calm seconds that one request may wait, behind holds of 3 s at most
TELLING = 0.1  # running seconds in which a holder that has been stopped hears of its loss
OVERDUE = 2 * OUTAGE + GRACE + 2  # running seconds past its `wait`: the request, then the last try
IN_ORDER = {"fair", "read", "write", "permits"}
_SHOWN, _CONTEXT = 5, 25

FROZEN = "a holder was stopped past its lease, and was told as it woke"
RESTARTED = "a holder could not reach the server in its restart grace"
REJOINED = "a waiter that could not refresh, or was not subscribed, joined again at the back"
REFUSED = "a new worker's first connection was refused in a restart, and failed fast"
FORGOTTEN = "a restart lost a count"


@dataclass(slots=True, eq=False)
class Visit:
    worker: str
    asked: float
    mode: str
    weight: int
    wait: float
    floor: int  # the greatest token that had been entered with when it asked
    line: str
    queued: float = math.inf
    rival: tuple = ()  # the least token of those who asked after it was queued and got in first
    token: int = 0
    until: float = 0
    overrun: float = 0  # when it was excused for not being the holder that it seemed


@dataclass(slots=True)
class Name:
    asking: dict = field(default_factory=dict)
    holding: dict = field(default_factory=dict)
    highest: int = 0
    highest_exclusive: int = 0


@dataclass(slots=True)
class Group:
    """Names that are waited for together, "a.1" and "a.2". While any is held, the rest may stand free."""

    inside: int = 0
    free_since: float = 0
    recent: collections.deque = field(default_factory=lambda: collections.deque(maxlen=_CONTEXT))


class Checker:
    def __init__(self, facts):
        self.conditions = Conditions(facts)
        self.holds, self.outcomes = collections.Counter(), collections.Counter()
        self.excused, self.violations = collections.Counter(), collections.Counter()
        self.reports = []
        self._entered = {}
        self._names, self._groups = collections.defaultdict(Name), collections.defaultdict(Group)
        self.first = self.last = 0  # the span of the history
        self._now, self._line, self._group = 0, "", Group()

    def check(self, lines):
        deaths, dead = self.conditions.deaths[::-1], set()
        for line in lines:
            moment, worker, kind, rest = line.rstrip().split(" ", 3)
            while deaths and deaths[-1].start <= float(moment):
                dead.add(self._bury(deaths.pop()))
            self._now, self._line = float(moment), line
            self.first = self.first or self._now
            if kind == "error":
                self._group = Group()
                self._violate("error", line)
            elif kind == "tally":
                self._tally(*rest.split())
            elif kind != "note" and worker not in dead:
                visit, name, *words = rest.split()
                self._group = self._group_of(name)
                self._group.recent.append(line)
                getattr(self, f"_{kind}")(self._names[name], (worker, visit), *words)
        self.last = self._now
        while deaths:
            self._bury(deaths.pop())
        for name, state in self._names.items():
            for visit in (*state.asking.values(), *state.holding.values()):
                self._group = self._group_of(name)
                self._violate("stuck", "this never ended", visit)
        return self

    def _group_of(self, name):
        return self._groups[name.partition(".")[0]]

    def _bury(self, death):
        for name, state in self._names.items():
            for table in (state.asking, state.holding):
                for key in [key for key in table if key[0] == death.worker]:
                    del table[key]
                    if table is state.holding:
                        self._group_of(name).inside -= 1
                        self._group_of(name).free_since = death.start
        return death.worker

    def _violate(self, promise, what, *visits):
        self.violations[promise] += 1
        if self.violations[promise] > _SHOWN:
            return
        since = min([self._now, *(visit.asked for visit in visits)]) - 2 * LEASE
        facts = [
            f"{fact.start:.6f} to {fact.end:.6f} {fact.kind} {fact.worker}"
            for fact in self.conditions.facts
            if fact.end >= since
            and fact.start <= self._now
            and (fact.kind != "stall" or fact.end > fact.start + 0.1)
        ]
        parts = {"visits": [v.line for v in visits], "facts": facts[-_CONTEXT:], "events": self._group.recent}
        lines = [f"{promise} at {self._now:.6f}: {what.rstrip()}"]
        for title, items in parts.items():
            lines += [f"  {title}:"] * bool(items) + [f"    {item.rstrip()}" for item in items]
        self.reports.append("\n".join(lines))

    # Events.

    def _ask(self, name, key, mode, weight, wait):
        name.asking[key] = Visit(key[0], self._now, mode, int(weight), float(wait), name.highest, self._line)

    def _queued(self, name, key):
        name.asking[key].queued = self._now

    def _quit(self, name, key, why):
        visit = name.asking.pop(key)
        self.outcomes[why] += 1
        self._check_progress(visit)
        impaired = self.conditions.impaired(visit.worker)
        if why == "unavailable" and impaired.within(visit.asked - OUTAGE, self._now) < OUTAGE / 2:
            if visit.worker not in self._entered and self.conditions.data_lost(visit.asked, self._now):
                self.excused[REFUSED] += 1
            else:
                self._violate("progress", "Redis was said to be unavailable, with no outage", visit)
        if why == "busy" and self._now < visit.asked + visit.wait - 0.005:
            self._violate("progress", "it gave up before its wait was over", visit)

    def _enter(self, name, key, token, until):
        visit = name.asking.pop(key)
        visit.token, visit.until, visit.line = int(token), float(until), visit.line + "    " + self._line
        self.holds[visit.mode] += key != self._entered.get(visit.worker)  # a multi-lock is one hold
        self._entered[visit.worker] = key
        self._check_progress(visit)
        name.holding[key] = visit
        self._group.inside += 1

        floor = name.highest if visit.weight == ALL else max(visit.floor, name.highest_exclusive)
        rises = visit.token > floor or visit.mode == "downgrade" and visit.token == name.highest_exclusive
        if not rises and not self._excuse(visit):
            self._violate("tokens", f"{visit.token} came after {floor}", visit)
        name.highest = max(name.highest, visit.token)
        if visit.weight == ALL:
            name.highest_exclusive = max(name.highest_exclusive, visit.token)

        if sum(holder.weight for holder in name.holding.values()) > ALL:
            holders = [holder for holder in name.holding.values() if not self._excuse(holder)]
            if sum(holder.weight for holder in holders) > ALL:
                self._violate("exclusion", "more holders than are allowed", *holders)
        if visit.mode in IN_ORDER:
            self._check_order(name, visit)

    def _sure(self, name, key, until):
        visit = name.holding[key]
        visit.until = max(visit.until, float(until))

    def _exit(self, name, key, lost):
        visit, lost = name.holding.pop(key), lost == "1"
        self._group.inside -= 1
        self._group.free_since = self._now
        if lost:
            self.outcomes["lost while held"] += 1
        if visit.overrun and not self._restarted(visit):
            ran = self.conditions.stopped(visit.worker).outside(visit.overrun, self._now)
            if not lost or ran > TELLING:
                self._violate("exclusion", f"it ran {ran:.3f} s beside another holder, not told", visit)
        elif lost and not self._could_be_lost(visit):
            self._violate("loss", "a hold was lost, with no fault to explain it", visit)

    def _tally(self, name, since, expected, seen):
        self.outcomes["counts checked"] += 1
        if expected == seen:
            return
        if self.conditions.data_lost(float(since), self._now):
            self.excused[FORGOTTEN] += 1
        else:
            self._group = Group()
            self._violate("counts", f"{name} should be {expected}, and is {seen}: {self._line}")

    # Judgements.

    def _excuse(self, visit):
        """Whether the promises leave out this seeming holder. Its exit must still show that it was told."""
        if not visit.overrun:
            stopped = self.conditions.stopped(visit.worker).touch(self._now - TELLING, self._now)
            if visit.until <= self._now and stopped:
                self.excused[FROZEN] += 1
            elif self._restarted(visit):
                self.excused[RESTARTED] += 1
            else:
                return False
            visit.overrun = self._now
        return True

    def _restarted(self, visit):
        cut_off = self.conditions.cut_off(visit.worker)
        losses = self.conditions.data_lost(visit.asked, self._now)
        return any(cut_off.within(loss.end, loss.end + GRACE) > GRACE / 2 for loss in losses)

    def _could_be_lost(self, visit):
        """Whether it may have been deleted, or have run out. A renewed one begins with half a lease."""
        if self.conditions.data_lost(visit.asked, self._now):
            return True
        since = max(visit.asked, self._now - 2 * LEASE)
        unrenewed = self.conditions.impaired(visit.worker).within(since, self._now) > LEASE / 4
        return self._now >= visit.until - 0.001 and (unrenewed or visit.mode == "fixed")

    def _check_progress(self, visit):
        waited = self._now - visit.asked
        if waited <= IDLE:
            return
        hindered, group = self.conditions.hindered(visit.worker), self._group
        idle = 0 if group.inside else hindered.outside(max(visit.asked, group.free_since), self._now)
        if idle > IDLE:
            self._violate("progress", f"it was wanted and stood free for {idle:.2f} calm seconds", visit)
        elif hindered.outside(visit.asked, self._now) > STARVED:
            self._violate("progress", f"it was starved for {waited:.1f} s", visit)
        elif self.conditions.stopped(visit.worker).outside(visit.asked, self._now) > visit.wait + OVERDUE:
            self._violate("progress", f"the call took {waited:.1f} s", visit)

    def _check_order(self, name, visit):
        """Tokens are issued in the order of granting, so they show who was served first."""
        for waiter in name.asking.values():
            if waiter.queued < visit.asked and (not waiter.rival or visit.token < waiter.rival[0]):
                waiter.rival = visit.token, visit
        if visit.rival and visit.rival[0] < visit.token and self._now < visit.asked + visit.wait:
            impaired = self.conditions.impaired(visit.worker).within(visit.asked, self._now)
            if impaired > LEASE / 2 or self.conditions.unsubscribed(visit.worker).touch(
                visit.asked, self._now
            ):
                self.excused[REJOINED] += 1
            else:
                self._violate("order", "a later request was served first", visit, visit.rival[1])
        visit.rival = ()
