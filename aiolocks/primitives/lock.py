"""The interface of all five kinds of lock."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Coroutine, Hashable
from typing import Any, Protocol, TypedDict

from aiolocks.arguments import UNSET, Duration
from aiolocks.clock import now
from aiolocks.engine.engine import Engine
from aiolocks.engine.group_hold import give_back
from aiolocks.engine.hold import Hold
from aiolocks.engine.home import Home
from aiolocks.engine.ledger import Key
from aiolocks.engine.terms import Owner
from aiolocks.errors import DeadlockError, LockTimeoutError, NotOwnerError
from aiolocks.primitives.answers import Answer, answer
from aiolocks.primitives.holdable import (
    Holdable,
    Lease,
    OnLost,
    Term,
    Wait,
    running_task,
    unless_busy,
)
from aiolocks.records import Info
from aiolocks.tasks import spawn


class LockOptions(TypedDict, total=False):
    """The keywords of every kind of lock."""

    wait: Duration | None  # for `async with`, and calls that omit it; None, the default, is for ever
    lease: Duration | None  # a fixed term; None, the default, is until released
    reentrant: bool  # False makes the caller's own hold count as busy
    owner: Owner | None  # the task to act for, instead of the caller
    on_lost: OnLost  # "finish" lets a block run on after a loss
    at_least: Duration | None  # it stays taken this long, whatever becomes of its holder


class Bid(Protocol):
    """A request for a lock that is on its way, so that a composite can make several at once."""

    @property
    def future(self) -> asyncio.Future[Any]: ...

    def take(self) -> Hold | None:
        """Once `future` is done: raise its error, or give the hold unless that has already gone bad."""

    def abandon(self) -> None: ...


class TaskBid:
    def __init__(self, obtaining: Coroutine[Any, Any, Hold]) -> None:
        self.future = spawn(obtaining, "bid")

    def take(self) -> Hold | None:
        return None if self.future.cancelled() else self.future.result()

    def abandon(self) -> None:
        if not self.future.cancel() and not self.future.cancelled() and self.future.exception() is None:
            give_back([self.future.result()])


class Lock(Holdable):
    """A reentrant lock. It belongs to the task that acquires it, and child tasks inherit nothing."""

    __slots__ = ("_reentrant", "_subject")

    def __init__(
        self,
        home: Home,
        primitive: str,
        name: str,
        subject: Hashable,
        *,
        wait: Wait = UNSET,
        lease: Lease = UNSET,
        reentrant: bool = True,
        owner: Owner | None = None,
        on_lost: OnLost = "cancel",
        at_least: Duration | None = None,
    ) -> None:
        Holdable.__init__(self, home, primitive, name, wait, lease, owner, on_lost, at_least)
        if not isinstance(reentrant, bool):
            raise TypeError(f"reentrant must be True or False, not {reentrant!r}")
        self._subject = subject  # locks with the same subject count re-entry together
        self._reentrant = reentrant

    def acquire(self, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Coroutine[Any, Any, Hold]:
        """Take the lock, or raise LockTimeoutError if it is busy for the whole `wait`."""
        return Answer(self._acquire_for(self._caller(), wait, lease))

    def try_lock(self, wait: Duration | None = 0, lease: Lease = UNSET) -> Coroutine[Any, Any, bool]:
        """Take the lock if it comes free within `wait`. False only ever means busy."""
        return Answer(self._try(self._caller(), wait, lease))

    def release(self) -> Coroutine[Any, Any, None]:
        """Undo one of the caller's acquisitions. Raises LockLostError if the hold had been lost."""
        return self._release(self._caller())

    @property
    def hold(self) -> Hold | None:
        """The caller's hold, a lost one too until it is released. No I/O."""
        owner = self._caller()
        return None if owner is None else self._hold_of(owner)

    def owned(self) -> bool:
        """Whether the caller surely holds it. No I/O."""
        owner = self._caller()
        return owner is not None and self._is_held_by(owner)

    @answer
    async def locked(self) -> bool:
        """Whether anyone holds it."""
        return await self._locked()

    async def info(self) -> Info:
        """Who holds it, and who waits."""
        raise NotImplementedError

    @answer
    async def force_release(self) -> bool:
        """Evict the holders, and say whether there were any. The next one may be in before they hear."""
        return await self._force_release()

    async def _locked(self) -> bool:
        raise NotImplementedError

    async def _force_release(self) -> bool:
        raise NotImplementedError

    def _table(self, engine: Engine) -> dict[Key, Hold]:
        return engine.ledger.exclusive

    def _hold_of(self, owner: Owner) -> Hold | None:
        engine = self._home.existing()
        return None if engine is None else self._table(engine).get((self._subject, owner))

    def _is_held_by(self, owner: Owner) -> bool:
        hold = self._hold_of(owner)
        return hold is not None and not hold.lost

    async def _try(self, owner: Owner | None, wait: Wait, lease: Lease) -> bool:
        return await unless_busy(self._acquire_for(owner, wait, lease)) is not False

    async def _release(self, owner: Owner | None) -> None:
        hold = self._hold_of(owner or running_task())
        if hold is None:
            raise NotOwnerError(f"{self.name!r} is not held by this task, so it cannot release it", self.name)
        await hold.release()

    async def _again(
        self, engine: Engine, key: Key, wait: float | None, lease: Term, at_least: float
    ) -> Hold | float | None:
        """Give the owner's own hold, re-entered; or, once it has none in the way, the wait left."""
        deadline = None if wait is None else now() + wait
        while True:
            hold, twin = self._table(engine).get(key), engine.ledger.asking.get(key)
            if hold is not None and not hold._is_whole():
                hold = None
            if hold is not None and self._reentrant:
                await hold._reenter(None if lease is UNSET else lease, at_least)
                return hold
            if hold is not None and not hold.lost:
                if wait is None:
                    raise DeadlockError(
                        f"{self.name!r} is not reentrant, and would wait for ever on its own holder",
                        self.name,
                    )
                if not wait:
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await hold._changed()
            elif twin is None:
                return wait
            elif wait == 0 and twin.has_queued:
                break
            elif twin.future.done():  # a composite has yet to take it
                await asyncio.sleep(0.001)
            else:  # the same owner is asking in another task, and both will share what it gets
                await asyncio.wait([twin.future], timeout=0.001 if wait == 0 else wait)
            wait = deadline and max(deadline - now(), 0)
        whom = "its caller, and is not reentrant" if hold else "another, and its caller is already waiting"
        raise LockTimeoutError(f"{self.name!r} is held by {whom}", self.name, (await self.info()).holders[:5])

    def _bid(self, owner: Owner, wait: float | None, lease: Term) -> Bid:
        return TaskBid(self._obtain(owner, wait, lease, 0))
