"""A semaphore whose permits are leased."""

from collections.abc import Coroutine
from typing import Any, Self

from aiolocks import arguments
from aiolocks.arguments import UNSET, Duration
from aiolocks.awaitables import Answer, awaited
from aiolocks.holds.hold import Hold
from aiolocks.primitives import guard
from aiolocks.primitives.guard import Guard, caller, mark_caller
from aiolocks.primitives.leased_permits import LeasedPermits
from aiolocks.primitives.options import Lease, Wait
from aiolocks.protocol import inspection
from aiolocks.protocol import permits as protocol
from aiolocks.records import Info


class Semaphore(Guard[LeasedPermits]):
    """At most `permits` at once, served in order of arrival. Make one with `client.semaphore`.

    Permits are leased as a lock is, so a crash gives them back. `async with` takes one, and gives a `Hold`.
    It is not reentrant: each acquisition takes more permits.

    >>> crawler = client.semaphore("crawler", permits=8)
    >>> async with crawler, crawler:
    ...     await crawler.available()
    6
    """

    __slots__ = ()

    @property
    def permits(self) -> int:
        """The limit that it was made with."""
        return self._holdable.limit

    def using(self, permits: int) -> Self:
        """The same semaphore, for blocks that take this many `permits` at once. No I/O.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> async with crawler.using(3):
        ...     await crawler.available()
        5
        """
        return type(self)(self._holdable.sized(arguments.integer(permits, "permits", 1)))

    @awaited
    def acquire(
        self, permits: int | None = None, *, wait: Wait = UNSET, lease: Lease = UNSET
    ) -> Coroutine[Any, Any, Hold]:
        """Take `permits`, 1 by default, all at once, and give their `Hold`.

        `wait` and `lease` are as for `Lock.acquire`. Raises LockTimeoutError if there is no room for the
        whole `wait`, and ValueError if `permits` exceeds the limit.

        >>> hold = await client.semaphore("crawler", permits=8).acquire(3, wait=5)
        >>> await hold.release()
        """
        sized = self._holdable.sized(permits)
        return Answer(guard.acquire(sized, mark_caller(sized.options.owner), wait, lease))

    @awaited
    def try_acquire(
        self, permits: int | None = None, *, wait: Duration | None = 0, lease: Lease = UNSET
    ) -> Coroutine[Any, Any, Hold | None]:
        """Like `acquire`, but gives None if there is no room, and does not wait unless given a `wait`.

        >>> crawler = client.semaphore("crawler", permits=2)
        >>> async with crawler:
        ...     print(await crawler.try_acquire(2))
        None
        """
        sized = self._holdable.sized(permits)
        return Answer(guard.try_acquire(sized, mark_caller(sized.options.owner), wait, lease))

    @awaited
    def release(self, hold_id: str | None = None) -> Coroutine[Any, Any, None]:
        """Release the hold whose `Hold.id` is `hold_id`, from any process; with no id, the caller's latest.

        A holder that is still at work sees a loss, and this waits for it to stop, as `force_release` does.
        Raises NotOwnerError if there is no such hold.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> hold = await crawler.acquire(lease=60)
        >>> await crawler.release(hold.id)
        >>> await crawler.available()
        8
        """
        return self._holdable.release(hold_id, caller(self._holdable))

    async def extend(self, hold_id: str, lease: Duration) -> None:
        """Keep the hold whose `Hold.id` is `hold_id` for at least `lease` seconds from now, from any process.

        Raises NotOwnerError if there is no such hold.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> hold = await crawler.acquire(lease=10)
        >>> await crawler.extend(hold.id, 60)
        >>> (await crawler.info()).holders[0].remaining > 10
        True
        """
        await self._holdable.extend_by_id(hold_id, arguments.term(lease))

    async def available(self) -> int:
        """How many permits are free, in all processes together.

        >>> await client.semaphore("crawler", permits=8).available()
        8
        """
        session = self._holdable.sessions.current(self.name)
        used, limit = await session.calls.run(inspection.usage(self._holdable.field))
        return max((self.permits if limit is None else limit) - used, 0)

    async def set_permits(self, permits: int | None) -> None:
        """Override the limit for everyone, until it is set to None. Lowering it evicts nobody.

        Raises ValueError if `permits` is below 1.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> await crawler.set_permits(2)
        >>> await crawler.available()
        2
        """
        if permits is None:
            change = protocol.unset(self._holdable.field)
        else:
            change = protocol.set_limit(self._holdable.field, arguments.integer(permits, "permits", 1))
        await self._holdable.sessions.current(self.name).calls.run(change)

    async def info(self) -> Info:
        """Ask Redis who holds permits and who waits, and give an `Info`. Its `value` is the limit.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> async with crawler.using(3):
        ...     info = await crawler.info()
        >>> info.holders[0].permits, info.value
        (3, 8)
        """
        return await self._holdable.sessions.current(self.name).calls.run(
            inspection.info(self._holdable.field)
        )
