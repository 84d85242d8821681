"""What MultiLock and RedLock share: they are locks made of other locks."""

import asyncio
import random
from collections.abc import Hashable, Iterable, Sequence

from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Owner, deadlock_error
from aiolocks.clock import now
from aiolocks.deadlocks.waits import CompositeWait
from aiolocks.errors import LockLostError, LockTimeoutError, UnavailableError
from aiolocks.holds.group_hold import give_back
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import HoldState
from aiolocks.primitives.guard import holdable_of
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.lockable import Lockable
from aiolocks.primitives.options import Options, Term
from aiolocks.sessions import Sessions

MAX_MEMBERS = 10_000


def read_members[M: Lockable](locks: Sequence[object], kind: type[M], what: str) -> list[M]:
    if not 1 <= len(locks) <= MAX_MEMBERS:
        raise ValueError(f"{what} needs between 1 and {MAX_MEMBERS} locks, not {len(locks)}")
    members = []
    for lock in locks:
        if not isinstance(lock, Lock) or not isinstance(member := holdable_of(lock), kind):
            raise TypeError(f"{what} is made of locks such as client.lock(name), not of {lock!r}")
        members.append(member)
    return members


class Backoff(CompositeWait):
    """One caller's wait for a composite: how long in all, and how long for a member while it holds others."""

    def __init__(self, wait: float | None, future: asyncio.Future[None]) -> None:
        super().__init__(wait, future)
        self.stale_since = 0.0
        self._brief = 0.1

    def brief(self) -> float:
        # Unequal waits break a tie between two that each hold what the other needs.
        brief, left = self._brief * random.uniform(0.5, 1), self.left()
        return brief if left is None else min(brief, left)

    def allow_for(self, round_trip: float) -> None:
        """With distant replicas, the usual wait would run out before any hand-off could be confirmed."""
        self._brief = max(self._brief, min(10 * round_trip, 2.0))  # an outage is not a round trip

    def found_busy(self) -> None:
        self.has_queued, self.stale_since = True, 0.0

    def grow(self) -> None:
        """Wait longer next time, or it could never get through steady traffic."""
        self._brief *= 2


class Composite[M: Lockable](Lockable):
    """A lock whose hold is made of holds of its `members`, which are in the order of their places."""

    __slots__ = ("members",)

    def __init__(self, primitive: str, members: Sequence[M], options: Options) -> None:
        if options.go_with_claims:
            members = [member.with_options(member.options.within(options)) for member in members]
        self.members = members
        names = list(dict.fromkeys(member.name for member in members))
        name = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
        subject = primitive, frozenset((m.sessions, m.subject, m.is_shared) for m in members)
        super().__init__(members[0].sessions, primitive, name, subject, options)

    def place(self) -> tuple[str, ...]:
        return tuple(part for member in self.members for part in member.place())

    def subjects(self) -> Iterable[tuple[Sessions, Hashable]]:
        return [*super().subjects(), *(each for member in self.members for each in member.subjects())]

    async def obtain(
        self, owner: Owner, wait: float | None, lease: Term, at_least: float, stoppable: bool
    ) -> HoldState:
        if lease is UNSET:
            lease = self.options.lease
        session, key = self.sessions.current(self.name), (self.subject, owner)
        again = await self._again(session, key, wait, lease, at_least)
        if isinstance(again, HoldState):
            return again
        backoff = session.table.asking[key] = Backoff(again, session.loop.create_future())
        try:
            while True:
                hold = await self._assemble(key, backoff, lease, stoppable)
                if await self._reserve(hold, at_least or self.options.at_least):
                    return hold
                self._note_stale(backoff)
        except LockTimeoutError as error:
            if backoff.deadlock is None:
                raise
            raise deadlock_error(self.name, wait, backoff.deadlock, error.holders) from None
        finally:
            del session.table.asking[key]
            backoff.future.cancel()

    async def _assemble(self, key: Key, backoff: Backoff, lease: Term, stoppable: bool) -> HoldState:
        raise NotImplementedError

    async def _reserve(self, hold: HoldState, at_least: float) -> bool:
        """Apply `at_least` only now, so that a failed try leaves the caller's own members as they were."""
        try:
            if at_least:
                await hold.await_outcome(hold.begin_reserving(at_least))
                hold.check()
        except BaseException as error:
            give_back([hold])
            if not isinstance(error, LockLostError):
                raise
            return False
        return True

    def _note_stale(self, backoff: Backoff) -> None:
        """What it had won went bad before its caller got in. It tries again, but not for ever."""
        backoff.stale_since = backoff.stale_since or now()
        if now() - backoff.stale_since > self.sessions.config.outage_timeout:
            raise UnavailableError(f"The lease of {self.name!r} keeps ending before it is held", self.name)

    def _busy(self, error: LockTimeoutError) -> LockTimeoutError:
        return LockTimeoutError(
            f"{self.name!r} was busy for the whole wait: {error}", self.name, error.holders
        )
