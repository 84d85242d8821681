"""Tries to reach a primary until one answers.

Tries overlap. One that hangs, on an address that drops packets, would otherwise hide a server that has
come back, and a holder must reach that server within its grace. Tries that fail at once back off.
"""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiolocks import clock
from aiolocks.clock import now
from aiolocks.config import Config
from aiolocks.link import handshake
from aiolocks.link.failures import NotReady, TooManyClients
from aiolocks.link.primary import Primary
from aiolocks.link.wire import Wire, open_wire
from aiolocks.tasks import spawn

STEP_TIMEOUT = 5.0  # for each step of a try: starting over on a server that is only slow would make it slower
HURRIED_INTERVAL = 0.05  # between tries that a caller is waiting for

_OVERLAP_AFTER = 0.75
_SILENT_AFTER = 1.4
_MOST_AT_ONCE = 4
_FIRST_BACKOFF, _MOST_BACKOFF, _MOST_BACKOFF_WHEN_FULL = 0.04, 0.4, 1.0


class Contact(NamedTuple):
    """A new connection to a server that says it is a primary."""

    primary: Primary
    wire: Wire
    greeting: handshake.Greeting
    dialed_at: float  # the address may have moved at any time since


class Dialer:
    """Makes connections for one link. `primary` is the one that was last tried."""

    def __init__(self, config: Config, locate: Callable[[], Awaitable[Primary]], sharded: bool) -> None:
        self._config, self._locate, self._sharded = config, locate, sharded
        self.primary: Primary | None = None
        self.failed_as_of = 0.0  # when the latest try that failed had begun, or the server was found silent
        self._backoff = 0.0
        self._server_is_full = False
        self._tried_at = self._next_try = 0.0
        self._wake = asyncio.Event()

    async def try_once(self) -> Contact:
        began = now()
        async with clock.timeout(STEP_TIMEOUT):
            primary = self.primary = await self._locate()
        async with clock.timeout(STEP_TIMEOUT):
            wire = await open_wire(primary.endpoint)
        try:
            async with clock.timeout(STEP_TIMEOUT):
                greeting = await handshake.greet(wire, primary.endpoint, self._config, self._sharded)
            return Contact(primary, wire, greeting, began)
        except BaseException:
            wire.close()
            raise

    async def dial(
        self, wanted: Callable[[], bool], on_failure: Callable[[Exception], None]
    ) -> Contact | None:
        """Try for as long as a connection is `wanted`. `on_failure` hears of each failure, and may raise."""
        tries: dict[asyncio.Task[Contact], float] = {}  # with when each began
        silent_at = now() + _SILENT_AFTER
        try:
            while wanted():
                self._wake.clear()
                for task in [task for task in tries if task.done()]:
                    began = tries.pop(task)
                    try:
                        return task.result()
                    except TimeoutError:
                        pass
                    except Exception as error:
                        silent_at = now() + _SILENT_AFTER
                        self.back_off(error, began)
                        on_failure(error)
                if now() >= self._next_try:
                    if tries and now() >= silent_at:
                        self.failed_as_of = now()
                        on_failure(NotReady("it has not answered"))
                    if len(tries) == _MOST_AT_ONCE:  # the older ones may be about to reach a slow server
                        _abandon(tries.popitem()[0])
                    self._tried_at, self._next_try = now(), now() + _OVERLAP_AFTER
                    tries[task := spawn(self.try_once(), "connect")] = self._tried_at
                    task.add_done_callback(lambda _: self._wake.set())
                with contextlib.suppress(TimeoutError):
                    async with clock.timeout(self._next_try - now()):
                        await self._wake.wait()
            return None
        except BaseException:
            if pending := [task for task in tries if task.cancel()]:
                await asyncio.wait(pending)  # so that a client that has closed leaves no task
            raise
        finally:
            for task in tries:
                _abandon(task)
            self._next_try = (
                self._tried_at + 0.02
            )  # a connection that fails as soon as it is used must not spin

    def back_off(self, error: Exception, as_of: float) -> None:
        self.failed_as_of = max(self.failed_as_of, as_of)
        self._server_is_full = isinstance(error, TooManyClients)
        most = _MOST_BACKOFF_WHEN_FULL if self._server_is_full else _MOST_BACKOFF
        self._backoff = min(max(self._backoff * 1.5, _FIRST_BACKOFF), most)
        self._next_try = now() + self._backoff * random.uniform(0.75, 1.25)

    def succeeded(self) -> None:
        self._backoff, self._server_is_full = 0.0, False

    def hurry(self) -> None:
        """Try again soon, for a caller that will not wait; but do not press a server that is full."""
        soon = self._tried_at + HURRIED_INTERVAL
        if soon < self._next_try and not self._server_is_full:
            self._next_try = soon
            self._wake.set()


def _abandon(task: asyncio.Task[Contact]) -> None:
    def close(task: asyncio.Task[Contact]) -> None:
        if not task.cancelled() and task.exception() is None:
            task.result().wire.close()

    task.cancel()
    task.add_done_callback(close)
