"""The primitives, blocking. Each does what its namesake in `aiolocks` does, with threads for tasks."""

import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Literal, TypedDict, Unpack

import aiolocks
from aiolocks.arguments import UNSET, Duration
from aiolocks.claims.attempt import Owner
from aiolocks.errors import NotOwnerError
from aiolocks.holds.state import HoldState
from aiolocks.primitives.guard import holdable_of
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.leased_permits import LeasedPermits
from aiolocks.primitives.lockable import Lockable
from aiolocks.primitives.options import Lease, Wait
from aiolocks.primitives.watching import Watch
from aiolocks.records import Holder
from aiolocks.sync import owners
from aiolocks.sync.guard import Guard
from aiolocks.sync.hold import Hold, acquire
from aiolocks.sync.loop import call
from aiolocks.sync.owners import Caller
from aiolocks.sync.proxy import BlockingProxy, blocking, inner_of
from aiolocks.tasks import spawn


class HoldOptions(TypedDict, total=False):
    """The keywords of a semaphore, and of every kind of lock."""

    wait: Duration | None  # for `with`, and calls that omit it; None, the default, is for ever
    lease: Duration | None  # a fixed term; None, the default, is until released
    owner: threading.Thread | None  # the thread to act for, instead of the caller
    on_lost: Literal["cancel", "finish"]  # has no effect: a thread's block always runs on after a loss
    label: str  # up to 1 KiB of any text, which others see as `Holder.label`
    max_hold: Duration | None  # it is stopped as a loss stops it, so that it has ended by this age


class LockOptions(HoldOptions, total=False):
    """The keywords of every kind of lock."""

    reentrant: bool  # False makes the caller's own hold count as busy
    at_least: Duration | None  # it stays taken this long, whatever becomes of its holder


def translated(options: HoldOptions) -> Any:
    """The same keywords, for the asynchronous API."""
    owner = options.get("owner")
    return options if owner is None else {**options, "owner": owners.named(owner)}


class HoldableProxy[H: Holdable](BlockingProxy[Any], Guard[Hold]):
    """The blocking front of a `Holdable`: what locks, semaphores and pools share."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self._holdable: H = holdable_of(inner)
        self._handle_type, self._entries = Hold, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._inner)

    def _obtainer(self) -> Callable[[], Coroutine[Any, Any, HoldState]]:
        holdable, options = self._holdable, self._holdable.options
        caller = Caller(holdable, acquires=True)

        async def obtain() -> HoldState:
            wait = options.block_wait()
            return caller.acquired(await holdable.acquire(caller.acquirer(wait), wait, options.lease))

        return obtain

    def _release(self, find: Callable[[Owner], HoldState | None]) -> None:
        caller = Caller(self._holdable)

        def release() -> Coroutine[Any, Any, None]:
            if (state := find(caller.owner())) is None:
                raise NotOwnerError(
                    f"{self.name!r} was not acquired by this thread, in this context or job. Where work "
                    "moves between threads or jobs, use `with`, or keep the Hold and call hold.release()",
                    self.name,
                )
            return state.release()

        call(release)


def _restore(kind: type[HoldableProxy[Any]], inner: object) -> object:
    proxy = object.__new__(kind)
    HoldableProxy.__init__(proxy, inner)
    return proxy


class Lock(HoldableProxy[Lockable]):
    """The interface of every kind of lock. Make one with `client.lock`, which describes the keywords.

    A hold belongs to the thread and the context that acquire it, which may acquire it again. So a request
    never enters another's hold, even if a pool runs both on one thread. Threads may share the object.
    Prefer `with`, which releases even where a framework moves work between threads.

    >>> lock = client.lock("order:42")
    >>> with lock, lock as hold:
    ...     hold.count
    2
    """

    def acquire(self, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Hold:
        """Take the lock, and give its `Hold`. Each acquisition needs one `release`.

        `wait` is how many seconds to wait while it is busy, and None is for ever. `lease` is a fixed term for
        the hold, and None is until released. Both default to the lock's own. Raises LockTimeoutError if it is
        busy for the whole `wait`, and DeadlockError if the wait could never end.

        Outside a block, a loss interrupts nothing: `hold.check()` and `release` raise LockLostError.

        >>> hold = client.lock("order:42").acquire(wait=5, lease=60)
        >>> try:
        ...     hold.check()
        ... finally:
        ...     hold.release()
        """
        hold: Hold = acquire(self._holdable, wait, lease)
        return hold

    def try_acquire(self, *, wait: Duration | None = 0, lease: Lease = UNSET) -> Hold | None:
        """Like `acquire`, but gives None if it is busy, and does not wait unless given a `wait`.

        >>> if hold := client.lock("order:42").try_acquire():
        ...     with hold:
        ...         print("working")
        working
        """
        hold: Hold | None = acquire(self._holdable, wait, lease, raises=False)
        return hold

    def try_lock(self, wait: Duration | None = 0, lease: Lease = UNSET) -> bool:
        """Take the lock if it comes free within `wait` seconds, and say whether it did.

        `lease` is as for `acquire`. False only ever means busy: an outage raises UnavailableError.

        >>> lock = client.lock("order:42")
        >>> lock.try_lock(wait=1, lease=10)
        True
        >>> lock.release()
        """
        return acquire(self._holdable, wait, lease, raises=False) is not None

    def release(self) -> None:
        """Undo one of the calling thread's acquisitions. The last one frees the lock.

        Raises NotOwnerError if the caller does not hold it, and LockLostError if the hold had been lost.
        To release from another thread, use `Hold.release`.

        >>> lock = client.lock("order:42")
        >>> hold = lock.acquire()
        >>> lock.release()
        >>> lock.locked()
        False
        """
        self._release(self._holdable.hold_of)

    @property
    def hold(self) -> Hold | None:
        """The caller's `Hold`, or None. A lost hold is still given, until it is released. No I/O."""
        caller = Caller(self._holdable)

        def find() -> Hold | None:
            state = self._holdable.hold_of(caller.owner())
            return None if state is None else state.handle(Hold)

        return call(find)

    def owned(self) -> bool:
        """Whether the caller holds it, and has not lost it. No I/O.

        >>> lock = client.lock("order:42")
        >>> with lock:
        ...     lock.owned()
        True
        """
        return (hold := self.hold) is not None and not hold.lost

    def force_release(self) -> bool:
        """Evict the holders, in any process, wait until they have stopped, and say whether there were any.

        Each holder sees a loss. One that does not answer is given `watchdog_lease`, and at least 30 s.
        Each side of a read-write lock evicts only its own holders.

        >>> hold = client.lock("stuck").acquire()
        >>> client.lock("stuck").force_release()
        True
        >>> hold.lost
        True
        """
        caller = Caller(self._holdable)
        return call(lambda: self._holdable.force_release(caller.owner()))

    def watch(self) -> Iterator[Holder | None]:
        """Give the exclusive holder, or None if there is none: first the present one, then each change.

        A change comes within a second, and brief ones may be skipped. Readers count as None. It never ends
        by itself, but raises UnavailableError if Redis is away for `outage_timeout` or the client is closed.

        >>> print(next(client.lock("scheduler").watch()))
        None
        """
        watch = Watch(self._holdable)
        while True:
            yield call(watch.next_holder)

    locked = blocking(aiolocks.Lock.locked)
    info = blocking(aiolocks.Lock.info)


def _members(locks: tuple[Lock, ...]) -> list[aiolocks.Lock]:
    for lock in locks:
        if not isinstance(lock, Lock):
            raise TypeError(f"The members must be locks of an aiolocks.sync.Client, not {lock!r}")
    return [inner_of(lock) for lock in locks]


class MultiLock(Lock):
    """Holds all of these locks or none, in any order without deadlock. Losing one loses all.

    The locks may be of different clients, and the keywords and errors are those of `Client.lock`.
    Duplicates collapse. `hold.tokens[name]` replaces `hold.token`. A member can be released by itself.

    >>> with aiolocks.sync.MultiLock(client.lock("account:7"), client.lock("account:3"), wait=5) as hold:
    ...     sorted(hold.tokens)
    ['account:3', 'account:7']
    """

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        super().__init__(aiolocks.MultiLock(*_members(locks), **translated(options)))


class RedLock(Lock):
    """Holds a majority of these locks, so it outlives the loss of a minority of their servers.

    Each is a plain, fair, read or write lock on an independent server: two on one server raise ValueError.
    The keywords and other errors are those of `Client.lock`.

    >>> servers = [aiolocks.sync.Client("memory://") for _ in range(3)]
    >>> with aiolocks.sync.RedLock(*(server.lock("ledger") for server in servers), wait=5) as hold:
    ...     hold.token > 0
    True
    >>> for server in servers:
    ...     server.close()
    """

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        super().__init__(aiolocks.RedLock(*_members(locks), **translated(options)))


class ReadWriteLock(BlockingProxy[aiolocks.ReadWriteLock]):
    """Many readers or one writer, served in order of arrival. Make one with `client.read_write_lock`.

    `read` and `write` are each a `Lock`, whose `locked`, `owned` and `force_release` concern that side alone.
    The writer may take `read` and then give up `write`. A reader that asks for `write` gets DeadlockError.

    >>> catalog = client.read_write_lock("catalog")
    >>> hold = catalog.write.acquire()
    >>> with catalog.read:
    ...     hold.release()  # other readers may now come in
    ...     catalog.read.owned(), catalog.write.owned()
    (True, False)
    """

    def __init__(self, inner: aiolocks.ReadWriteLock) -> None:
        super().__init__(inner)
        self.read, self.write = Lock(inner.read), Lock(inner.write)


class PermitsProxy[P: LeasedPermits](HoldableProxy[P]):
    """What semaphores and pools share."""

    def release(self, hold_id: str | None = None) -> None:
        """Release the hold whose `Hold.id` is `hold_id`, from any process; with no id, the caller's latest.

        A holder that is still at work sees a loss, and this waits for it to stop, as `force_release` does.
        Raises NotOwnerError if there is no such hold.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> hold = crawler.acquire(lease=60)
        >>> crawler.release(hold.id)
        >>> crawler.available()
        8
        """
        if hold_id is None:
            self._release(self._holdable.latest_of)
        else:
            caller = Caller(self._holdable)
            call(lambda: self._holdable.release_by_id(hold_id, caller.owner()))


class Semaphore(PermitsProxy[LeasedPermits]):
    """At most `permits` at once, served in order of arrival. Make one with `client.semaphore`.

    Permits are leased as a lock is, so a crash gives them back. `with` takes one, and gives a `Hold`.
    It is not reentrant: each acquisition takes more permits.

    >>> crawler = client.semaphore("crawler", permits=8)
    >>> with crawler, crawler:
    ...     crawler.available()
    6
    """

    @property
    def permits(self) -> int:
        """The limit that it was made with."""
        return self._holdable.limit

    def using(self, permits: int) -> Semaphore:
        """The same semaphore, for blocks that take this many `permits` at once. No I/O.

        >>> crawler = client.semaphore("crawler", permits=8)
        >>> with crawler.using(3):
        ...     crawler.available()
        5
        """
        return Semaphore(self._inner.using(permits))

    def acquire(self, permits: int | None = None, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Hold:
        """Take `permits`, 1 by default, all at once, and give their `Hold`.

        `wait` and `lease` are as for `Lock.acquire`. Raises LockTimeoutError if there is no room for the
        whole `wait`, and ValueError if `permits` exceeds the limit.

        >>> hold = client.semaphore("crawler", permits=8).acquire(3, wait=5)
        >>> hold.release()
        """
        hold: Hold = acquire(self._holdable.sized(permits), wait, lease)
        return hold

    def try_acquire(
        self, permits: int | None = None, *, wait: Duration | None = 0, lease: Lease = UNSET
    ) -> Hold | None:
        """Like `acquire`, but gives None if there is no room, and does not wait unless given a `wait`.

        >>> crawler = client.semaphore("crawler", permits=2)
        >>> with crawler:
        ...     print(crawler.try_acquire(2))
        None
        """
        hold: Hold | None = acquire(self._holdable.sized(permits), wait, lease, raises=False)
        return hold

    extend = blocking(aiolocks.Semaphore.extend)
    available = blocking(aiolocks.Semaphore.available)
    set_permits = blocking(aiolocks.Semaphore.set_permits)
    info = blocking(aiolocks.Semaphore.info)


class CountingSemaphore(BlockingProxy[aiolocks.CountingSemaphore]):
    """A count that anyone may take from and add to, served in order of arrival.

    Make one with `client.counting_semaphore`. Nothing is leased, so what a crashed process had taken stays
    taken. After an UnavailableError, a change may or may not have been made.

    >>> jobs = client.counting_semaphore("jobs", permits=0)
    >>> jobs.release(2)  # a producer
    >>> jobs.acquire()  # a consumer
    >>> jobs.available()
    1
    """

    def acquire(self, permits: int = 1, *, wait: Duration | None = None) -> None:
        """Take `permits`, all at once, waiting up to `wait` seconds for them. None is for ever.

        Raises LockTimeoutError if they do not come, and LockLostError if Redis loses the count meanwhile.
        If it is interrupted, none stay taken.

        >>> client.counting_semaphore("seats", permits=100).acquire(3, wait=10)
        """
        call(lambda: self._inner.acquire(permits, wait=wait), lambda _: self._give_back(permits))

    def try_acquire(self, permits: int = 1, *, wait: Duration | None = 0) -> bool:
        """Take `permits` if they come free within `wait` seconds, and say whether they did.

        >>> seats = client.counting_semaphore("seats", permits=3)
        >>> seats.try_acquire(2), seats.try_acquire(2)
        (True, False)
        """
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


class Latch(BlockingProxy[aiolocks.Latch]):
    """Opens for every waiter when its count reaches 0. Make one with `client.latch`.

    One process sets the count, each job counts down, and any process may wait. It is forgotten after `keep`
    without use.

    >>> latch = client.latch("import-17")
    >>> latch.try_set_count(1)
    True
    >>> latch.count_down()
    0
    >>> latch.wait(60)
    """

    try_set_count = blocking(aiolocks.Latch.try_set_count)
    count_down = blocking(aiolocks.Latch.count_down)
    wait = blocking(aiolocks.Latch.wait)
    try_wait = blocking(aiolocks.Latch.try_wait)
    abort = blocking(aiolocks.Latch.abort)
    count = blocking(aiolocks.Latch.count)
    exists = blocking(aiolocks.Latch.exists)
    delete = blocking(aiolocks.Latch.delete)
    info = blocking(aiolocks.Latch.info)


class AtomicLong(BlockingProxy[aiolocks.AtomicLong]):
    """A shared counter, exact in 64 bits, and 0 until it is set. Make one with `client.atomic_long`.

    A change takes effect once, even if the client has to send it again. After an UnavailableError, it may or
    may not have been made. A number outside the signed 64-bit range raises ValueError.

    >>> orders = client.atomic_long("orders")
    >>> orders.add(), orders.add()
    (1, 2)
    """

    get = blocking(aiolocks.AtomicLong.get)
    set = blocking(aiolocks.AtomicLong.set)
    add = blocking(aiolocks.AtomicLong.add)
    compare_and_set = blocking(aiolocks.AtomicLong.compare_and_set)
    delete = blocking(aiolocks.AtomicLong.delete)
