"""The locks that are one name on one server: plain, fair, read and write."""

from typing import Final, Self

from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Attempt, Owner
from aiolocks.claims.claim import Claim
from aiolocks.errors import DeadlockError
from aiolocks.holds import marks
from aiolocks.holds.claim_hold import ClaimHold, ReadHold, RelayedHold
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import ancestors_holds, evict, warn_if_stuck
from aiolocks.primitives.lockable import Lockable, PendingAcquire, PendingInTask
from aiolocks.primitives.options import Options, Term
from aiolocks.protocol import claims, inspection, resources
from aiolocks.protocol.claims import Parent
from aiolocks.protocol.evictions import Side
from aiolocks.records import Holder, Info
from aiolocks.session import Session
from aiolocks.sessions import Sessions

_SIDES: Final = {"read_lock": Side.READERS, "write_lock": Side.WRITER}


class NamedLock(Lockable):
    """A claim on all of a name's weight, or for a read lock on 1 of it."""

    __slots__ = ("is_shared", "request")

    def __init__(self, sessions: Sessions, primitive: str, name: str, options: Options) -> None:
        self.is_shared = shared = primitive == "read_lock"
        self.request = request = options.applied_to(
            resources.lock(primitive, name, shared, primitive == "lock")
        )
        Lockable.__init__(self, sessions, primitive, name, request.field, options)

    def with_options(self, options: Options) -> Self:
        return type(self)(self.sessions, self.primitive, self.name, options)

    def place(self) -> tuple[str, ...]:
        return self.name, self.sessions.place

    async def info(self) -> Info:
        return await self.sessions.current(self.name).calls.run(inspection.info(self.request.field))

    async def first_holders(self) -> tuple[Holder, ...]:
        call = inspection.info(self.request.field, most=2)  # a writer may be listed after its own read lock
        return (await self.sessions.current(self.name).calls.run(call)).holders

    async def is_locked(self) -> bool:
        usage = await self.sessions.current(self.name).calls.run(inspection.usage(self.request.field))
        return usage.is_locked(_SIDES.get(self.primitive, Side.ALL))

    async def force_release(self, caller: Owner | None) -> bool:
        session, side = self.sessions.current(self.name), _SIDES.get(self.primitive, Side.ALL)
        own = self.own_holds(session, side, caller)
        return await evict(session, self.request.field, side, own, "it was force-released")

    def own_holds(self, session: Session, side: Side, caller: Owner | None) -> list[HoldState]:
        listings = (
            [session.table.exclusive, session.table.shared] if side is Side.ALL else [self.listing(session)]
        )
        return [hold for listing in listings if caller and (hold := listing.get((self.subject, caller)))]

    async def obtain(
        self,
        owner: Owner,
        wait: float | None,
        lease: Term,
        at_least: float,
        stoppable: bool,
        is_awaited: bool = True,
    ) -> HoldState:
        session, key, parent = self.sessions.current(self.name), (self.subject, owner), None
        if not _is_new(session, key):
            outcome = await self._among_own(session, key, wait, lease, at_least)
            if isinstance(outcome, HoldState):
                return outcome
            wait, parent = outcome
        attempt = self._attempt(session, key, wait, lease, at_least, stoppable, parent)
        if is_awaited:
            attempt.caller = marks.latest()
        try:
            await attempt.future  # as `claimed` begins, less the cost of another coroutine
            claim = attempt.take() or await attempt.claimed()
        except BaseException:
            attempt.abandon()
            raise
        finally:
            session.table.asking.pop(key, None)
        return self.land(session, attempt, claim, key)

    def begin_acquiring(self, owner: Owner, wait: float | None, lease: Term) -> PendingAcquire:
        session, key = self.sessions.current(self.name), (self.subject, owner)
        if not _is_new(session, key):
            return PendingInTask(self.obtain(owner, wait, lease, 0, False, is_awaited=False))
        return _PendingClaim(self, session, key, self._attempt(session, key, wait, lease, 0, False, None))

    def land(self, session: Session, attempt: Attempt, claim: Claim, key: Key) -> HoldState:
        """Make the hold for a claim that has been granted."""
        listing = self.listing(session)
        if key in listing:  # a lost one, which a lock that is not reentrant replaces
            listing[key].unlist()
        hold: ClaimHold
        if self.is_shared:
            hold = ReadHold(session.scope, claim, key, self.options.stoppable, attempt.has_parent)
        else:
            kind = RelayedHold if claim.passes else ClaimHold
            hold = kind(session.scope, claim, key, self.options.stoppable, attempt.has_place)
        listing[key] = hold
        return hold

    async def _among_own(
        self, session: Session, key: Key, wait: float | None, lease: Term, at_least: float
    ) -> HoldState | tuple[float | None, Parent | None]:
        """Re-enter, or give the wait and the parent with which to ask the server."""
        again = await self._again(
            session, key, wait, self.options.lease if lease is UNSET else lease, at_least
        )
        if isinstance(again, HoldState):
            return again
        session.lifecycle.check_open(self.name)
        if not self.is_shared and key in session.table.shared:
            raise DeadlockError(
                f"{self.name!r} is held for reading by the caller, who would wait for ever to hold it alone. "
                "Release the read lock first",
                self.name,
            )
        writer = session.table.exclusive.get(key) if self.is_shared else None
        return (0, writer.share()) if isinstance(writer, ClaimHold) else (again, None)

    def _attempt(
        self,
        session: Session,
        key: Key,
        wait: float | None,
        lease: Term,
        at_least: float,
        stoppable: bool,
        parent: Parent | None,
    ) -> Attempt:
        if lease is UNSET:
            lease = self.options.lease
        policy = session.renewed if lease is None or lease is UNSET else session.policy(lease)
        owner, mark = key[1], marks.latest()
        elders = ancestors_holds(session, self.subject, owner) if mark is not None and mark[2] else None
        if elders and parent is None and self.is_shared:
            parent = _reader_to_join(elders)
        at_least = at_least or self.options.at_least
        attempt = Attempt(session.claimant, self.request, policy, wait, owner, stoppable, at_least, parent)
        session.table.asking[key] = attempt
        if elders:
            warn_if_stuck(attempt, owner, elders[0])
        return attempt


def _is_new(session: Session, key: Key) -> bool:
    """Whether the owner has nothing of this name, and has not asked for it."""
    table = session.table
    return not (key in table.exclusive or key in table.asking or (table.shared and key in table.shared))


def _reader_to_join(elders: list[HoldState]) -> Parent | None:
    """A reader's children read beside it, even if a writer has queued: that writer is waiting for them.

    A reader that got in this way lets in no more, or a chain of children could starve the writer.
    """
    for hold in elders:
        if isinstance(hold, ReadHold) and not hold.has_parent:
            return claims.joining_reader(hold.claim.id)
    return None


class _PendingClaim:
    """A member's attempt, which needs no task."""

    def __init__(self, lock: NamedLock, session: Session, key: Key, attempt: Attempt) -> None:
        self._lock, self._session, self._key, self._attempt = lock, session, key, attempt
        self.future = attempt.future

    def take(self) -> HoldState | None:
        self._session.table.asking.pop(self._key, None)
        if (claim := self._attempt.take()) is None:
            self._attempt.abandon()
            return None
        return self._lock.land(self._session, self._attempt, claim, self._key)

    def abandon(self) -> None:
        self._session.table.asking.pop(self._key, None)
        self._attempt.abandon()
