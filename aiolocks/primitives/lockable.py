"""The working side of every kind of lock: re-entry, and what composites need of their members."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, Protocol, Self

from aiolocks import clock
from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Owner
from aiolocks.clock import now
from aiolocks.errors import DeadlockError, LockTimeoutError
from aiolocks.holds.group_hold import give_back
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.options import Options, Term
from aiolocks.records import Holder, Info
from aiolocks.session import Session


class PendingAcquire(Protocol):
    """A request for a lock that is on its way, so that a composite can make several at once."""

    @property
    def future(self) -> asyncio.Future[Any]: ...

    def take(self) -> HoldState | None:
        """Once `future` is done: raise its error, or give the hold unless that has already gone bad."""

    def abandon(self) -> None: ...


class PendingInTask:
    """A request that needs more than one claim's attempt, such as a re-entry."""

    def __init__(self, obtaining: Coroutine[Any, Any, HoldState]) -> None:
        self.future = asyncio.Task(
            obtaining, name="aiolocks member"
        )  # never eager, and with the caller's marks

    def take(self) -> HoldState | None:
        return None if self.future.cancelled() else self.future.result()

    def abandon(self) -> None:
        if not self.future.cancel() and not self.future.cancelled() and self.future.exception() is None:
            give_back([self.future.result()])


class Lockable(Holdable):
    """Something that one owner holds at most once, to a depth."""

    __slots__ = ()

    is_shared = False

    async def info(self) -> Info:
        raise NotImplementedError

    async def first_holders(self) -> tuple[Holder, ...]:
        """Enough of its holders to include the exclusive one, if there is one."""
        return (await self.info()).holders

    async def is_locked(self) -> bool:
        raise NotImplementedError

    async def force_release(self, caller: Owner | None) -> bool:
        raise NotImplementedError

    def place(self) -> tuple[str, ...]:
        """Is equal for locks that are one resource, even through two clients, and puts all in one order."""
        raise NotImplementedError

    def with_options(self, options: Options) -> Self:
        """The same lock, with other keywords."""
        raise NotImplementedError

    def listing(self, session: Session) -> dict[Key, HoldState]:
        return session.table.shared if self.is_shared else session.table.exclusive

    def hold_of(self, owner: Owner) -> HoldState | None:
        session = self.sessions.existing()
        return None if session is None else self.listing(session).get((self.subject, owner))

    def begin_acquiring(self, owner: Owner, wait: float | None, lease: Term) -> PendingAcquire:
        return PendingInTask(self.obtain(owner, wait, lease, 0, False))

    async def _again(
        self, session: Session, key: Key, wait: float | None, lease: Term, at_least: float
    ) -> HoldState | float | None:
        """Give the owner's own hold, re-entered; or, once it has none in the way, the wait that is left."""
        deadline = None if wait is None else now() + wait
        while True:
            hold, twin = self.listing(session).get(key), session.table.asking.get(key)
            if hold is not None and not hold.is_whole():
                hold = None
            if hold is not None and self.options.reentrant:
                await hold.reenter(None if lease is UNSET else lease, at_least)
                return hold
            if hold is not None and not hold.lost:
                if wait is None:
                    message = f"{self.name!r} is not reentrant, and would wait for ever on its own holder"
                    raise DeadlockError(message, self.name)
                if not wait:
                    break
                await _for_at_most(wait, hold.changed())
            elif twin is None:
                return wait
            elif wait == 0 and twin.has_queued:
                break
            elif twin.future.done():  # a composite has yet to take it
                await clock.sleep(0.001)
            else:  # the same owner is asking in another task, and both will share what it gets
                await _for_at_most(0.001 if wait == 0 else wait, asyncio.wait([twin.future]))
            wait = deadline and max(deadline - now(), 0)
        whom = "its caller, and is not reentrant" if hold else "another, and its caller is already waiting"
        raise LockTimeoutError(f"{self.name!r} is held by {whom}", self.name, (await self.info()).holders[:5])


async def _for_at_most(seconds: float | None, waiting: Coroutine[Any, Any, object]) -> None:
    with contextlib.suppress(TimeoutError):
        async with clock.timeout(seconds):
            await waiting
