"""Faults for the tests of code that uses locks. They work on `memory://` alone.

Both are plain calls, for asynchronous and blocking clients alike, and may be made from any thread.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from aiolocks import arguments, sync
from aiolocks.client import Client
from aiolocks.engine.claim import HELD
from aiolocks.engine.engine import Engine
from aiolocks.engine.home import Home
from aiolocks.errors import ConfigError, NotOwnerError

__all__ = ["lose", "outage"]


def lose(client: Client | sync.Client, name: str, reason: str = "a test took it away") -> None:
    """Make the client lose all its holds of the lock or semaphore `name`, and let the next waiter in.

    When this returns `hold.lost` is true, and a task in a block is cancelled at its next await.
    Raises NotOwnerError if the client has no such hold, so that a test cannot pass without its fault.
    """
    arguments.text(name)
    arguments.text(reason, "reason")
    engine = _embedded(client).latest
    if engine is None or not engine.loop.is_running() or not _lose_in_loop(engine, name, reason):
        raise NotOwnerError(f"The client does not hold {name!r}, so it cannot lose it", name)


@contextlib.contextmanager
def outage(client: Client | sync.Client) -> Iterator[None]:
    """Put the client's server out of reach, for all of its clients, until the block ends. It keeps its data.

    As in a real outage, calls raise UnavailableError after `outage_timeout`, and holds are lost after
    `watchdog_lease`. Make those short to keep a test quick.
    """
    server: Any = _embedded(client).config.endpoints[0].options["server"]
    was_connected, server.connected = server.connected, False
    try:
        yield
    finally:
        server.connected = was_connected


def _embedded(client: Client | sync.Client) -> Home:
    inner = client._inner if isinstance(client, sync.Client) else client
    if not isinstance(inner, Client):
        raise TypeError(f"client must be an aiolocks.Client or sync.Client, not {type(client).__name__}")
    if not (endpoint := inner.config.endpoints[0]).embedded:
        raise ConfigError(
            f"aiolocks.testing causes faults on memory:// only, and {endpoint} is a real server"
        )
    return inner._home


def _lose_in_loop(engine: Engine, name: str, reason: str) -> bool:
    found: Future[bool] = Future()

    def take_away() -> None:
        claims = [
            claim for claim in engine.claims.values() if claim.state == HELD and claim.want.name == name
        ]
        claims = [claim for claim in claims if claim.kept_by() is not None]
        for claim in claims:
            claim.lose(reason)
            claim.end()
        found.set_result(bool(claims))

    if asyncio._get_running_loop() is engine.loop:
        take_away()
    else:
        engine.loop.call_soon_threadsafe(take_away)
    return found.result()
