"""A limit on how many permits are granted in any period."""

from types import TracebackType

from aiolocks import arguments
from aiolocks.arguments import UNSET, Duration
from aiolocks.awaitables import answer
from aiolocks.claims.attempt import Attempt
from aiolocks.claims.claim import Claim
from aiolocks.errors import LockTimeoutError
from aiolocks.primitives.options import Wait, read_wait
from aiolocks.primitives.stored import Stored, keep_taken
from aiolocks.primitives.waits import observed, unless_busy
from aiolocks.protocol import inspection, layout, limiters
from aiolocks.protocol.claims import Busy
from aiolocks.records import Info
from aiolocks.sessions import Sessions
from aiolocks.tasks import running_task


class _Asking(Attempt):
    """A wait for permits, whose timeout says when to try again."""

    __slots__ = ()

    def on_busy(self, busy: Busy) -> None:
        message = f"The rate limiter {self.request.name!r} had no room"
        message += f" within {self._wait:g} s" if self._wait else ""
        error = LockTimeoutError(f"{message}; try again in {busy.retry_after:.3f} s")
        error.retry_after = busy.retry_after
        self.on_failed(error)


class RateLimiter(Stored):
    """Grants at most `rate` permits in any `per` seconds, in order of arrival.

    Make one with `client.rate_limiter`. Permits are never given back: they stop counting after `per`.

    >>> limiter = client.rate_limiter("api", 100, per=1)
    >>> async with limiter:
    ...     pass  # call the API
    """

    _kind = layout.LIMITER

    def __init__(self, sessions: Sessions, name: str, rate: int, per: Duration, wait: Wait) -> None:
        super().__init__(sessions, name)
        self.rate = arguments.integer(rate, "rate", 1)
        self.per = arguments.seconds(per, "per")
        if not self.per:
            raise ValueError("per must be more than 0 seconds")
        self._wait = read_wait(wait)
        self._one = limiters.permits(self._field, 1, rate, self.per)

    async def acquire(self, permits: int = 1, *, wait: Wait = UNSET) -> None:
        """Wait until there is room for `permits`, and take them. A timeout or a cancellation takes nothing.

        Raises LockTimeoutError, with `retry_after`, if there is no room within `wait`; and ValueError for
        more permits than the rate.

        >>> await client.rate_limiter("api", 100, per=1).acquire(5, wait=10)
        """
        request = self._one
        if arguments.integer(permits, "permits", 1) > 1:
            if permits > self.rate:
                raise ValueError(f"{permits} permits can never be granted: the rate is {self.rate}")
            request = limiters.permits(self._field, permits, self.rate, self.per)
        seconds, session = read_wait(wait, self._wait), self._sessions.current(self.name)

        async def take() -> Claim:
            return await _Asking(
                session.claimant, request, session.renewed, seconds, running_task()
            ).claimed()

        keep_taken(
            session, await observed(self._sessions.on_event, self.name, request.demand.primitive, take())
        )

    @answer
    async def try_acquire(self, permits: int = 1, *, wait: Duration | None = 0) -> bool:
        """Like `acquire`, but says whether there was room.

        >>> limiter = client.rate_limiter("login:ann", 1, per=60)
        >>> await limiter.try_acquire(), await limiter.try_acquire()
        (True, False)
        """
        return await unless_busy(self.acquire(permits, wait=wait)) is None

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        pass

    async def available(self) -> int:
        """How many permits could be taken without waiting. That is 0 during a pause, or if others wait.

        >>> await client.rate_limiter("uploads", 10, per=60).available()
        10
        """
        return await self._run(limiters.available(self._field, self.rate))

    async def pause(self, seconds: Duration) -> None:
        """Grant nobody anything for at least this long, as after a 429 with Retry-After.

        >>> limiter = client.rate_limiter("search", 100, per=1)
        >>> await limiter.pause(30)
        >>> await limiter.try_acquire()
        False
        """
        await self._run(limiters.pause(self._field, arguments.seconds(seconds, "seconds")))

    async def reset(self) -> None:
        """Forget every permit that has been granted, and end any pause. Waiters keep their places.

        >>> await client.rate_limiter("login:ann", 1, per=60).reset()
        """
        await self._run(limiters.reset(self._field))

    async def info(self) -> Info:
        """Who waits, and as `value` the permits that still count.

        >>> (await client.rate_limiter("uploads", 10, per=60).info()).waiter_count
        0
        """
        return await self._run(inspection.info(self._field))
