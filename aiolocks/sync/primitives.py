"""The primitives, blocking. Each does what its namesake in `aiolocks` does, with threads for tasks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import aiolocks
from aiolocks.arguments import UNSET, Duration
from aiolocks.engine.block import Block
from aiolocks.engine.group_hold import give_back
from aiolocks.engine.terms import Owner
from aiolocks.primitives.holdable import Holdable, Lease, Wait
from aiolocks.sync.face import Face, ThreadOwner, acting_for, blocking
from aiolocks.sync.hold import Guard, Hold, faced, undo_hold
from aiolocks.sync.loop import call
from aiolocks.tasks import spawn

Inner = TypeVar("Inner", bound=Holdable)


class HoldOptions(TypedDict, total=False):
    """The keywords of a semaphore, and of every kind of lock."""

    wait: Duration | None  # for `with`, and calls that omit it; None, the default, is for ever
    lease: Duration | None  # a fixed term; None, the default, is until released
    owner: threading.Thread | None  # the thread to act for, instead of the caller
    on_lost: Literal["cancel", "finish"]  # has no effect: a thread's block always runs on after a loss


class LockOptions(HoldOptions, total=False):
    """The keywords of every kind of lock."""

    reentrant: bool  # False makes the caller's own hold count as busy
    at_least: Duration | None  # it stays taken this long, whatever becomes of its holder


def translated(options: HoldOptions) -> Any:
    """The same keywords, for the asynchronous API."""
    owner = options.get("owner")
    return options if owner is None else {**options, "owner": acting_for(owner)}


class _Holdable(Face[Inner], Guard):
    def __init__(self, inner: Inner) -> None:
        super().__init__(inner)
        self._owner, self._entries = inner._owner, {}

    def _caller(self) -> Owner:
        return self._owner or ThreadOwner(threading.current_thread())

    def _opener(self) -> Callable[[], Coroutine[Any, Any, Block]]:
        inner, owner = self._inner, self._caller()

        async def open_block() -> Block:
            return Block(await inner._acquire(owner, inner._block_wait(), inner._lease), None, None, False)

        return open_block


class Lock(_Holdable[aiolocks.Lock]):
    """A reentrant lock. It belongs to the thread that acquires it, and threads may share the object."""

    def acquire(self, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Hold:
        """Take the lock, or raise LockTimeoutError if it is busy for the whole `wait`."""
        owner = self._caller()
        hold: Hold = call(lambda: faced(self._inner._acquire_for(owner, wait, lease)), undo_hold)
        return hold

    def try_lock(self, wait: Duration | None = 0, lease: Lease = UNSET) -> bool:
        """Take the lock if it comes free within `wait`. False only ever means busy."""
        owner = self._caller()

        def undo(taken: bool) -> None:
            if taken and (hold := self._inner._hold_of(owner)) is not None:
                give_back([hold])

        return call(partial(self._inner._try, owner, wait, lease), undo)

    def release(self) -> None:
        """Undo one of the caller's acquisitions. Raises LockLostError if the hold had been lost."""
        call(partial(self._inner._release, self._caller()))

    @property
    def hold(self) -> Hold | None:
        """The caller's hold, a lost one too until it is released. No I/O."""
        owner = self._caller()
        return call(lambda: None if (hold := self._inner._hold_of(owner)) is None else Hold._of(hold))

    def owned(self) -> bool:
        """Whether the caller surely holds it. No I/O."""
        return call(partial(self._inner._is_held_by, self._caller()))

    locked = blocking(aiolocks.Lock.locked)
    info = blocking(aiolocks.Lock.info)
    force_release = blocking(aiolocks.Lock.force_release)


def _members(locks: tuple[Lock, ...]) -> list[aiolocks.Lock]:
    for lock in locks:
        if not isinstance(lock, Lock):
            raise TypeError(f"The members must be locks of an aiolocks.sync.Client, not {lock!r}")
    return [lock._inner for lock in locks]


class MultiLock(Lock):
    __doc__ = aiolocks.MultiLock.__doc__

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        super().__init__(aiolocks.MultiLock(*_members(locks), **translated(options)))


class RedLock(Lock):
    __doc__ = aiolocks.RedLock.__doc__

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        super().__init__(aiolocks.RedLock(*_members(locks), **translated(options)))


class ReadWriteLock(Face[aiolocks.ReadWriteLock]):
    __doc__ = aiolocks.ReadWriteLock.__doc__

    def __init__(self, inner: aiolocks.ReadWriteLock) -> None:
        super().__init__(inner)
        self.read, self.write = Lock(inner.read), Lock(inner.write)


class Semaphore(_Holdable[aiolocks.Semaphore]):
    __doc__ = aiolocks.Semaphore.__doc__

    @property
    def permits(self) -> int:
        return self._inner.permits

    def using(self, permits: int) -> Semaphore:
        """The same semaphore, for a `with` that takes this many permits."""
        return Semaphore(self._inner.using(permits))

    def acquire(self, permits: int | None = None, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Hold:
        """Take permits, 1 by default. Raises LockTimeoutError, or ValueError if they exceed the limit."""
        pool, owner = self._inner._sized(permits), self._caller()
        hold: Hold = call(lambda: faced(pool._acquire_for(owner, wait, lease)), undo_hold)
        return hold

    def try_acquire(
        self, permits: int | None = None, *, wait: Duration | None = 0, lease: Lease = UNSET
    ) -> Hold | None:
        """Like `acquire`, but gives None if it is busy."""
        pool, owner = self._inner._sized(permits), self._caller()
        hold: Hold | None = call(lambda: faced(pool._try(owner, wait, lease)), undo_hold)
        return hold

    def release(self, hold_id: str | None = None) -> None:
        """Release the hold with this id, from any process; or with no id, the caller's latest."""
        call(partial(self._inner._release, self._caller(), hold_id))

    extend = blocking(aiolocks.Semaphore.extend)
    available = blocking(aiolocks.Semaphore.available)
    set_permits = blocking(aiolocks.Semaphore.set_permits)
    info = blocking(aiolocks.Semaphore.info)


class CountingSemaphore(Face[aiolocks.CountingSemaphore]):
    __doc__ = aiolocks.CountingSemaphore.__doc__

    def acquire(self, permits: int = 1, *, wait: Duration | None = None) -> None:
        """Take permits, or raise LockTimeoutError. If it is interrupted, none stay taken."""
        call(lambda: self._inner.acquire(permits, wait=wait), lambda _: self._give_back(permits))

    def try_acquire(self, permits: int = 1, *, wait: Duration | None = 0) -> bool:
        """Take permits if they come free within `wait`."""
        return call(
            lambda: self._inner.try_acquire(permits, wait=wait),
            lambda taken: self._give_back(permits) if taken else None,
        )

    def _give_back(self, permits: int) -> None:
        spawn(self._inner.release(permits), "giving permits back")

    release = blocking(aiolocks.CountingSemaphore.release)
    available = blocking(aiolocks.CountingSemaphore.available)
    try_set_permits = blocking(aiolocks.CountingSemaphore.try_set_permits)
    add_permits = blocking(aiolocks.CountingSemaphore.add_permits)
    drain = blocking(aiolocks.CountingSemaphore.drain)
    delete = blocking(aiolocks.CountingSemaphore.delete)
    info = blocking(aiolocks.CountingSemaphore.info)


class Latch(Face[aiolocks.Latch]):
    __doc__ = aiolocks.Latch.__doc__

    try_set_count = blocking(aiolocks.Latch.try_set_count)
    count_down = blocking(aiolocks.Latch.count_down)
    wait = blocking(aiolocks.Latch.wait)
    try_wait = blocking(aiolocks.Latch.try_wait)
    abort = blocking(aiolocks.Latch.abort)
    count = blocking(aiolocks.Latch.count)
    exists = blocking(aiolocks.Latch.exists)
    delete = blocking(aiolocks.Latch.delete)
    info = blocking(aiolocks.Latch.info)


class AtomicLong(Face[aiolocks.AtomicLong]):
    __doc__ = aiolocks.AtomicLong.__doc__

    get = blocking(aiolocks.AtomicLong.get)
    set = blocking(aiolocks.AtomicLong.set)
    add = blocking(aiolocks.AtomicLong.add)
    compare_and_set = blocking(aiolocks.AtomicLong.compare_and_set)
    delete = blocking(aiolocks.AtomicLong.delete)
