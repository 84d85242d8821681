"""The subscriber connection. It only makes things quicker: nothing waits for it to work."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from hiredis import ReplyError

from aiolocks import clock
from aiolocks.config import Endpoint
from aiolocks.errors import ConfigError
from aiolocks.link import refusals
from aiolocks.link.failures import NotReady, WritesRefused
from aiolocks.link.topics import Topics
from aiolocks.link.wire import Wire, open_wire, pack_command
from aiolocks.tasks import ignore, spawn

_PING = pack_command(("PING",))
_OPEN_TIMEOUT = 3.0


class Inbox:
    """Listens on `channels`, and replaces its connection when that fails."""

    def __init__(
        self,
        sharded: bool,
        on_message: Callable[[bytes], None],
        on_subscribed: Callable[[], None],
        on_moved: Callable[[], None],
    ) -> None:
        self._prefix = b"S" if sharded else b""
        self._on_message = on_message
        self._on_subscribed = on_subscribed  # messages may have been missed until now
        self._on_moved = on_moved
        self.channels: set[tuple[bytes, ...]] = set()  # those in one group are in one slot
        self.topics = Topics(sharded, self._write)
        self.wire: Wire | None = None
        self.task: asyncio.Task[None] | None = None
        self._endpoint: Endpoint | None = None
        self._run_id: str | None = None
        self._subscribed: set[bytes] = set()
        self._changed = False
        self._answered = asyncio.Event()
        self._refusal: ConfigError | None = None

    async def attach(self, endpoint: Endpoint, run_id: str | None, timeout: float) -> None:
        """Listen at `endpoint`, and wait up to `timeout` for that to be so."""
        # Behind one address, an open connection may lead to a server that has been replaced.
        if self._endpoint is not None and (self._endpoint.address, self._run_id) != (
            endpoint.address,
            run_id,
        ):
            self.close()
        self._endpoint, self._run_id = endpoint, run_id
        if self.wire is None:
            self._reopen()
        if self.task is not None and not self.task.done():
            with contextlib.suppress(TimeoutError):
                async with clock.timeout(timeout):
                    await asyncio.wait([self.task])
        if refusal := self._refusal:
            self.close()
            raise refusal

    def beat(self) -> None:
        """Check the connection, and replace it if it did not answer last time."""
        if self.wire is None or not self._answered.is_set():
            self._reopen()
        else:
            self._answered.clear()
            self.subscribe()

    def subscribe(self) -> None:
        if self.wire is not None:
            missing = [group for group in self.channels if not self._subscribed.issuperset(group)]
            commands = [pack_command((self._prefix + b"SUBSCRIBE", *group)) for group in missing]
            self.wire.write(b"".join(commands) + _PING)

    def _write(self, data: bytes) -> None:
        if self.wire is not None:
            self.wire.write(data)

    def close(self) -> None:
        if self.task is not None:
            self.task.cancel()
        if self.wire is not None:
            self.wire.close()
        self.wire = self.task = self._endpoint = self._refusal = None

    def _reopen(self) -> None:
        if self._endpoint is not None and (self.task is None or self.task.done()):
            self.task = spawn(self._open(self._endpoint), "subscriber")

    async def _open(self, endpoint: Endpoint) -> None:
        # The old connection stays until the new one listens: a waiter with no subscriber is taken for dead.
        with contextlib.ExitStack() as stack, contextlib.suppress(NotReady, ConfigError, TimeoutError):
            async with clock.timeout(_OPEN_TIMEOUT):
                wire = await open_wire(endpoint)
                if self.wire is not None:
                    self.wire.on_close = ignore
                    stack.callback(self.wire.close)
                self.wire, self._subscribed = wire, set()
                wire.on_reply, wire.on_close = self._receive, self._closed
                self._answered.clear()
                self.subscribe()
                self.topics.resubscribe()
                await self._answered.wait()

    def _closed(self, reason: str) -> None:
        self.wire = None
        self._answered.set()
        self._reopen()

    def _receive(self, reply: Any) -> None:
        if self.topics.is_used and self.topics.take(reply):
            return
        kind = reply[0] if isinstance(reply, list) else None
        if kind == b"message" or kind == b"smessage":
            self._on_message(reply[2])
        elif kind == b"subscribe" or kind == b"ssubscribe":
            self._subscribed.add(reply[1])
            self._changed = True
        elif kind == b"sunsubscribe":
            self._subscribed.discard(reply[1])
            self._on_moved()
        elif isinstance(reply, ReplyError):
            self._refused(str(reply))
        else:
            self._answered_ping()

    def _answered_ping(self) -> None:
        self._answered.set()
        if self._changed:
            self._changed = False
            self._on_subscribed()

    def _refused(self, said: str) -> None:
        if refusals.is_forbidden(said):
            self._refusal = ConfigError(f"The user of Redis at {self._endpoint} lacks an ACL right: {said}")
            self._answered.set()
        elif refusals.is_unknown(said) and self._prefix:
            self._refusal = ConfigError(f"The cluster at {self._endpoint} is older than Redis 7")
        elif refusals.is_redirection(said):
            self._on_moved()
        elif isinstance(refusals.explain(said, str(self._endpoint)), WritesRefused):
            self._answered_ping()  # a server that cannot save refuses PING too
