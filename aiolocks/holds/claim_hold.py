"""The holds that stand on one claim."""

import asyncio

from aiolocks.claims import leases
from aiolocks.claims.claim import ENDED, Claim
from aiolocks.claims.ports import Outcome
from aiolocks.clock import now
from aiolocks.errors import LockError
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import RELEASED, Ending, HoldState, Scope
from aiolocks.lifecycle import ABANDONED, OPEN
from aiolocks.protocol import claims as protocol
from aiolocks.protocol import layout
from aiolocks.tasks import describe


class ClaimHold(HoldState):
    """The hold of a lock with one name. One that `has_place` in the relay queue may pass its claim on."""

    __slots__ = ("_has_place", "claim")

    def __init__(self, scope: Scope, claim: Claim, key: Key, stoppable: bool, has_place: bool) -> None:
        HoldState.__init__(self, scope, claim.token, key, stoppable)
        self.claim, self._has_place = claim, has_place
        claim.hand_to(self)

    @property
    def name(self) -> str:
        return self.claim.request.name

    @property
    def id(self) -> str:
        return self.claim.id.decode()

    def label(self) -> bytes:
        task = "" if (owner := self.owner) is None else describe(owner)
        return layout.label(self.scope.claimant.origin, task, self.claim.request.demand.label)

    def valid_until(self) -> float:
        return self.claim.valid_until

    def verify(self) -> None:
        claimant = self.scope.claimant
        if claimant.lifecycle.phase is ABANDONED:
            if self.count:
                self.lose("it belongs to the parent process, or to an event loop that has ended", now())
        elif now() >= self.claim.valid_until and self.count and asyncio._get_running_loop() is claimant.loop:
            self.claim.is_sure()

    def on_lost(self, reason: str, deadline: float, evicted: bool) -> None:
        self.lose(reason, deadline)
        self._vacate()
        if evicted and self.claim.state is not ENDED and not self.is_guarding():
            self.claim.end()

    def surrender(self, reason: str) -> None:
        """Lose it and let the next holder in, without waiting for its blocks."""
        if self.claim.listener is self:
            self.claim.lose(reason, self.scope.claimant.scheduler.renewed.notice, evicted=True)
        if self.claim.listener is self:
            self.claim.end()

    def has_successor(self) -> bool:
        claimant = self.scope.claimant
        sure = self.reason is None and claimant.lifecycle.phase is OPEN and now() < self.claim.valid_until
        return sure and self._has_place and self.claim.request.field in claimant.relay_queue.lines

    def _vacate(self) -> None:
        """Let the next local caller go to the server, since this claim will not be passed on to it."""
        if self._has_place:
            self._has_place = False
            self.scope.claimant.relay_queue.vacate(self.claim.request.field)

    def renews(self) -> bool:
        renewers = self._extras.renewers
        return self.claim.policy.renews if renewers is None else renewers > 0

    def keep_renewed(self, more: int) -> None:
        extras = self._own_extras()
        if extras.renewers is None:
            extras.renewers = 1 if self.claim.policy.renews else 0
        extras.renewers += more
        renewed = self.scope.claimant.scheduler.renewed
        self._vacate()  # its policy no longer says how long it lasts
        self.claim.follow(renewed if self.renews() else leases.fixed(renewed.lease))

    def _outcome(self) -> Outcome:
        return self.scope.claimant.loop.create_future()

    def begin_extending(self, lease: float) -> Outcome:
        self._vacate()  # the next local task must not inherit the longer lease
        self.claim.extend(lease, outcome := self._outcome())
        return outcome

    def begin_reserving(self, at_least: float) -> Outcome:
        self.claim.reserve(at_least, outcome := self._outcome())
        return outcome

    def begin_recording(self, token: int) -> Outcome:
        """Have the server record a token that a Redlock is to use, so that its later ones are greater."""
        self.claim.record_token(token, outcome := self._outcome())
        return outcome

    def share(self) -> protocol.Parent:
        """Give the parent with which its owner's read lock is granted beside it."""
        self.check()
        self._vacate()  # it must not be relayed to another task while this one reads
        return protocol.beside_writer(self.claim.id)

    def _end(self, how: Ending) -> Outcome | None:
        claim, claimant = self.claim, self.scope.claimant
        outcome: Outcome | None = None
        if claim.state is ENDED or (claimant.lifecycle.phase is not OPEN and not claimant.lifecycle.can_send):
            return None
        if how is not RELEASED and how is Ending.DETACHED:
            claim.forget()
        elif self._has_place and self.reason is None and claimant.relay_queue.pass_on(claim):
            self._has_place = False
            return None
        else:
            claim.end(outcome := asyncio.Future(loop=claimant.loop), how is RELEASED)
        self._vacate()
        return outcome

    def detachable(self) -> list[Claim]:
        table = self.scope.table
        if self.key in table.exclusive and self.key in table.shared:
            raise LockError(
                f"{self.name!r} is held for both reading and writing: release one first", self.name
            )
        return [*super().detachable(), self.claim]


class RelayedHold(ClaimHold):
    """The hold of a claim that earlier local callers have held too."""

    __slots__ = ()

    @property
    def id(self) -> str:
        return f"{super().id}.{self.token}"


class ReadHold(ClaimHold):
    """The hold of a read lock. One that `has_parent` got in on the strength of another claim."""

    __slots__ = ("has_parent",)

    def __init__(self, scope: Scope, claim: Claim, key: Key, stoppable: bool, has_parent: bool) -> None:
        super().__init__(scope, claim, key, stoppable, False)
        self.has_parent = has_parent
        if (writer := scope.table.exclusive.get(key)) is not None:
            self.token = writer.token  # which may be a relayed one, that the server does not know

    def _strike(self, key: Key) -> None:
        listing = self.scope.table.shared
        if listing.get(key) is self:
            del listing[key]


class PermitHold(ClaimHold):
    """Permits of a semaphore. One owner may have many such holds, so the table lists them together."""

    __slots__ = ()

    def __init__(self, scope: Scope, claim: Claim, key: Key, stoppable: bool) -> None:
        super().__init__(scope, claim, key, stoppable, False)
        self.token = int(claim.token)  # that of a pool's grant is more than a number
        scope.table.permits.setdefault(key, {})[self] = None

    def _strike(self, key: Key) -> None:
        listing = self.scope.table.permits
        del listing[key][self]
        if not listing[key]:
            del listing[key]

    def on_lost(self, reason: str, deadline: float, evicted: bool) -> None:
        super().on_lost(reason, deadline, evicted)
        if evicted:  # by its id: its owner has handed the job on, and will not release it
            self.unlist()
