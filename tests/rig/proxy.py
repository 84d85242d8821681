"""A faulty network in front of one server."""

import asyncio
import functools
import itertools
import math
import threading
from dataclasses import dataclass

from .host import HOST, reserved_port
from .servers import Running
from .wire import Connection

BUSY = "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
LOADING = "LOADING Redis is loading the dataset in memory"


@dataclass(eq=False)
class Fault:
    """Lasts until `end`, the end of its `with` block, or `Proxy.heal`."""

    proxy: Proxy
    kind: str
    direction: str = "both"
    only: str = "all"
    newest: float = math.inf
    seconds: float = 0

    def covers(self, connection, direction):
        chosen = connection.number <= self.newest and connection.is_among(self.only)
        return chosen and self.direction in (direction, "both")

    def end(self):
        self.proxy.heal(self)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.end()


@dataclass(eq=False)
class Trap:
    """Waits for one request. Assert `fired`, or a test may pass without having met its fault."""

    matches: object
    error: str | None = None
    command: list | None = None
    fired: bool = False


def _on_its_thread(method):
    @functools.wraps(method)
    def call(self, *args, **keywords):
        return asyncio.run_coroutine_threadsafe(method(self, *args, **keywords), self._loop).result()

    return call


class Proxy(Running):
    """Passes plain TCP from `url` to `server`, on a thread of its own. Controls have acted when they return.

    `hold`, `delay` and `silence` return a `Fault`, and share these arguments:

    - `direction`: "requests", "replies" or "both".
    - `only`: "all", "subscribers" (those that sent SUBSCRIBE or SSUBSCRIBE) or "commands" (the rest).
    - `new`: whether connections made later are affected too.

    `commands` is every `Command` that clients have sent, delivered or not. Clear it to start counting.
    """

    def __init__(self, server):
        self.server = server
        self.commands, self.faults, self.traps = [], [], []
        self.writes = itertools.count(1)
        self._connections = []
        self._listener = None

    def _open(self):
        self.port = self._stack.enter_context(reserved_port())
        self.url = self.target = f"redis://{self.server.login}{HOST}:{self.port}"
        self._loop = asyncio.SelectorEventLoop()
        self._stack.callback(self._loop.close)
        thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._stack.callback(self._close)
        self.heal()

    @_on_its_thread
    async def _close(self):
        self._stop_listening()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks)
        for connection in self._connections:
            connection.reset()

    def _accept(self):
        self._connections.append(Connection(self, len(self._connections) + 1))
        return self._connections[-1].client

    def _stop_listening(self):
        if self._listener:
            self._listener.close()
            self._listener = None

    def connections(self, only="all"):
        """How many connections clients have open."""
        return sum(connection.open and connection.is_among(only) for connection in self._connections)

    @property
    def accepted(self):
        """How many connections clients have ever made."""
        return len(self._connections)

    def round_trips(self, matching=lambda command: True):
        """How many writes in `commands` carried a matching command."""
        return len({command.write for command in self.commands if matching(command)})

    def hold(self, direction="both", only="all", *, new=True):
        """Keep back what is sent, a close included, and deliver it when the fault ends."""
        return self._begin("hold", direction, only, new)

    def delay(self, seconds, direction="both", only="all", *, new=True):
        """Deliver late by `seconds`, in each direction chosen."""
        return self._begin("delay", direction, only, new, seconds)

    def silence(self, direction="both", only="all", *, new=True):
        """Discard what is sent, a close included. When it ends, connections that lost any are reset."""
        return self._begin("silence", direction, only, new)

    @_on_its_thread
    async def _begin(self, kind, direction, only, new, seconds=0):
        assert direction in ("requests", "replies", "both"), direction
        assert only in ("all", "subscribers", "commands"), only
        self.faults.append(Fault(self, kind, direction, only, math.inf if new else self.accepted, seconds))
        return self.faults[-1]

    @_on_its_thread
    async def refuse(self):
        """Refuse new connections until the fault ends. Open ones go on."""
        self._stop_listening()
        self.faults.append(Fault(self, "refuse"))
        return self.faults[-1]

    @_on_its_thread
    async def reset(self, only="all"):
        """Reset connections at both ends, losing whatever is held back."""
        for connection in self._connections:
            if connection.is_among(only):
                connection.reset()

    @_on_its_thread
    async def heal(self, fault=None):
        """End one fault, or all."""
        self.faults = [other for other in self.faults if fault and other is not fault]
        for connection in self._connections:
            connection.resume()
        if not self._listener and not any(other.kind == "refuse" for other in self.faults):
            self._listener = await self._loop.create_server(self._accept, HOST, self.port, backlog=1024)

    def drop_reply(self, matching):
        """Let the next matching `Command` run, then reset its connection in place of the reply."""
        return self._set(Trap(matching))

    def fail(self, matching, error):
        """Answer the next matching `Command` with "BUSY", "LOADING" or any error line, and do not run it."""
        return self._set(Trap(matching, {"BUSY": BUSY, "LOADING": LOADING}.get(error, error)))

    @_on_its_thread
    async def _set(self, trap):
        self.traps.append(trap)
        return trap

    def spring(self, command):
        """Take the first trap that `command` falls into, if any."""
        for trap in self.traps:
            if trap.matches(command):
                self.traps.remove(trap)
                trap.command = command
                return trap
        return None
