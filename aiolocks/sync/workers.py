"""The rate limiter, pool, once and barrier, blocking."""

import inspect
from collections.abc import Callable
from types import TracebackType

import aiolocks
from aiolocks.arguments import UNSET, Duration
from aiolocks.errors import LockLostError
from aiolocks.primitives.guard import Guard
from aiolocks.primitives.options import Lease, Wait
from aiolocks.primitives.workers.once import Kept, turn_of
from aiolocks.primitives.workers.pool import AnyItem
from aiolocks.sync.hold import Hold, acquire
from aiolocks.sync.loop import call
from aiolocks.sync.primitives import HoldableProxy, PermitsProxy
from aiolocks.sync.proxy import BlockingProxy, blocking


class RateLimiter(BlockingProxy[aiolocks.RateLimiter]):
    """Grants at most `rate` permits in any `per` seconds, in order of arrival.

    Make one with `client.rate_limiter`. Permits are never given back: they stop counting after `per`.

    >>> with client.rate_limiter("api", 100, per=1):
    ...     pass  # call the API
    """

    def __init__(self, inner: aiolocks.RateLimiter) -> None:
        super().__init__(inner)
        self.rate, self.per = inner.rate, inner.per

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        pass

    acquire = blocking(aiolocks.RateLimiter.acquire)
    try_acquire = blocking(aiolocks.RateLimiter.try_acquire)
    available = blocking(aiolocks.RateLimiter.available)
    pause = blocking(aiolocks.RateLimiter.pause)
    reset = blocking(aiolocks.RateLimiter.reset)
    info = blocking(aiolocks.RateLimiter.info)


class Pool(PermitsProxy[AnyItem]):
    """Gives each holder one free item, as `hold.item`, in order of arrival. Make one with `client.pool`.

    No item has two holders, even while processes disagree about the list. A crash gives the item back.

    >>> with client.pool("accounts", ["ann", "bo"]) as hold:
    ...     print(hold.item)
    ann
    """

    @property
    def items(self) -> tuple[str, ...]:
        """The items that it was made with."""
        return self._holdable.items

    def acquire(self, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Hold:
        """Take the first free item. Raises LockTimeoutError if none comes free within `wait`.

        >>> hold = client.pool("accounts", ["ann", "bo"]).acquire(wait=5)
        >>> hold.release()
        """
        hold: Hold = acquire(self._holdable, wait, lease)
        return hold

    def try_acquire(self, *, wait: Duration | None = 0, lease: Lease = UNSET) -> Hold | None:
        """Like `acquire`, but gives None if every item is taken.

        >>> if hold := client.pool("accounts", ["ann", "bo"]).try_acquire():
        ...     hold.release()
        """
        hold: Hold | None = acquire(self._holdable, wait, lease, raises=False)
        return hold

    available = blocking(aiolocks.Pool.available)
    info = blocking(aiolocks.Pool.info)


class Once(BlockingProxy[aiolocks.Once]):
    """Runs a function for one caller, and gives its result to all. Make one with `client.once`.

    If the function raises, or its process dies before the result is kept, the next caller runs it again.

    >>> client.once("refund:42", keep=86400).run(lambda order: {"refunded": order}, 42)
    {'refunded': 42}
    """

    def run[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Give the kept result; or wait for whoever is making it; or make it, in this thread.

        Every caller gets the result as the codec decodes it, so with JSON a tuple comes back as a list.
        Raises what the function raises, LockTimeoutError after `wait`, and LockLostError if the lock was lost
        before the result was kept. A result that cannot be encoded raises TypeError, and one over 1 MiB
        ValueError. After any error nothing is kept.

        >>> client.once("page:/", keep=60).run(lambda: (1, 2))
        [1, 2]
        """
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError(
                "run needs a plain `def` and its arguments. For an `async def`, use aiolocks.Client"
            )
        turn, kept = turn_of(self._inner), list[T]()
        try:
            with HoldableProxy(Guard(turn)) as hold:
                packed, result = turn.encode(function(*args, **kwargs))
                call(lambda: turn.keep(hold.id, packed))
                kept.append(result)
        except Kept as earlier:
            kept.append(turn.decode(earlier.encoded))
        except LockLostError:
            if not kept:  # a loss after that changes nothing
                raise
        return kept[0]

    forget = blocking(aiolocks.Once.forget)
    info = blocking(aiolocks.Once.info)


class Barrier(BlockingProxy[aiolocks.Barrier]):
    """Lets its waiters go once there are `parties` of them, and can be used again at once.

    Make one with `client.barrier`. A party that times out, is interrupted or dies first is not counted.

    >>> client.barrier("alone", 1).wait(60)
    0
    """

    def __init__(self, inner: aiolocks.Barrier) -> None:
        super().__init__(inner)
        self.parties = inner.parties

    wait = blocking(aiolocks.Barrier.wait)
    abort = blocking(aiolocks.Barrier.abort)
    info = blocking(aiolocks.Barrier.info)
