"""Lines up one client's callers, so that not all of them need a claim in Redis."""

import copy
from collections import OrderedDict
from typing import Final

from aiolocks.claims.claim import HELD, Claim
from aiolocks.claims.leases import LeasePolicy
from aiolocks.claims.ports import Listener
from aiolocks.clock import now
from aiolocks.protocol.layout import RELAY_CAP
from aiolocks.protocol.resources import ResourceRequest

RELAY_TIME: Final = 0.005  # from the grant; after it, other clients get their turn
_SHORTFALL: Final = 0.001  # the part of a fixed lease that may have gone when it is passed on


class Waiter(Listener):
    """A caller that may have to stand in line."""

    __slots__ = ()

    request: ResourceRequest
    waits: bool

    def ask(self, has_place: bool) -> None:
        """Make a claim in Redis. One that `has_place` must later vacate it."""
        raise NotImplementedError

    def accepts(self, policy: LeasePolicy, confirmed: bool) -> bool:
        """Whether such a claim would do for it."""
        raise NotImplementedError

    def inherit(self, claim: Claim) -> None:
        """Take a held claim, and its place."""
        raise NotImplementedError


class LocalQueue:
    """Has one place in Redis for each name, and more while fewer than `capacity` are taken in all.

    Callers who find no place stand in a line for their name, in order. Every waiting claim must be
    refreshed each second, so without a bound a great crowd would leave no time for anything else.
    """

    def __init__(self, capacity: int) -> None:
        self.lines: dict[bytes, OrderedDict[Waiter, None]] = {}  # by field; none is empty
        self._places: dict[bytes, int] = {}  # taken, by field
        self._room = capacity

    def join(self, waiter: Waiter) -> None:
        field = waiter.request.field
        if field not in self._places or (self._room > 0 and field not in self.lines):
            self._admit(field, waiter)
        elif waiter.waits:
            if field not in self.lines:
                self.lines[field] = OrderedDict()
            self.lines[field][waiter] = None
            waiter.on_queued()
        else:
            waiter.ask(has_place=False)

    def leave(self, waiter: Waiter) -> None:
        """Take a caller out of its line, if it is in one."""
        field = waiter.request.field
        if (line := self.lines.get(field)) is not None:
            line.pop(waiter, None)
            if not line:
                del self.lines[field]

    def vacate(self, field: bytes) -> None:
        """Give up a place, and send the next in line to Redis."""
        self._room += 1
        if others := self._places.pop(field) - 1:
            self._places[field] = others
        while field in self.lines and (field not in self._places or self._room > 0):
            waiter = next(iter(self.lines[field]))
            self.leave(waiter)
            self._admit(field, waiter)

    def fail(self, field: bytes, error: Exception) -> None:
        """Fail everyone in a name's line."""
        for waiter in self.lines.pop(field, ()):
            waiter.on_failed(copy.copy(error))

    def _admit(self, field: bytes, waiter: Waiter) -> None:
        self._places[field] = self._places.get(field, 0) + 1
        self._room -= 1
        waiter.ask(True)


class RelayQueue(LocalQueue):
    """The queue for plain locks. A name's one place is kept until release, and may then pass on locally."""

    def __init__(self) -> None:
        super().__init__(capacity=0)
        self._relayed: list[Claim] = []

    def pass_on(self, claim: Claim) -> bool:
        """Give a surely held claim, and its place, straight to the next in line, if that is allowed."""
        line = self.lines.get(claim.request.field)
        if line is None or claim.at_least:
            return False
        moment, policy = now(), claim.policy
        # Staying below the microseconds elapsed keeps tokens behind the server's clock.
        passes, elapsed = claim.passes + 1, moment - claim.granted_at
        if elapsed > RELAY_TIME or passes >= RELAY_CAP or passes >= elapsed * 1e6:
            return False
        if not policy.renews:
            used = policy.safe_duration - (claim.valid_until - moment) if claim.confirmed else elapsed
            if used > policy.lease * _SHORTFALL:
                return False
        waiter = next(iter(line))
        # Redis would show the wrong label until it had been told.
        if waiter.request.demand.label != claim.request.demand.label or not waiter.accepts(
            policy, claim.confirmed
        ):
            return False
        del line[waiter]
        if not line:
            del self.lines[claim.request.field]
        claim.relay_to(waiter)
        if passes == 1:
            self._relayed.append(claim)
        waiter.inherit(claim)
        return True

    def report_holders(self) -> None:
        """Let the server know the latest holder and token of each relayed claim that is still held."""
        relayed, self._relayed = self._relayed, []
        for claim in relayed:
            if claim.state is HELD:
                claim.record_token(claim.token, None)
