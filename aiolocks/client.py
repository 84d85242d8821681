"""The way in: a client, and the primitives that it makes."""

import dataclasses
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from datetime import timedelta
from functools import partial
from types import TracebackType
from typing import Any, Literal, NoReturn, Self, TypedDict, Unpack, overload

from aiolocks.arguments import Duration
from aiolocks.awaitables import awaited
from aiolocks.claims.attempt import Owner
from aiolocks.config import Config, load_file, parse_target
from aiolocks.holds.hold import Hold
from aiolocks.primitives import guard, queries
from aiolocks.primitives.adoption import Adoption
from aiolocks.primitives.atomic_long import AtomicLong
from aiolocks.primitives.counting_semaphore import CountingSemaphore
from aiolocks.primitives.foreign_lock import ForeignLock, redisson_format
from aiolocks.primitives.latch import Latch
from aiolocks.primitives.leased_permits import LeasedPermits
from aiolocks.primitives.lock import Lock, ReadWriteLock
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.options import HoldOptions, LockOptions, OnLost, read_options
from aiolocks.primitives.recipes import lead as leading
from aiolocks.primitives.recipes import with_lock as naming
from aiolocks.primitives.semaphore import Semaphore
from aiolocks.primitives.workers import partitions as partitioning
from aiolocks.primitives.workers.barrier import Barrier
from aiolocks.primitives.workers.once import Codec, Once, Turn
from aiolocks.primitives.workers.pool import AnyItem, Pool
from aiolocks.primitives.workers.rate_limiter import RateLimiter
from aiolocks.protocol.foreign import Format
from aiolocks.records import Event, Info
from aiolocks.sessions import Sessions
from aiolocks.tasks import calling_task


class ClientOptions(TypedDict, total=False):
    """The keywords of a client, with their defaults. Durations are seconds or a timedelta.

    - namespace="aiolocks": the prefix of every key and channel.
    - watchdog_lease=30: how long a dead holder blocks others. Holds are renewed every third of this.
    - outage_timeout=10: how long a call waits for a silent or absent server before UnavailableError.
    - replicas=None: how many replicas must confirm a grant. None is every one that could be promoted.
    - replica_timeout=0.5: how long one WAIT for them lasts.
    - restart_grace=3: how long nothing is granted after a restart, failover or loss of data.
    - allow_eviction=False: whether to accept a server that may evict locks when it is full.
    - on_event=None: a quick, plain function that is called with each `Event`.
    """

    namespace: str  # the prefix of every key and channel; "aiolocks"
    watchdog_lease: Duration  # how long a dead holder blocks others, and a live one may stall; 30
    outage_timeout: Duration  # how long a call bears with a silent or absent server; 10
    replicas: int | None  # how many must confirm a grant; None is every one that could be promoted
    replica_timeout: Duration  # how long one WAIT for them lasts; 0.5
    restart_grace: Duration  # how long a server that has just started is asked for no grant; 3
    allow_eviction: bool  # accept a server that may evict locks; False
    on_event: Callable[[Event], object] | None  # called in the event loop, so it must be quick


class Client:
    """Makes locks and the other primitives on one Redis deployment. Make one for each process.

    `target` is a URL ("redis://host", "rediss://...", "redis+sentinel://host/service", or "memory://" for
    tests), a list of the URLs of a primary and its replicas, or a `redis.asyncio` client whose address and
    credentials are borrowed. `ClientOptions` describes the keywords. A bad target raises ConfigError.

    Making it does no I/O: it connects on first use. `async with` connects at once, and closes it at the end.
    Any call that needs Redis may raise UnavailableError, ClosedError or ConfigError.

    >>> async with aiolocks.Client("memory://", namespace="shop") as shop:
    ...     async with shop.lock("order:42") as hold:
    ...         hold.name
    'order:42'
    """

    def __init__(self, target: object, **options: Unpack[ClientOptions]) -> None:
        settings: dict[str, Any] = dict(options)
        if unknown := settings.keys() - ClientOptions.__optional_keys__:
            raise TypeError(f"Client() got an unexpected keyword argument {min(unknown)!r}")
        on_event = settings.pop("on_event", None)
        if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise TypeError("on_event must be a plain function of one Event")
        self._sessions = Sessions(dataclasses.replace(parse_target(target), **settings), on_event)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Unpack[ClientOptions]) -> Self:
        """Make a client from a Redisson file: JSON if `path` ends in .json, and otherwise YAML.

        The keywords are those of `Client`, and override the file. A bad file raises ConfigError.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "redisson.yaml")
        ...     _ = path.write_text("singleServerConfig: {address: 'redis://cache.example:6379'}")
        ...     print(aiolocks.Client.from_config(path).config.endpoints[0])
        cache.example:6379
        """
        return cls(load_file(path), **options)

    @property
    def config(self) -> Config:
        """Its servers and settings, read-only, as in `client.config.namespace`."""
        return self._sessions.config

    def __repr__(self) -> str:
        return f"<aiolocks.Client {', '.join(map(str, self.config.endpoints))} {self.config.namespace!r}>"

    async def __aenter__(self) -> Self:
        """Connect now, and fail fast. This also opens a closed client again."""
        await self._sessions.open()
        return self

    @awaited
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Coroutine[Any, Any, None]:
        """Close it in this event loop. Other loops that use it go on."""
        return self._close(everywhere=False)

    @awaited
    def aclose(self) -> Coroutine[Any, Any, None]:
        """Close it: refuse new calls, wake waiters with ClosedError, stop open blocks, release everything.

        Nothing is released under running code: a block is stopped as a loss stops it, and its hold is
        released once it has ended. One still running after 3 s is left to lapse. Closing ends within seconds
        whether Redis is up or not. `async with client` opens it again.

        >>> hold = await client.lock("order:42").acquire()
        >>> await client.aclose()
        >>> await client.lock("order:42").acquire()
        Traceback (most recent call last):
        aiolocks.errors.ClosedError: ...
        """
        return self._close(everywhere=True)

    def _close(self, everywhere: bool) -> Coroutine[Any, Any, None]:
        closer = calling_task()
        return self._sessions.close(lambda owner: owner is closer, everywhere)

    async def ping(self) -> None:
        """A health check: return if every primary answers and takes writes.

        Otherwise it raises UnavailableError or ConfigError, within a second.

        >>> await client.ping()
        """
        await self._sessions.ping()

    def lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock that one task at a time holds, among all the processes that use this `name`.

        This call does no I/O and takes nothing. `async with` waits for the lock, gives a `Hold`, and releases
        it at the end of the block. The task that holds it may take it again; its child tasks may not.

        >>> async with client.lock("order:42", wait=5) as hold:
        ...     hold.token > 0  # the fencing token, for a store that can refuse older ones
        True

        `name` is any text of up to 4,096 bytes. Durations are seconds or a timedelta.

        - wait=None: how long to wait while it is busy. None is for ever, and 0 is one try.
        - lease=None: how long the hold lasts. None is until released: it is renewed in the background, and
          lapses within `watchdog_lease` (30 s) if the process dies. A number is a fixed term, never renewed.
        - on_lost="cancel": if the hold is lost, the block is cancelled. With "finish" it runs on.
        - reentrant=True: with False, the caller's own hold counts as busy.
        - owner=None: a task to act for, so that a child task can share its parent's hold.
        - at_least=None: it stays taken this long, even if released. `async with` then needs a `wait`.
        - max_hold=None: the hold is stopped as a loss stops it, in time to have ended by this age.
        - label="": any text, which others see as `Holder.label`.

        `async with` raises LockTimeoutError if it is busy for the whole `wait`, LockLostError if the hold is
        lost before the block ends, DeadlockError if the wait could never end, and UnavailableError if Redis
        is out of reach. Bad arguments raise ValueError or TypeError.

        >>> async with client.lock("report", lease=0.1):
        ...     await asyncio.sleep(5)  # cancelled as the lease runs out
        Traceback (most recent call last):
        aiolocks.errors.LockLostError: ...

        It may pass between this client's tasks ahead of other waiters, which is fast and starves no one.
        For strict order of arrival, use `fair_lock`.
        """
        return Lock(NamedLock(self._sessions, "lock", name, read_options(options)))

    def fair_lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock that is served strictly first come, first served. It excludes `lock(name)` too.

        The keywords and errors are those of `lock`.

        >>> async with client.fair_lock("printer", wait=5):
        ...     await client.lock("printer").locked()
        True
        """
        return Lock(NamedLock(self._sessions, "fair_lock", name, read_options(options)))

    def read_write_lock(self, name: str, **options: Unpack[LockOptions]) -> ReadWriteLock:
        """Two locks: `.read`, which many may hold at once, and `.write`, which excludes everyone else.

        `.write` is the same resource as `lock(name)`. The keywords and errors are those of `lock`.

        >>> catalog = client.read_write_lock("catalog", wait=5)
        >>> async with catalog.read as hold:
        ...     hold.name
        'catalog'
        """
        checked = read_options(options)
        read, write = (NamedLock(self._sessions, side, name, checked) for side in ("read_lock", "write_lock"))
        return ReadWriteLock(Lock(read), Lock(write))

    def redisson_lock(self, name: str, *, fenced: bool = False, **options: Unpack[LockOptions]) -> Lock:
        """A lock that is shared with Java: it excludes Redisson's plain, fair, fenced, read and write locks.

        It takes the keywords of `lock`, and is renewed, re-entered and lost as that is. Its key is `name`
        itself, with no namespace. Waiters are served in no order, and `scan` does not list it. With `fenced`,
        tokens come from the counter of Java's `getFencedLock`, so that both languages' tokens rise together.

        Taking it raises ValueError if the key holds something that is no lock, or if the name has a brace
        that a cluster cannot place; and ConfigError if the Redis user lacks a right that it needs.

        >>> async with client.redisson_lock("order:42", fenced=True) as hold:
        ...     hold.token
        1
        """
        checked, format = read_options(options), redisson_format(fenced)
        return Lock(ForeignLock(self._sessions, "redisson_lock", name, checked, format))

    def redisson_read_write_lock(
        self, name: str, *, fenced: bool = False, **options: Unpack[LockOptions]
    ) -> ReadWriteLock:
        """Java's `getReadWriteLock(name)`, with `.read` and `.write`: the same resource as `redisson_lock`.

        The arguments and errors are those of `redisson_lock`. As in Java, readers can starve a writer. A Java
        reader's watchdog shortens other readers' leases to its own, so this client's `watchdog_lease` must
        not exceed Java's `lockWatchdogTimeout`. Both are 30 s by default.

        >>> catalog = client.redisson_read_write_lock("catalog")
        >>> async with catalog.read:
        ...     await catalog.write.locked()
        False
        """
        checked, format = read_options(options), redisson_format(fenced)
        sides = "redisson_read_lock", "redisson_write_lock"
        read, write = (ForeignLock(self._sessions, side, name, checked, format) for side in sides)
        return ReadWriteLock(Lock(read), Lock(write))

    def redis_py_lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock that excludes redis-py's `Lock`, and any other lock that is a `SET NX` of the key `name`.

        The keywords, limits and errors are those of `redisson_lock`. redis-py announces no release, so a
        waiter behind it asks every 0.1 s. To move a running system to `lock`, first deploy this:

        >>> async with aiolocks.MultiLock(client.redis_py_lock("nightly"), client.lock("nightly")):
        ...     pass
        """
        return Lock(
            ForeignLock(self._sessions, "redis_py_lock", name, read_options(options), Format.REDIS_PY)
        )

    def semaphore(self, name: str, permits: int, **options: Unpack[HoldOptions]) -> Semaphore:
        """Lets in up to `permits` holders at once. The permits of a holder that crashes come back.

        Each request brings this limit, so nothing is set up. The keywords and errors are those of `lock`,
        without `reentrant` and `at_least`.

        >>> crawler = client.semaphore("crawler", permits=8, wait=5)
        >>> async with crawler:
        ...     await crawler.available()
        7
        """
        return Semaphore(LeasedPermits(self._sessions, name, permits, read_options(options, HoldOptions)))

    def counting_semaphore(self, name: str, permits: int | None = None) -> CountingSemaphore:
        """A stock of permits with no owner: anyone may take or add them, and a crash gives none back.

        `permits` is the starting count, used only if Redis has none. To limit concurrency, use `semaphore`.

        >>> seats = client.counting_semaphore("seats", permits=100)
        >>> await seats.acquire(3)
        >>> await seats.available()
        97
        """
        return CountingSemaphore(self._sessions, name, permits)

    def latch(self, name: str, *, keep: Duration = timedelta(weeks=1)) -> Latch:
        """A count-down latch, for waiting until a number of jobs are done.

        It is forgotten once nobody has touched or waited on it for `keep`, in seconds or a timedelta.

        >>> await client.latch("import-17", keep=3600).try_set_count(2)
        True
        """
        return Latch(self._sessions, name, keep)

    def atomic_long(self, name: str) -> AtomicLong:
        """A signed 64-bit counter that all processes share. It starts at 0.

        >>> await client.atomic_long("orders").add(5)
        5
        """
        return AtomicLong(self._sessions, name)

    def rate_limiter(
        self, name: str, rate: int, per: Duration = 1, *, wait: Duration | None = None
    ) -> RateLimiter:
        """At most `rate` permits in any `per` seconds. Each request brings its rate: nothing is set up.

        `wait` is for `async with`, and for calls that omit it; None is for ever.

        >>> async with client.rate_limiter("api:stripe", 100, per=1):
        ...     pass  # call the API
        """
        return RateLimiter(self._sessions, name, rate, per, wait)

    def pool(self, name: str, items: Iterable[str], **options: Unpack[HoldOptions]) -> Pool:
        """A semaphore whose permits have names: up to 2,048 different strings. It takes the same keywords.

        >>> async with client.pool("accounts", ["ann", "bo", "cy"]) as hold:
        ...     print(hold.item)
        ann
        """
        return Pool(AnyItem(self._sessions, name, items, read_options(options, HoldOptions)))

    def once(
        self,
        name: str,
        *,
        keep: Duration = timedelta(days=1),
        codec: Codec | None = None,
        **options: Unpack[HoldOptions],
    ) -> Once:
        """Work that one caller does, and whose result every caller gets for `keep` afterwards.

        The result is stored as JSON, or by `codec`, an object with `dumps` and `loads`. The other keywords
        are a semaphore's, for the lock that the work is done under. `wait` limits the wait for others.

        >>> async def pay_back(order):
        ...     return {"refunded": order}
        >>> await client.once("refund:42", keep=86400, wait=30).run(pay_back, 42)
        {'refunded': 42}
        """
        return Once(Turn(self._sessions, name, keep, codec, read_options(options, HoldOptions)))

    def barrier(self, name: str, parties: int) -> Barrier:
        """A meeting point that opens each time `parties` callers, up to 2,048, are waiting at it.

        >>> await client.barrier("phase", 1).wait(60)
        0
        """
        return Barrier(self._sessions, name, parties)

    async def partitions(
        self, name: str, count: int, consume: Callable[[int], Awaitable[object]]
    ) -> NoReturn:
        """Run `consume(n)` for this worker's even share of the partitions 0 to `count` - 1, until cancelled.

        Each runs in a task of its own, under the lock f"{name}/{n}". It is cancelled when its partition moves
        or its lock is lost, and is called again if it returns. An error in one cancels the others, and is
        raised in an ExceptionGroup. Raises ValueError if other workers are running with another `count`.

        >>> async def consume(partition):
        ...     await asyncio.Event().wait()  # read that partition's orders
        >>> worker = asyncio.create_task(client.partitions("orders", 16, consume))
        >>> _ = worker.cancel()
        """
        await partitioning.work(partitioning.Membership(self._sessions, name, count), consume)

    @awaited
    def adopt(
        self,
        ticket: str,
        *,
        lease: Duration | None = None,
        owner: Owner | None = None,
        on_lost: OnLost = "cancel",
        label: str = "",
        max_hold: Duration | None = None,
    ) -> Coroutine[Any, Any, Hold]:
        """Take over a hold with the `ticket` that `Hold.detach` gave, in any process, and give its `Hold`.

        The hold gets a new token. The keywords are those of `lock`, and are not inherited from the earlier
        holder. A ticket works once: a spent or lapsed one raises LockLostError.

        >>> hold = await client.lock("export").acquire()
        >>> ticket = await hold.detach(60)
        >>> async with await client.adopt(ticket) as adopted:
        ...     adopted.name
        'export'
        """
        options = read_options(
            {"lease": lease, "owner": owner, "on_lost": on_lost, "label": label, "max_hold": max_hold}
        )
        return guard.acquire(Adoption(self._sessions, ticket, options), guard.mark_caller(owner), 0, lease)

    @overload
    def with_lock[**P, T](
        self, name: naming.Name, *, on_busy: Literal["raise"] = "raise", **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]: ...

    @overload
    def with_lock[**P, T](
        self, name: naming.Name, *, on_busy: naming.OnBusy, **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T | None]]]: ...

    def with_lock[**P, T](
        self, name: naming.Name, *, on_busy: naming.OnBusy = "raise", **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T | None]]]:
        """Decorate an `async def` to run under a lock.

        `name` is a format string over the function's parameters, or a callable that takes its arguments.
        The other keywords are a lock's. If it is busy for the whole `wait`, the call raises
        LockTimeoutError, or with `on_busy="skip"` gives None. The function's own errors are never skipped.

        >>> @client.with_lock("report:{day}", wait=0, on_busy="skip")
        ... async def report(day):
        ...     await asyncio.sleep(0.1)
        ...     return "sent"
        >>> await asyncio.gather(report("monday"), report("monday"))
        ['sent', None]
        """
        if inspect.iscoroutinefunction(name):
            raise TypeError(
                "with_lock needs a name, as in @client.with_lock('job'), or a `def` that gives one"
            )
        skips = naming.skips(on_busy, read_options(options).block_wait())
        return lambda function: naming.guard(function, name, partial(self.lock, **options), skips)

    async def lead[**P, T](
        self, lock: str | Lock, run: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `run(...)` on one host at a time, and end as it ends.

        After a loss it is cancelled, and after a loss or an outage this campaigns to run it again.

        `lock` is the name of a fair lock, or any lock. With a label, the leader can publish its address to
        those who `watch` the lock. If the lock has a `wait` and that runs out, LockTimeoutError is raised.

        >>> async def schedule():
        ...     return (await client.lock("scheduler").info()).holders[0].label
        >>> await client.lead(client.fair_lock("scheduler", label="http://web-3:8000"), schedule)
        'http://web-3:8000'
        """
        if not callable(run):
            raise TypeError("lead needs a function that it can call for each term, not what calling one gave")
        if not isinstance(lock, str | Lock):
            raise TypeError(f"lead needs a name or a lock of an aiolocks.Client, not {lock!r}")
        candidate = leading.candidate(self.fair_lock(lock) if isinstance(lock, str) else lock)
        return await leading.lead(candidate, partial(run, *args, **kwargs))

    def scan(self, pattern: str = "*") -> AsyncIterator[Info]:
        """Give the `Info` of everything held, waited for or stored in this namespace, in no order.

        `pattern` is a glob that the names must match.

        >>> async with client.lock("order:42"), client.lock("report"):
        ...     [info.name async for info in client.scan("order:*")]
        ['order:42']
        """
        return queries.scan(self._sessions, pattern)


def sessions_of(client: Client) -> Sessions:
    """The inside of a client, for the package's other ways in."""
    return client._sessions
