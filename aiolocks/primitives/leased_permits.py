"""The working side of a semaphore."""

import re

from aiolocks import arguments
from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Attempt, Owner
from aiolocks.errors import NotOwnerError
from aiolocks.holds import marks
from aiolocks.holds.claim_hold import ClaimHold, PermitHold
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import Holdable, ancestors_holds, evict, warn_if_stuck
from aiolocks.primitives.options import Options, Term
from aiolocks.protocol import claims, layout, resources
from aiolocks.sessions import Sessions
from aiolocks.tasks import running_task


class LeasedPermits(Holdable):
    """A claim on `weight` of a name's `limit`."""

    __slots__ = ("field", "limit", "request", "weight")

    hold_type = PermitHold

    def __init__(self, sessions: Sessions, name: str, limit: int, options: Options, weight: int = 1) -> None:
        self.field = layout.field_of(layout.SEMAPHORE, name)
        super().__init__(sessions, "semaphore", name, self.field, options)
        self.limit = arguments.integer(limit, "permits", 1)
        self.weight = arguments.integer(weight, "permits", 1)
        self.request = options.applied_to(resources.leased_permits(self.field, weight, limit))

    def sized(self, permits: int | None) -> LeasedPermits:
        return (
            self
            if permits is None
            else LeasedPermits(self.sessions, self.name, self.limit, self.options, permits)
        )

    async def obtain(
        self, owner: Owner, wait: float | None, lease: Term, at_least: float, stoppable: bool
    ) -> HoldState:
        session = self.sessions.current(self.name)
        policy = session.policy(None if lease is UNSET else lease)
        attempt = Attempt(session.claimant, self.request, policy, wait, owner, stoppable)
        if (mark := marks.latest()) is not None and mark[2]:
            elders = [
                hold for hold in ancestors_holds(session, self.field, owner) if isinstance(hold, ClaimHold)
            ]
            if (
                elders
                and sum(int(hold.claim.request.demand.weight) for hold in elders) + self.weight > self.limit
            ):
                warn_if_stuck(attempt, owner, elders[0])
        claim = await attempt.claimed()
        return self.hold_type(session.scope, claim, (self.field, owner), self.options.stoppable)

    def latest_of(self, owner: Owner) -> HoldState | None:
        session = self.sessions.existing()
        return next(reversed(session.table.permits.get((self.field, owner), {})), None) if session else None

    async def release(self, hold_id: str | None, caller: Owner | None) -> None:
        """Release the hold with this id, or else the calling task's latest."""
        if hold_id is not None:
            await self.release_by_id(hold_id, caller)
        elif (state := self.latest_of(caller or running_task())) is not None:
            await state.release()
        else:
            raise NotOwnerError(f"This task holds no permit of {self.name!r}", self.name)

    async def release_by_id(self, hold_id: str, caller: Owner | None) -> None:
        hold = self._local(claim_id := _read_id(hold_id))
        if hold is not None and not hold.is_guarding():
            await hold.release()
            return
        session, own = self.sessions.current(self.name), [hold] if hold and hold.owner is caller else []
        if not await evict(session, self.field, claim_id, own, "it was released by its id"):
            raise self._no_such_hold(hold_id)

    async def extend_by_id(self, hold_id: str, lease: float) -> None:
        if (hold := self._local(claim_id := _read_id(hold_id))) is not None:
            await hold.extend(lease)
            return
        extension = claims.extension(lease, announced=True).on(self.field, claim_id)
        if isinstance(await self.sessions.current(self.name).calls.run(extension), claims.Verdict):
            raise self._no_such_hold(hold_id)

    def _local(self, claim_id: bytes) -> ClaimHold | None:
        """The hold with this id, if this client surely has it."""
        session = self.sessions.existing()
        hold = None if session is None else session.hold_of(claim_id)
        return hold if hold is not None and hold.claim.request.field == self.field and not hold.lost else None

    def _no_such_hold(self, hold_id: str) -> NotOwnerError:
        return NotOwnerError(
            f"{self.name!r} has no hold {hold_id}: it has lapsed, or was released", self.name
        )


def _read_id(hold_id: str) -> bytes:
    if not isinstance(hold_id, str):
        raise TypeError(f"Permits are released by their hold's id, a str, not by {type(hold_id).__name__}")
    if not re.fullmatch(r"[0-9a-f]{16}\.[0-9a-f]{1,16}", hold_id):
        raise ValueError(f"{hold_id[:64]!r} is not the id of a hold")
    return hold_id.encode()
