"""The schedule by which claims are renewed, refreshed and found to have ended.

Each claim has one appointment: it is in the slot for the time when it next needs examining. Times are
rounded down a little, so that many claims share a slot. When a slot comes due, its claims are sorted by
bucket, and each bucket's renewals go out together. Claims that just keep being renewed then stay together,
and their whole slot moves on.

Slots come due in a timer's callback, not in a task, so that after a stall of the loop a holder is cancelled
before its own code runs again.
"""

import asyncio
import contextvars
import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from aiolocks.claims.claim import WAITING, Claim, begin_usual_renewals
from aiolocks.claims.leases import QUEUE_TTL, LeasePolicy
from aiolocks.claims.ports import Connection
from aiolocks.clock import Timer, call_later, now

type Slot = dict[Claim, None]

_PER_TURN = 1000  # claims examined in one turn of the loop
_PER_SCRIPT = 100
_UNSORTED = -1  # in place of a bucket: most claims end before they are due, so they are sorted only then


class Watchdog:
    """The `Scheduler` of one client's claims in one event loop."""

    def __init__(self, watchdog_lease: float) -> None:
        self.renewed = LeasePolicy(watchdog_lease, renews=True)
        self.waiting = LeasePolicy(min(QUEUE_TTL, watchdog_lease), renews=True)
        self.claims: dict[bytes, Claim] = {}  # by id
        self._loop = asyncio.get_running_loop()
        self._slots: dict[tuple[float, int], Slot] = {}  # by time and bucket
        self._times: list[tuple[float, int]] = []  # a heap of the slots' keys
        self._timer: Timer | None = None
        self._armed_for = math.inf  # minus infinity once it has stopped
        self._context = contextvars.Context()
        self._rechecks: dict[Connection, list[Claim]] = {}

    def add(self, claim: Claim) -> None:
        self.claims[claim.id] = claim

    def remove(self, claim: Claim) -> None:
        self.claims.pop(claim.id, None)
        claim.move_to(None)

    def watch(self, claim: Claim, at: float, slack: float) -> None:
        key = at - at % slack, _UNSORTED
        claim.move_to(self._slots.get(key) or self._slot(key))

    def recheck(self, connection: Connection) -> None:
        """Ask now about every claim behind a connection that has been out of touch.

        The first are sent at once. A turn later they would be behind a WAIT, which after a loss of data
        may fail and take their answers with it, and holders would hear with little of the grace left.
        """
        if self.claims:
            self._rechecks.pop(connection, None)
            self._rechecks[connection] = list(self.claims.values())
            self._recheck_some(now())
        if self._rechecks:
            self._arm(now())

    def tick(self) -> None:
        if now() >= self._armed_for:  # the loop's own clock stands still while the machine sleeps
            self._arm(now())

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._armed_for = -math.inf

    def _slot(self, key: tuple[float, int]) -> Slot:
        slot = self._slots.get(key)
        if slot is None:
            slot = self._slots[key] = {}
            heapq.heappush(self._times, key)
            if key[0] < self._armed_for:
                self._arm(key[0])
        return slot

    def _arm(self, at: float) -> None:
        if self._armed_for != -math.inf:
            if self._timer is not None:
                self._timer.cancel()
            self._armed_for = at
            self._timer = call_later(self._loop, at - now(), self._fire, context=self._context)

    def _fire(self) -> None:
        moment, self._armed_for = now(), 0.0  # no timer is needed for what is scheduled meanwhile
        next_renewal, room = moment + self.renewed.renew_after, _PER_TURN
        while self._times and self._times[0][0] <= moment and room > 0:
            (due, bucket), slot = self._times[0], self._take_slot()
            claims = list(slot)
            room -= len(claims) + 1
            if bucket == _UNSORTED:
                for claim in claims:
                    claim.move_to(self._slot((due, claim.request.bucket)))
                continue
            if claims and begin_usual_renewals(claims, self.renewed, moment):
                _in_batches(claims[0].sender.renew, claims)
            else:
                _examine(claims, moment, out_of_touch=False)
            if slot:
                while (next_renewal, bucket) in self._slots:
                    next_renewal -= 1e-6
                self._slots[next_renewal, bucket] = slot
                heapq.heappush(self._times, (next_renewal, bucket))
        if self._rechecks:
            self._recheck_some(moment)

        self._armed_for = math.inf
        if self._rechecks or self._times:
            self._arm(moment if self._rechecks else self._times[0][0])

    def _take_slot(self) -> Slot:
        """Take the earliest slot out of the schedule, or a part of it if it is very large."""
        slot = self._slots[self._times[0]]
        if len(slot) <= _PER_TURN:
            return self._slots.pop(heapq.heappop(self._times))
        part: Slot = {}
        for _ in range(_PER_TURN):
            claim, _ = slot.popitem()  # unlike iterating, this does not pass over those already taken
            slot[claim] = None
            claim.move_to(part)
        return part

    def _recheck_some(self, moment: float) -> None:
        connection, claims = self._rechecks.popitem()
        buckets = defaultdict[int, list[Claim]](list)
        for claim in claims[-_PER_TURN:]:
            if claim.sender.connection(claim.request) is connection:
                buckets[claim.request.bucket].append(claim)
        for batch in buckets.values():
            _examine(batch, moment, out_of_touch=True)
        del claims[-_PER_TURN:]
        if claims:
            self._rechecks[connection] = claims


def _examine(claims: list[Claim], moment: float, out_of_touch: bool) -> None:
    """Do what is due for some claims of one bucket."""
    due = [(claim, claim.state, claim.renewing) for claim in claims if claim.examine(moment, out_of_touch)]
    # Examining one claim may read replies that move another on.
    current = [claim for claim, state, policy in due if claim.state is state and claim.renewing is policy]
    if current:
        sender = current[0].sender
        _in_batches(sender.renew, [claim for claim in current if claim.state is not WAITING])
        _in_batches(sender.refresh, [claim for claim in current if claim.state is WAITING])


def _in_batches(send: Callable[[Sequence[Claim]], None], claims: list[Claim]) -> None:
    for start in range(0, len(claims), _PER_SCRIPT):
        send(claims[start : start + _PER_SCRIPT])
