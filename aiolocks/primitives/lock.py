"""The public interface of every kind of lock."""

from collections.abc import AsyncIterator, Coroutine
from typing import Any

from aiolocks.arguments import UNSET, Duration
from aiolocks.awaitables import Answer, answer, awaited
from aiolocks.claims.attempt import Owner
from aiolocks.errors import NotOwnerError
from aiolocks.holds.hold import Hold
from aiolocks.primitives import guard
from aiolocks.primitives.guard import Guard, caller, mark_caller
from aiolocks.primitives.lockable import Lockable
from aiolocks.primitives.options import Lease, Wait
from aiolocks.primitives.waits import unless_busy
from aiolocks.primitives.watching import Watch
from aiolocks.records import Holder, Info
from aiolocks.tasks import running_task


class Lock(Guard[Lockable]):
    """The interface of every kind of lock. Make one with `client.lock`, which describes the keywords.

    A hold belongs to the task that acquires it, which may acquire it again. Child tasks inherit nothing.
    The object itself is only a description, so tasks may share it. Prefer `async with` to `acquire`.

    >>> lock = client.lock("order:42")
    >>> async with lock, lock as hold:
    ...     hold.count
    2
    """

    __slots__ = ()

    @awaited
    def acquire(self, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Coroutine[Any, Any, Hold]:
        """Take the lock, and give its `Hold`. Each acquisition needs one `release`.

        `wait` is how many seconds to wait while it is busy, and None is for ever. `lease` is a fixed term for
        the hold, and None is until released. Both default to the lock's own. Raises LockTimeoutError if it is
        busy for the whole `wait`, and DeadlockError if the wait could never end.

        Outside a block, a loss interrupts nothing: `hold.check()` and `release` raise LockLostError.

        >>> hold = await client.lock("order:42").acquire(wait=5, lease=60)
        >>> try:
        ...     hold.check()
        ... finally:
        ...     await hold.release()
        """
        return Answer(guard.acquire(self._holdable, mark_caller(self._holdable.options.owner), wait, lease))

    @awaited
    def try_acquire(
        self, *, wait: Duration | None = 0, lease: Lease = UNSET
    ) -> Coroutine[Any, Any, Hold | None]:
        """Like `acquire`, but gives None if it is busy, and does not wait unless given a `wait`.

        >>> if hold := await client.lock("order:42").try_acquire():
        ...     async with hold:
        ...         print("working")
        working
        """
        return Answer(
            guard.try_acquire(self._holdable, mark_caller(self._holdable.options.owner), wait, lease)
        )

    @awaited
    def try_lock(self, wait: Duration | None = 0, lease: Lease = UNSET) -> Coroutine[Any, Any, bool]:
        """Take the lock if it comes free within `wait` seconds, and say whether it did.

        `lease` is as for `acquire`. False only ever means busy: an outage raises UnavailableError.

        >>> lock = client.lock("order:42")
        >>> await lock.try_lock(wait=1, lease=10)
        True
        >>> await lock.release()
        """
        return Answer(self._try_lock(mark_caller(self._holdable.options.owner), wait, lease))

    @awaited
    def release(self) -> Coroutine[Any, Any, None]:
        """Undo one of the calling task's acquisitions. The last one frees the lock.

        Raises NotOwnerError if the caller does not hold it, and LockLostError if the hold had been lost.
        To release from another task, use `Hold.release`.

        >>> lock = client.lock("order:42")
        >>> hold = await lock.acquire()
        >>> await lock.release()
        >>> await lock.locked()
        False
        """
        return self._release(caller(self._holdable))

    @property
    def hold(self) -> Hold | None:
        """The caller's `Hold`, or None. A lost hold is still given, until it is released. No I/O."""
        state = None if (owner := caller(self._holdable)) is None else self._holdable.hold_of(owner)
        return None if state is None else state.handle(Hold)

    def owned(self) -> bool:
        """Whether the caller holds it, and has not lost it. No I/O.

        >>> lock = client.lock("order:42")
        >>> async with lock:
        ...     lock.owned()
        True
        """
        return (hold := self.hold) is not None and not hold.lost

    @answer
    async def locked(self) -> bool:
        """Whether anyone, in any process, holds it. Each side of a read-write lock answers for itself.

        The answer may be out of date at once. To take the lock if it is free, use `try_lock`.

        >>> catalog = client.read_write_lock("catalog")
        >>> async with catalog.read:
        ...     await catalog.read.locked(), await catalog.write.locked()
        (True, False)
        """
        return await self._holdable.is_locked()

    async def info(self) -> Info:
        """Ask Redis who holds it and who waits, and give an `Info`.

        >>> async with client.lock("order:42", label="refund"):
        ...     info = await client.lock("order:42").info()
        >>> info.holders[0].label, info.waiter_count
        ('refund', 0)
        """
        return await self._holdable.info()

    async def watch(self) -> AsyncIterator[Holder | None]:
        """Give the exclusive holder, or None if there is none: first the present one, then each change.

        A change comes within a second, and brief ones may be skipped. Readers count as None. It never ends
        by itself, but raises UnavailableError if Redis is away for `outage_timeout` or the client is closed.

        >>> async with client.lock("scheduler", label="http://web-3:8000"):
        ...     async for leader in client.lock("scheduler").watch():
        ...         print(leader.label if leader else "nobody")
        ...         break
        http://web-3:8000
        """
        watch = Watch(self._holdable)
        while True:
            yield await watch.next_holder()

    @awaited
    def force_release(self) -> Coroutine[Any, Any, bool]:
        """Evict the holders, in any process, wait until they have stopped, and say whether there were any.

        Each holder sees a loss. One that does not answer is given `watchdog_lease`, and at least 30 s.
        Each side of a read-write lock evicts only its own holders.

        >>> hold = await client.lock("stuck").acquire()
        >>> await client.lock("stuck").force_release()
        True
        >>> hold.lost
        True
        """
        return Answer(self._holdable.force_release(caller(self._holdable)))

    async def _try_lock(self, owner: Owner | None, wait: Wait, lease: Lease) -> bool:
        acquiring = self._holdable.try_as_given(owner or running_task(), wait, lease)
        return await unless_busy(acquiring) is not False

    async def _release(self, owner: Owner | None) -> None:
        if (state := self._holdable.hold_of(owner or running_task())) is None:
            raise NotOwnerError(f"{self.name!r} is not held by this task, so it cannot release it", self.name)
        await state.release()


class ReadWriteLock:
    """Many readers or one writer, served in order of arrival. Make one with `client.read_write_lock`.

    `read` and `write` are each a `Lock`, whose `locked`, `owned` and `force_release` concern that side alone.
    The writer may take `read` and then give up `write`. A reader that asks for `write` gets DeadlockError.

    >>> catalog = client.read_write_lock("catalog")
    >>> hold = await catalog.write.acquire()
    >>> async with catalog.read:
    ...     await hold.release()  # other readers may now come in
    ...     catalog.read.owned(), catalog.write.owned()
    (True, False)
    """

    __slots__ = ("name", "read", "write")

    def __init__(self, read: Lock, write: Lock) -> None:
        self.name, self.read, self.write = read.name, read, write

    def __repr__(self) -> str:
        return f"<aiolocks read_write_lock {self.name!r}>"
