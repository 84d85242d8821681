"""The working side of a once, and of a worker's membership of some partitions."""

from collections.abc import Awaitable, Callable

from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Attempt, Owner
from aiolocks.holds.claim_hold import PermitHold
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.options import Options, Term
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.session import Session
from aiolocks.sessions import Sessions


class SingleClaim(Holdable):
    """Each acquisition is a claim of its own, as a semaphore's is. It is not reentrant."""

    __slots__ = ("request",)

    def __init__(self, sessions: Sessions, request: ResourceRequest, options: Options) -> None:
        super().__init__(sessions, request.demand.primitive, request.name, request.field, options)
        self.request = options.applied_to(request)

    async def obtain(
        self, owner: Owner, wait: float | None, lease: Term, at_least: float, stoppable: bool
    ) -> HoldState:
        session = self.sessions.current(self.name)
        claim = await self.attempt(session, owner, wait, lease, stoppable).claimed()
        return PermitHold(session.scope, claim, (self.subject, owner), self.options.stoppable)

    def attempt(
        self,
        session: Session,
        owner: Owner,
        wait: float | None,
        lease: Term,
        stoppable: bool,
        check: Callable[[], Awaitable[None]] | None = None,
    ) -> Attempt:
        policy = session.policy(None if lease is UNSET else lease)
        return Attempt(session.claimant, self.request, policy, wait, owner, stoppable, check=check)
