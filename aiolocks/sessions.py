"""Gives a client a session for each event loop that uses it, and fresh ones after a fork."""

import asyncio
import contextlib
import contextvars
import itertools
import secrets
import threading
import weakref
from typing import Any

import anyio

from aiolocks import clock, forks
from aiolocks.config import Config
from aiolocks.errors import LockError, UnavailableError
from aiolocks.events import Hook
from aiolocks.lifecycle import OPEN
from aiolocks.link.link import Link
from aiolocks.protocol import inspection
from aiolocks.protocol.layout import BUCKETS
from aiolocks.session import IsCloser, Session

_PING_TIMEOUT = 0.9
_OTHER_LOOPS_GET = 7.0  # seconds to close their sessions

_running: dict[Session, threading.Thread] = {}
# Collecting a session takes its sockets out of a selector that a parent process or a paused loop still uses.
_abandoned: list[Session] = []
_by_identity: weakref.WeakValueDictionary[str, Sessions] = weakref.WeakValueDictionary()


class Sessions:
    """All that a client is. Its primitives refer to this, so its connections close once they are all gone."""

    def __init__(self, config: Config, on_event: Hook, identity: str | None = None) -> None:
        self.config = config
        self.on_event = on_event
        self.servers = frozenset((endpoint.address, config.service or "") for endpoint in config.endpoints)
        # The same for every client of these locks, in any process.
        self.place = repr(
            (sorted(self.servers), (config.primary or config.endpoints[0]).db, config.namespace)
        )
        self.database = repr((sorted(self.servers), (config.primary or config.endpoints[0]).db))
        self._by_loop: dict[asyncio.AbstractEventLoop, Session] = {}
        self._identity = identity or secrets.token_hex(8)
        _by_identity[self._identity] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._identity, self.config)

    def __deepcopy__(self, memo: object) -> Sessions:
        return self

    def current(self, name: str | None = None) -> Session:
        """The session for a new call about `name`. Raises ClosedError if it has been closed."""
        session = self._by_loop.get(asyncio.get_running_loop())
        if session is not None and session.lifecycle.phase is OPEN:
            return session
        if session is not None and (session.closed_by_user or session.lifecycle.can_send):
            session.lifecycle.check_open(name)
        return self._start()

    def for_change(self, name: str) -> Session:
        """Like `current`, but one that is closing will do: a count given back in a `finally` must arrive."""
        session = self.existing()
        return session if session is not None and session.lifecycle.can_send else self.current(name)

    def existing(self) -> Session | None:
        """The running loop's session, open or not, if it has one."""
        return self._by_loop.get(asyncio.get_running_loop())

    def all(self) -> list[Session]:
        return list(self._by_loop.values())

    def _start(self) -> Session:
        forks.check()
        for loop, old in list(self._by_loop.items()):
            if loop.is_closed() or _is_left_behind(old):
                self._by_loop.pop(loop, None)
                _abandon(old)
        # Whatever it sets up outlives its first caller, and so must not keep that caller's context.
        empty = contextvars.Context()
        session = empty.run(Session, self.config, self.place, self.on_event, weakref.ref(self))
        self._by_loop[session.loop], _running[session] = session, threading.current_thread()
        session.task.add_done_callback(lambda _: _running.pop(session, None), context=empty)
        return session

    def forget_all(self) -> None:
        self._by_loop = {}

    async def open(self) -> None:
        """Connect now, even after closing."""
        if (session := self.existing()) is not None and session.lifecycle.phase is not OPEN:
            await session.wait_closed()
            if self.existing() is session:
                del self._by_loop[session.loop]
        is_fresh = self.existing() is None
        try:
            await self.current().calls.run(inspection.nothing())
        except BaseException as error:
            if is_fresh:
                await self.close(lambda _: False, everywhere=False)
            if isinstance(error, LockError):
                error.name = None
            raise

    async def ping(self) -> None:
        """Have every primary run a script that counts as a write."""
        session, answered = self.current(), dict[Link, bool]()

        async def ask(link: Link, bucket: int) -> None:
            await session.calls.run(inspection.empty_write(bucket))
            answered[link] = True

        try:
            async with clock.timeout(_PING_TIMEOUT):
                # The first answer may show that the server is one of a cluster.
                while buckets := {
                    link: n for n, link in enumerate(session.router.links[:BUCKETS]) if link not in answered
                }:
                    answered |= dict.fromkeys(buckets, False)
                    await asyncio.gather(*itertools.starmap(ask, buckets.items()))
        except TimeoutError:
            link = min(answered, key=answered.__getitem__)
            problem = link.problem if link.failing or link.wire is None else "it has not answered"
            raise UnavailableError(f"Redis at {link.endpoint} is not ready: {problem}") from None

    async def close(self, is_closer: IsCloser, everywhere: bool) -> None:
        """Close the running loop's session, and if `everywhere` those of other loops too."""
        own = self.existing() or self._start()
        others = [session for session in self.all() if everywhere and session is not own]
        own.close(is_closer)
        for session in others:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                session.loop.call_soon_threadsafe(session.close, is_closer)
        with anyio.CancelScope(shield=True):
            deadline = clock.now() + _OTHER_LOOPS_GET
            await own.wait_closed()
            while any(s.loop.is_running() and not s.task.done() for s in others) and clock.now() < deadline:
                await clock.sleep(0.005)


def any_busy(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether any client holds or awaits anything in a loop."""
    return any(session.loop is loop and session.is_busy for session in list(_running))


def _is_left_behind(session: Session) -> bool:
    """Whether its loop has stopped with nothing held, and no other thread could be starting it again."""
    thread = _running.get(session)
    if thread is None or session.loop.is_running() or session.is_busy:
        return False
    return thread is threading.current_thread() or not thread.is_alive()


def _abandon(session: Session) -> None:
    if _running.pop(session, None) is not None:
        session.abandon()
        if session.loop.is_closed():
            session.task._log_destroy_pending = False  # type: ignore[attr-defined]
        else:
            _abandoned.append(session)


def _unpickle(identity: str, config: Config) -> Sessions:
    """In one process, all copies of a client are one client. A hook cannot be pickled, so it stays behind."""
    return _by_identity.get(identity) or Sessions(config, None, identity)


def _after_fork() -> None:
    for session in list(_running):
        _abandon(session)
    for sessions in list(_by_identity.values()):
        sessions.forget_all()


forks.on_fork(_after_fork)
