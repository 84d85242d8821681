"""Taking over what `hold.detach` gave up."""

from collections.abc import Hashable, Iterable

from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Attempt, Owner
from aiolocks.errors import LockLostError
from aiolocks.holds.claim_hold import PermitHold
from aiolocks.holds.group_hold import MultiHold, give_back
from aiolocks.holds.state import HoldState
from aiolocks.primitives.composites.multi_lock import AllOf
from aiolocks.primitives.foreign_lock import ForeignLock
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.options import Options, Term
from aiolocks.protocol import claims, foreign, layout, tickets
from aiolocks.session import Session
from aiolocks.sessions import Sessions


class Adoption(Holdable):
    """The claims of one ticket."""

    __slots__ = ("_parts",)

    def __init__(self, sessions: Sessions, ticket: str, options: Options) -> None:
        self._parts = parts = tickets.read(ticket)
        primitive = "multi_lock" if len(parts) > 1 else layout.KINDS.get(parts[0].kind, "lock")
        super().__init__(sessions, primitive, ", ".join(part.name for part in parts), ticket, options)

    def subjects(self) -> Iterable[tuple[Sessions, Hashable]]:
        return [(self.sessions, part.request().field) for part in self._parts]

    async def obtain(
        self, owner: Owner, wait: float | None, lease: Term, at_least: float, stoppable: bool
    ) -> HoldState:
        session, holds = self.sessions.current(), list[HoldState]()
        try:
            gone = None
            for part in self._parts:
                try:
                    holds.append(
                        await self._take_over(session, part, owner, None if lease is UNSET else lease)
                    )
                except LockLostError as error:
                    if not holds:
                        raise
                    gone = error  # the ticket is spent now, so nobody else could free the rest
            if gone is not None:
                raise gone
            for hold in holds:  # the whole would hear only of later losses
                hold.check()
        except BaseException:
            give_back(holds)
            raise
        if len(holds) == 1:
            return holds[0]
        multi = AllOf([self._lock(part) for part in self._parts], self.options)
        return MultiHold(session.scope, multi.name, holds, (multi.subject, owner), self.options.stoppable)

    def _lock(self, part: tickets.Part) -> NamedLock:
        if part.kind in foreign.KINDS:
            primitive = "redisson_read_lock" if part.weight == 1 else "adopted"
            return ForeignLock(self.sessions, primitive, part.name, self.options, foreign.Format(part.kind))
        return NamedLock(
            self.sessions, "read_lock" if part.weight == 1 else "write_lock", part.name, self.options
        )

    async def _take_over(
        self, session: Session, part: tickets.Part, owner: Owner, lease: float | None
    ) -> HoldState:
        request, parent = self.options.applied_to(part.request()), claims.adopting(part.claim_id)
        attempt = Attempt(
            session.claimant, request, session.policy(lease), 0, owner, False, part.at_least, parent
        )
        claim, key = await attempt.claimed(), (request.field, owner)
        if not request.is_lock:
            return PermitHold(session.scope, claim, key, self.options.stoppable)
        lock = self._lock(part)
        if (reading := lock.hold_of(owner)) is not None and not reading.lost:
            claim.end(linger=True)
            await reading.reenter(lease, 0)
            return reading
        return lock.land(session, attempt, claim, key)
