"""The way in for threads."""

import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from types import TracebackType
from typing import Literal, NoReturn, Self, Unpack, overload

import aiolocks
from aiolocks.arguments import Duration
from aiolocks.client import ClientOptions
from aiolocks.client import sessions_of as async_sessions_of
from aiolocks.config import Config, load_file
from aiolocks.config.targets import parse_blocking_client
from aiolocks.errors import LockLostError, LockTimeoutError, UnavailableError
from aiolocks.primitives.adoption import Adoption
from aiolocks.primitives.options import OnLost, read_options
from aiolocks.primitives.recipes import lead as leading
from aiolocks.primitives.recipes import with_lock as naming
from aiolocks.primitives.workers.once import Codec
from aiolocks.primitives.workers.partitions import Membership
from aiolocks.records import Info
from aiolocks.sessions import Sessions
from aiolocks.sync import owners
from aiolocks.sync import partitions as partitioning
from aiolocks.sync.hold import Hold, acquire
from aiolocks.sync.loop import call
from aiolocks.sync.primitives import (
    AtomicLong,
    CountingSemaphore,
    HoldOptions,
    Latch,
    Lock,
    LockOptions,
    ReadWriteLock,
    Semaphore,
    translated,
)
from aiolocks.sync.proxy import inner_of
from aiolocks.sync.workers import Barrier, Once, Pool, RateLimiter


class Client:
    """`aiolocks.Client`, blocking, with the same arguments. Make one for each process: threads may share it.

    `target` is a URL, such as "redis://host" or "memory://", or a list of URLs. It may also be a blocking
    `redis.Redis` or `redis.RedisCluster`, whose address and credentials are borrowed, or an
    `aiolocks.Client`, whose settings and `on_event` are. The two clients then contend for the same locks,
    and each is closed by itself. The keywords, which `ClientOptions` describes, override what is borrowed.

    Making it does no I/O and starts no thread. `on_event` is called in the background thread, where it
    must be quick and cannot call this API; grants and timeouts come in a copy of the caller's context.
    `with` connects at once, and closes it at the end. A bad target raises ConfigError, and any call that
    needs Redis may raise UnavailableError, ClosedError or ConfigError.

    >>> with aiolocks.sync.Client("memory://", namespace="shop") as shop, shop.lock("order:42") as hold:
    ...     hold.name
    'order:42'
    """

    def __init__(self, target: object, **options: Unpack[ClientOptions]) -> None:
        if isinstance(target, aiolocks.Client):
            options.setdefault("on_event", async_sessions_of(target).on_event)
            target = target.config
        self._inner = aiolocks.Client(parse_blocking_client(target) or target, **options)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Unpack[ClientOptions]) -> Self:
        """Make a client from a Redisson file: JSON if `path` ends in .json, and otherwise YAML.

        The keywords are those of `Client`, and override the file. A bad file raises ConfigError.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "redisson.yaml")
        ...     _ = path.write_text("singleServerConfig: {address: 'redis://cache.example:6379'}")
        ...     print(aiolocks.sync.Client.from_config(path).config.endpoints[0])
        cache.example:6379
        """
        return cls(load_file(path), **options)

    @property
    def config(self) -> Config:
        """Its servers and settings, read-only, as in `client.config.namespace`."""
        return self._inner.config

    def __repr__(self) -> str:
        return repr(self._inner).replace("aiolocks.", "aiolocks.sync.", 1)

    def __enter__(self) -> Self:
        """Connect now, and fail fast. This also opens a closed client again."""
        call(self._inner.__aenter__)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        """Close it: refuse new calls, wake waiters with ClosedError, mark holds lost, release everything.

        Nothing is released under running code: another thread's block keeps its hold until it ends, and one
        still running after 3 s is left to lapse. Closing ends within seconds whether Redis is up or not.
        `with client` opens it again. Call this before a process ends with `os._exit`.

        >>> client.close()
        >>> client.lock("order:42").acquire()
        Traceback (most recent call last):
        aiolocks.errors.ClosedError: ...
        """
        is_closer = functools.partial(owners.is_in_thread, owners.calling_thread())
        call(lambda: sessions_of(self).close(is_closer, everywhere=False))

    def ping(self) -> None:
        """A health check: return if every primary answers and takes writes.

        Otherwise it raises UnavailableError or ConfigError, within a second.

        >>> client.ping()
        """
        call(self._inner.ping)

    def lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock that one thread at a time holds, among all the processes that use this `name`.

        This call does no I/O and takes nothing. `with` waits for the lock, gives a `Hold`, and releases it at
        the end of the block. The hold belongs to the thread and its context, which may take it again.

        >>> with client.lock("order:42", wait=5) as hold:
        ...     hold.check()  # a thread cannot be cancelled, so check before each step that needs the lock

        `name` is any text of up to 4,096 bytes. Durations are seconds or a timedelta.

        - wait=None: how long to wait while it is busy. None is for ever, and 0 is one try.
        - lease=None: how long the hold lasts. None is until released: it is renewed in the background, and
          lapses within `watchdog_lease` (30 s) if the process dies. A number is a fixed term, never renewed.
        - reentrant=True: with False, the caller's own hold counts as busy.
        - owner=None: a thread to act for, so that a worker can share that thread's hold.
        - at_least=None: it stays taken this long, even if released. `with` then needs a `wait`.
        - max_hold=None: the hold is lost by this age.
        - label="": any text, which others see as `Holder.label`.
        - on_lost: has no effect, since a block always runs on after a loss.

        `with` raises LockTimeoutError if it is busy for the whole `wait`, DeadlockError if the wait could
        never end, UnavailableError if Redis is out of reach, and LockLostError at the end of a block whose
        hold was lost. Bad arguments raise ValueError or TypeError.

        It may pass between this client's threads ahead of other waiters, which is fast and starves no one.
        For strict order of arrival, use `fair_lock`.
        """
        return Lock(self._inner.lock(name, **translated(options)))

    def fair_lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock that is served strictly first come, first served. It excludes `lock(name)` too.

        The keywords and errors are those of `lock`.

        >>> with client.fair_lock("printer", wait=5):
        ...     client.lock("printer").locked()
        True
        """
        return Lock(self._inner.fair_lock(name, **translated(options)))

    def read_write_lock(self, name: str, **options: Unpack[LockOptions]) -> ReadWriteLock:
        """Two locks: `.read`, which many may hold at once, and `.write`, which excludes everyone else.

        `.write` is the same resource as `lock(name)`. The keywords and errors are those of `lock`.

        >>> catalog = client.read_write_lock("catalog", wait=5)
        >>> with catalog.read as hold:
        ...     hold.name
        'catalog'
        """
        return ReadWriteLock(self._inner.read_write_lock(name, **translated(options)))

    def redisson_lock(self, name: str, *, fenced: bool = False, **options: Unpack[LockOptions]) -> Lock:
        """A lock that is shared with Java: it excludes Redisson's plain, fair, fenced, read and write locks.

        It takes the keywords of `lock`, and is renewed, re-entered and lost as that is. Its key is `name`
        itself, with no namespace. Waiters are served in no order, and `scan` does not list it. With `fenced`,
        tokens come from the counter of Java's `getFencedLock`, so that both languages' tokens rise together.

        Taking it raises ValueError if the key holds something that is no lock, or if the name has a brace
        that a cluster cannot place; and ConfigError if the Redis user lacks a right that it needs.

        >>> with client.redisson_lock("order:42", fenced=True) as hold:
        ...     hold.token
        1
        """
        return Lock(self._inner.redisson_lock(name, fenced=fenced, **translated(options)))

    def redisson_read_write_lock(
        self, name: str, *, fenced: bool = False, **options: Unpack[LockOptions]
    ) -> ReadWriteLock:
        """Java's `getReadWriteLock(name)`, with `.read` and `.write`: the same resource as `redisson_lock`.

        The arguments and errors are those of `redisson_lock`. As in Java, readers can starve a writer. A Java
        reader's watchdog shortens other readers' leases to its own, so this client's `watchdog_lease` must
        not exceed Java's `lockWatchdogTimeout`. Both are 30 s by default.

        >>> catalog = client.redisson_read_write_lock("catalog")
        >>> with catalog.read:
        ...     catalog.write.locked()
        False
        """
        return ReadWriteLock(self._inner.redisson_read_write_lock(name, fenced=fenced, **translated(options)))

    def redis_py_lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock that excludes redis-py's `Lock`, and any other lock that is a `SET NX` of the key `name`.

        The keywords, limits and errors are those of `redisson_lock`. redis-py announces no release, so a
        waiter behind it asks every 0.1 s. To move a running system to `lock`, first deploy this:

        >>> with aiolocks.sync.MultiLock(client.redis_py_lock("nightly"), client.lock("nightly")):
        ...     pass
        """
        return Lock(self._inner.redis_py_lock(name, **translated(options)))

    def semaphore(self, name: str, permits: int, **options: Unpack[HoldOptions]) -> Semaphore:
        """Lets in up to `permits` holders at once. The permits of a holder that crashes come back.

        Each request brings this limit, so nothing is set up. The keywords and errors are those of `lock`,
        without `reentrant` and `at_least`.

        >>> crawler = client.semaphore("crawler", permits=8, wait=5)
        >>> with crawler:
        ...     crawler.available()
        7
        """
        return Semaphore(self._inner.semaphore(name, permits, **translated(options)))

    def counting_semaphore(self, name: str, permits: int | None = None) -> CountingSemaphore:
        """A stock of permits with no owner: anyone may take or add them, and a crash gives none back.

        `permits` is the starting count, used only if Redis has none. To limit concurrency, use `semaphore`.

        >>> seats = client.counting_semaphore("seats", permits=100)
        >>> seats.acquire(3)
        >>> seats.available()
        97
        """
        return CountingSemaphore(self._inner.counting_semaphore(name, permits))

    def latch(self, name: str, *, keep: Duration = timedelta(weeks=1)) -> Latch:
        """A count-down latch, for waiting until a number of jobs are done.

        It is forgotten once nobody has touched or waited on it for `keep`, in seconds or a timedelta.

        >>> client.latch("import-17", keep=3600).try_set_count(2)
        True
        """
        return Latch(self._inner.latch(name, keep=keep))

    def atomic_long(self, name: str) -> AtomicLong:
        """A signed 64-bit counter that all processes share. It starts at 0.

        >>> client.atomic_long("orders").add(5)
        5
        """
        return AtomicLong(self._inner.atomic_long(name))

    def rate_limiter(
        self, name: str, rate: int, per: Duration = 1, *, wait: Duration | None = None
    ) -> RateLimiter:
        """At most `rate` permits in any `per` seconds. Each request brings its rate: nothing is set up.

        `wait` is for `with`, and for calls that omit it; None is for ever.

        >>> with client.rate_limiter("api:stripe", 100, per=1):
        ...     pass  # call the API
        """
        return RateLimiter(self._inner.rate_limiter(name, rate, per, wait=wait))

    def pool(self, name: str, items: Iterable[str], **options: Unpack[HoldOptions]) -> Pool:
        """A semaphore whose permits have names: up to 2,048 different strings. It takes the same keywords.

        >>> with client.pool("accounts", ["ann", "bo", "cy"]) as hold:
        ...     print(hold.item)
        ann
        """
        return Pool(self._inner.pool(name, items, **translated(options)))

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

        >>> def pay_back(order):
        ...     return {"refunded": order}
        >>> client.once("refund:42", keep=86400, wait=30).run(pay_back, 42)
        {'refunded': 42}
        """
        return Once(self._inner.once(name, keep=keep, codec=codec, **translated(options)))

    def barrier(self, name: str, parties: int) -> Barrier:
        """A meeting point that opens each time `parties` callers, up to 2,048, are waiting at it.

        >>> client.barrier("phase", 1).wait(60)
        0
        """
        return Barrier(self._inner.barrier(name, parties))

    def partitions(self, name: str, count: int, consume: Callable[[int], object]) -> NoReturn:
        """Run `consume(n)` for this worker's even share of partitions 0 to `count` - 1, until interrupted.

        Each runs in a thread of its own, under the lock f"{name}/{n}", and is called again when it returns. A
        thread cannot be cancelled: `consume` should do one batch and return, or call `check()` on that lock's
        `hold` as it goes. An error in one stops the others, and is raised in an ExceptionGroup. Raises
        ValueError if other workers are running with another `count`.

        >>> def consume(partition):
        ...     raise EOFError  # read a batch of that partition's orders
        >>> try:
        ...     client.partitions("orders", 2, consume)
        ... except* EOFError:
        ...     print("done")
        done
        """
        _refuse_async(consume, "partitions")
        partitioning.work(Membership(sessions_of(self), name, count), consume)

    def adopt(
        self,
        ticket: str,
        *,
        lease: Duration | None = None,
        owner: threading.Thread | None = None,
        on_lost: OnLost = "cancel",
        label: str = "",
        max_hold: Duration | None = None,
    ) -> Hold:
        """Take over a hold with the `ticket` that `Hold.detach` gave, in any process, and give its `Hold`.

        The hold gets a new token. The keywords are those of `lock`, and are not inherited from the earlier
        holder. A ticket works once: a spent or lapsed one raises LockLostError.

        >>> hold = client.lock("export").acquire()
        >>> ticket = hold.detach(60)
        >>> with client.adopt(ticket) as adopted:
        ...     adopted.name
        'export'
        """
        options = read_options(
            translated(
                {"lease": lease, "owner": owner, "on_lost": on_lost, "label": label, "max_hold": max_hold}
            )
        )
        hold: Hold = acquire(Adoption(sessions_of(self), ticket, options), 0)
        return hold

    @overload
    def with_lock[**P, T](
        self, name: naming.Name, *, on_busy: Literal["raise"] = "raise", **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, T]], Callable[P, T]]: ...

    @overload
    def with_lock[**P, T](
        self, name: naming.Name, *, on_busy: naming.OnBusy, **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, T]], Callable[P, T | None]]: ...

    def with_lock[**P, T](
        self, name: naming.Name, *, on_busy: naming.OnBusy = "raise", **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
        """Decorate a plain `def` to run under a lock.

        `name` is a format string over the function's parameters, or a callable that takes its arguments.
        The other keywords are a lock's. If it is busy for the whole `wait`, the call raises
        LockTimeoutError, or with `on_busy="skip"` gives None. The function's own errors are never skipped.

        >>> @client.with_lock("report:{day}", wait=0, on_busy="skip")
        ... def report(day):
        ...     return "sent"
        >>> report("monday")
        'sent'
        """
        self._inner.with_lock(name, on_busy=on_busy, **translated(options))  # checks the keywords now

        def decorate(function: Callable[P, T]) -> Callable[P, T | None]:
            name_for = naming.namer(name, function)
            _refuse_async(function, "with_lock")

            @functools.wraps(function)
            def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
                lock, hold = self.lock(name_for(*args, **kwargs), **options), None
                try:
                    with lock as hold:
                        return function(*args, **kwargs)
                except LockTimeoutError:
                    if hold is not None or on_busy != "skip":
                        raise
                return None

            return guarded

        return decorate

    def lead[**P, T](self, lock: str | Lock, run: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `run(...)` in this thread, on one host at a time, and end as it ends.

        Nothing can stop it after a loss: it must call `check()` on the lock's `hold` as it goes.
        When that raises, and after an outage, this campaigns to call it again.

        `lock` is the name of a fair lock, or any lock. With a label, the leader can publish its address to
        those who `watch` the lock. If the lock has a `wait` and that runs out, LockTimeoutError is raised.

        >>> scheduler = client.fair_lock("scheduler", label="http://web-3:8000")
        >>> client.lead(scheduler, scheduler.owned)
        True
        """
        _refuse_async(run, "lead")
        if not isinstance(lock, str | Lock):
            raise TypeError(f"lead needs a name or a lock of an aiolocks.sync.Client, not {lock!r}")
        lock = Lock(leading.candidate(inner_of(self.fair_lock(lock) if isinstance(lock, str) else lock)))
        while True:
            hold, results = None, []
            try:
                with lock as hold:
                    results.append(run(*args, **kwargs))
            except (LockLostError, UnavailableError) as error:
                if leading.campaigns_again(
                    lock.name, error, hold is not None and not hold.lost, bool(results)
                ):
                    time.sleep(leading.CAMPAIGN_PAUSE)
                    continue
            return results[0]

    def scan(self, pattern: str = "*") -> Iterator[Info]:
        """Give the `Info` of everything held, waited for or stored in this namespace, in no order.

        `pattern` is a glob that the names must match.

        >>> with client.lock("order:42"), client.lock("report"):
        ...     [info.name for info in client.scan("order:*")]
        ['order:42']
        """
        infos = self._inner.scan(pattern)

        async def following() -> Info | None:
            return await anext(infos, None)

        return iter(lambda: call(following), None)


def sessions_of(client: Client) -> Sessions:
    """The inside of a client, for the package's other ways in."""
    return async_sessions_of(client._inner)


def _refuse_async(function: object, recipe: str) -> None:
    if not callable(function):
        raise TypeError(f"{recipe} needs a function, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{recipe} needs a plain `def`. For an `async def`, use aiolocks.Client.{recipe}")
