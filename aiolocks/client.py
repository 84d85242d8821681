"""The way in: a client, and the primitives that it makes."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from datetime import timedelta
from functools import partial
from types import TracebackType
from typing import Any, ParamSpec, Self, TypedDict, TypeVar, Unpack

from aiolocks import arguments
from aiolocks.arguments import UNSET, Duration
from aiolocks.config import Config, load_file, parse_target
from aiolocks.engine import tickets
from aiolocks.engine.hold import Hold
from aiolocks.engine.home import Home
from aiolocks.engine.terms import Owner
from aiolocks.primitives import adoption, queries, recipes
from aiolocks.primitives.atomic_long import AtomicLong
from aiolocks.primitives.counting_semaphore import CountingSemaphore
from aiolocks.primitives.holdable import Lease, OnLost, Wait, caller
from aiolocks.primitives.latch import Latch
from aiolocks.primitives.lock import Lock, LockOptions
from aiolocks.primitives.named_lock import NamedLock, ReadWriteLock
from aiolocks.primitives.semaphore import Semaphore
from aiolocks.records import Event, Info

P = ParamSpec("P")
T = TypeVar("T")


class ClientOptions(TypedDict, total=False):
    """The keywords of a client."""

    namespace: str  # the prefix of every key and channel; "aiolocks"
    watchdog_lease: Duration  # how long a dead holder blocks others, and a live one may stall; 30
    outage_timeout: Duration  # how long a call bears with a silent or absent server; 10
    replicas: int | None  # how many must confirm a grant; None is one if the primary has any
    replica_timeout: Duration  # how long one WAIT for them lasts; 0.5
    restart_grace: Duration  # how long a server that has just started is asked for no grant; 3
    allow_eviction: bool  # accept a server that may evict locks; False
    on_event: Callable[[Event], object] | None  # called in the event loop, so it must be quick


class Client:
    """Makes locks on one Redis deployment. Making it does no I/O; it connects on first use.

    `target` is a URL, a list of the URLs of one replicated deployment, or a `redis.asyncio` client
    whose address and credentials are borrowed.
    """

    def __init__(self, target: object, **options: Unpack[ClientOptions]) -> None:
        settings: dict[str, Any] = dict(options)
        if unknown := settings.keys() - ClientOptions.__optional_keys__:
            raise TypeError(f"Client() got an unexpected keyword argument {min(unknown)!r}")
        on_event = settings.pop("on_event", None)
        if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise TypeError("on_event must be a plain function of one Event")
        self._home = Home(dataclasses.replace(parse_target(target), **settings), on_event)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Unpack[ClientOptions]) -> Self:
        """Make a client from a Redisson YAML or JSON file. Keywords override it."""
        return cls(load_file(path), **options)

    @property
    def config(self) -> Config:
        return self._home.config

    def __repr__(self) -> str:
        return f"<aiolocks.Client {', '.join(map(str, self.config.endpoints))} {self.config.namespace!r}>"

    async def __aenter__(self) -> Self:
        """Connect now, and fail fast. This also opens a closed client again."""
        await self._home.open()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._home.close()

    async def aclose(self) -> None:
        """Refuse new calls, wake waiters with an error, stop open blocks, and release everything.

        It ends within seconds whether Redis is up or not. A block still running by then is left to lapse.
        """
        await self._home.close()

    def lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """The fastest lock. It may pass between this client's tasks out of order, but starves no one."""
        return NamedLock(self._home, "lock", name, **options)

    def fair_lock(self, name: str, **options: Unpack[LockOptions]) -> Lock:
        """The same resource as `lock(name)`, served strictly first come, first served."""
        return NamedLock(self._home, "fair_lock", name, **options)

    def read_write_lock(self, name: str, **options: Unpack[LockOptions]) -> ReadWriteLock:
        """The same resource as `lock(name)`, with `.read` for sharing it and `.write`."""
        return ReadWriteLock(self._home, name, **options)

    def semaphore(
        self,
        name: str,
        permits: int,
        *,
        wait: Wait = UNSET,
        lease: Lease = UNSET,
        owner: Owner | None = None,
        on_lost: OnLost = "cancel",
    ) -> Semaphore:
        """Up to `permits` leased permits at once. Each request brings this limit: nothing is set up."""
        return Semaphore(self._home, name, permits, wait, lease, owner, on_lost)

    def counting_semaphore(self, name: str, permits: int | None = None) -> CountingSemaphore:
        """Permits with no owner. `permits` only seeds a new one."""
        return CountingSemaphore(self._home, name, permits)

    def latch(self, name: str, *, keep: Duration = timedelta(weeks=1)) -> Latch:
        """A count-down latch, forgotten once nobody has touched or waited on it for `keep`."""
        return Latch(self._home, name, keep)

    def atomic_long(self, name: str) -> AtomicLong:
        """A 64-bit counter."""
        return AtomicLong(self._home, name)

    def adopt(
        self,
        ticket: str,
        *,
        lease: Duration | None = None,
        owner: Owner | None = None,
        on_lost: OnLost = "cancel",
    ) -> Coroutine[Any, Any, Hold]:
        """Take over a detached hold, once, with a new token. A spent or old ticket raises LockLostError."""
        term = None if lease is None else arguments.term(lease)
        return adoption.adopt(self._home, tickets.read(ticket), owner or caller(), term, on_lost)

    def with_lock(
        self, name: recipes.Name, **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
        """Decorate an `async def` to run under a lock.

        `name` is a format string over the function's parameters, or a callable that takes its arguments.
        """
        if inspect.iscoroutinefunction(name):
            raise TypeError(
                "with_lock needs a name, as in @client.with_lock('job'), or a `def` that gives one"
            )
        self.lock("checked now", **options)._block_wait()
        return lambda function: recipes.guard(function, name, partial(self.lock, **options))

    async def lead(
        self, name: str, run: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `run(...)` on one host at a time, and end as it ends.

        After a loss it is cancelled, and after a loss or an outage this campaigns to run it again.
        """
        if not callable(run):
            raise TypeError("lead needs a function that it can call for each term, not what calling one gave")
        return await recipes.lead(self.fair_lock(name), partial(run, *args, **kwargs))

    def scan(self, pattern: str = "*") -> AsyncIterator[Info]:
        """Everything held, waited for or stored whose name matches a glob, in no order."""
        return queries.scan(self._home, pattern)
