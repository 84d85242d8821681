"""What MultiLock and RedLock share: they are locks made of other locks."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Hashable, Sequence
from typing import Unpack

from aiolocks.arguments import UNSET
from aiolocks.clock import now
from aiolocks.engine.group_hold import give_back
from aiolocks.engine.hold import Hold
from aiolocks.engine.ledger import Key
from aiolocks.engine.terms import Owner
from aiolocks.errors import LockLostError, LockTimeoutError, UnavailableError
from aiolocks.primitives.holdable import Term
from aiolocks.primitives.lock import Lock, LockOptions
from aiolocks.primitives.named_lock import NamedLock

MAX_MEMBERS = 10_000


def place_of(lock: Lock) -> tuple[str, ...]:
    """Tells locks that are one resource, even through two clients, and puts all in one order."""
    if not isinstance(lock, NamedLock):
        assert isinstance(lock, Composite)
        return tuple(part for member in lock._members for part in place_of(member))
    return lock.name, lock._home.place


def check_members(locks: Sequence[object], kind: type, what: str) -> None:
    if not 1 <= len(locks) <= MAX_MEMBERS:
        raise ValueError(f"{what} needs between 1 and {MAX_MEMBERS} locks, not {len(locks)}")
    for lock in locks:
        if not isinstance(lock, kind):
            raise TypeError(f"{what} is made of locks such as client.lock(name), not of {lock!r}")


class Patience:
    """How long to wait in all, and how long for one member while holding others."""

    def __init__(self, wait: float | None, future: asyncio.Future[None]) -> None:
        self.future = future  # done when the wait is over
        self.has_queued = False
        self.stale_since = 0.0
        self._deadline = None if wait is None else now() + wait
        self._brief = 0.05

    def left(self) -> float | None:
        return self._deadline and max(self._deadline - now(), 0)

    def brief(self) -> float:
        # Unequal waits break a tie between two that each hold what the other needs.
        brief, left = self._brief * random.uniform(0.5, 1), self.left()
        return brief if left is None else min(brief, left)

    def found_busy(self) -> None:
        self.has_queued, self.stale_since = True, 0.0

    def grow(self) -> None:
        """Wait longer next time, or it could never get through steady traffic."""
        self._brief = min(self._brief * 2, 30.0)


class Composite(Lock):
    __slots__ = ("_members",)

    def __init__(self, primitive: str, members: Sequence[Lock], **options: Unpack[LockOptions]) -> None:
        self._members = members
        names = list(dict.fromkeys(member.name for member in members))
        name = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
        subject: Hashable = (
            primitive,
            frozenset((m._home, m._subject, m._primitive == "read_lock") for m in members),
        )
        Lock.__init__(self, members[0]._home, primitive, name, subject, **options)

    async def _obtain(self, owner: Owner, wait: float | None, lease: Term, at_least: float) -> Hold:
        if lease is UNSET:
            lease = self._lease
        engine, key = self._home.engine(self.name), (self._subject, owner)
        again = await self._again(engine, key, wait, lease, at_least)
        if isinstance(again, Hold):
            return again
        patience = engine.ledger.asking[key] = Patience(again, engine.loop.create_future())
        try:
            while True:
                hold = await self._assemble(key, patience, lease)
                if await self._reserve(hold, at_least or self._at_least):
                    return hold
                self._note_stale(patience)
        finally:
            del engine.ledger.asking[key]
            patience.future.cancel()

    async def _reserve(self, hold: Hold, at_least: float) -> bool:
        """Apply `at_least` only now, so that a failed try leaves the caller's own members as they were."""
        try:
            if at_least:
                await hold._settle(hold._reserve(at_least))
                hold.check()
        except BaseException as error:
            give_back([hold])
            if not isinstance(error, LockLostError):
                raise
            return False
        return True

    def _note_stale(self, patience: Patience) -> None:
        """What it had won went bad before its caller got in. It tries again, but not for ever."""
        patience.stale_since = patience.stale_since or now()
        if now() - patience.stale_since > self._home.config.outage_timeout:
            raise UnavailableError(f"The lease of {self.name!r} keeps ending before it is held", self.name)

    async def _assemble(self, key: Key, patience: Patience, lease: Term) -> Hold:
        raise NotImplementedError

    def _busy(self, error: LockTimeoutError) -> LockTimeoutError:
        return LockTimeoutError(
            f"{self.name!r} was busy for the whole wait: {error}", self.name, error.holders
        )
