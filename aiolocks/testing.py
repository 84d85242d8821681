"""Help for the tests of code that uses locks.

All are plain calls, for asynchronous and blocking clients alike, and may be made from any thread. The faults,
`lose` and `outage`, work on `memory://` alone.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

from aiolocks import arguments, sync
from aiolocks.client import Client, sessions_of
from aiolocks.errors import ConfigError, NotOwnerError
from aiolocks.protocol import layout, sweeping
from aiolocks.session import Session
from aiolocks.sessions import Sessions
from aiolocks.sync.client import sessions_of as blocking_sessions_of
from aiolocks.sync.loop import call

__all__ = ["HeldElsewhere", "held_elsewhere", "lose", "outage", "reset"]


def lose(client: Client | sync.Client, name: str, reason: str = "a test took it away") -> None:
    """Make the client lose all its holds of the lock or semaphore `name`, and let the next waiter in.

    When this returns `hold.lost` is true, and a task in a block is cancelled at its next await. Its
    LockLostError has this `reason`. Raises NotOwnerError if the client has no such hold, so that a test
    cannot pass without its fault, and ConfigError unless the client is on `memory://`.

    >>> from aiolocks import testing
    >>> hold = await client.lock("order:42").acquire()
    >>> testing.lose(client, "order:42")
    >>> hold.lost
    True
    """
    arguments.text(name)
    arguments.text(reason, "reason")
    running = [session for session in _embedded(client).all() if session.loop.is_running()]
    if not sum(_in_loop(session, partial(_take_away, session, name, reason)) for session in running):
        raise NotOwnerError(f"The client does not hold {name!r}, so it cannot lose it", name)


@contextlib.contextmanager
def outage(client: Client | sync.Client) -> Iterator[None]:
    """Put the client's server out of reach, for all of its clients, until the block ends. It keeps its data.

    As in a real outage, calls raise UnavailableError after `outage_timeout`, and holds are lost after
    `watchdog_lease`. Make those short to keep a test quick. Raises ConfigError unless it is on `memory://`.

    >>> from aiolocks import testing
    >>> async with aiolocks.Client("memory://", outage_timeout=0.5) as impatient:
    ...     with testing.outage(impatient):
    ...         await impatient.lock("order:42").acquire()
    Traceback (most recent call last):
    aiolocks.errors.UnavailableError: ...
    """
    server: Any = _embedded(client).config.endpoints[0].options["server"]
    was_connected, server.connected = server.connected, False
    try:
        yield
    finally:
        server.connected = was_connected


class HeldElsewhere:
    """The block that `held_elsewhere` gives, for `with` or `async with`.

    >>> from aiolocks import testing
    >>> async with testing.held_elsewhere(client, "order:42"):
    ...     await client.lock("order:42").locked()
    True
    """

    def __init__(self, other: sync.Client, lock: sync.Lock) -> None:
        self._other, self._lock = other, lock
        self._context = contextvars.Context()  # so that the test's own thread is not taken for the holder

    def __enter__(self) -> None:
        self._other.__enter__()
        try:
            self._context.run(self._lock.acquire)
        except BaseException:
            self._other.close()
            raise

    def __exit__(self, *outcome: object) -> None:
        self._other.close()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *outcome: object) -> None:
        self.__exit__()


def held_elsewhere(client: Client | sync.Client, name: str, label: str = "") -> HeldElsewhere:
    """Have another client hold the lock `name` for the length of a block, as another process might.

    Entering raises LockTimeoutError if the lock is taken already.

    >>> from aiolocks import testing
    >>> with testing.held_elsewhere(client, "order:42"):
    ...     await client.lock("order:42").try_lock()
    False
    """
    other = sync.Client(_sessions(client).config)
    return HeldElsewhere(other, other.lock(name, wait=0, label=label))


def reset(client: Client | sync.Client) -> None:
    """Delete everything in the client's namespace, so that the next test starts afresh.

    The client's own holds are lost and forgotten, and it stays open. This works on a real server too, where
    it needs the right to DEL. To any other client of the namespace it is a loss of Redis's data, so never
    aim it at one that is in real use.

    >>> from aiolocks import testing
    >>> await client.atomic_long("visits").add()
    1
    >>> testing.reset(client)
    >>> await client.atomic_long("visits").get()
    0
    """
    for session in _sessions(client).all():
        if session.loop.is_running():
            _in_loop(session, partial(_forget_holds, session))
        elif not session.loop.is_closed():  # as a test's loop is while a plain fixture runs
            session.loop.call_soon_threadsafe(_forget_holds, session)
    with sync.Client(client.config) as other:
        call(partial(_delete_namespace, blocking_sessions_of(other)))


def _forget_holds(session: Session) -> int:
    holds = session.holds()
    for hold in holds:
        wholes = hold.with_groups()
        hold.surrender("a test reset the namespace")
        for each in wholes:
            each.unlist()
    return len(holds)


async def _delete_namespace(sessions: Sessions) -> None:
    session = sessions.current()
    session.sweeper.stop()  # a sweep that found a bucket gone would have them all made again
    run = session.calls.run_on_bucket
    await asyncio.gather(*(run(bucket, sweeping.delete_bucket) for bucket in range(layout.BUCKETS)))


def _sessions(client: Client | sync.Client) -> Sessions:
    if not isinstance(client, Client | sync.Client):
        raise TypeError(f"client must be an aiolocks.Client or sync.Client, not {type(client).__name__}")
    return sessions_of(client) if isinstance(client, Client) else blocking_sessions_of(client)


def _embedded(client: Client | sync.Client) -> Sessions:
    sessions = _sessions(client)
    if not (endpoint := client.config.endpoints[0]).embedded:
        raise ConfigError(
            f"aiolocks.testing causes faults on memory:// only, and {endpoint} is a real server"
        )
    return sessions


def _take_away(session: Session, name: str, reason: str) -> int:
    holds = [hold for hold in session.holds() if hold.name == name and hold.reason is None]
    for hold in holds:
        hold.surrender(reason)
    return len(holds)


def _in_loop(session: Session, function: Callable[[], int]) -> int:
    if asyncio._get_running_loop() is session.loop:
        return function()
    result: Future[int] = Future()
    session.loop.call_soon_threadsafe(lambda: result.set_result(function()))
    return result.result()
