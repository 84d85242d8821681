"""Makes a link's connection ready for use, and later checks that it still leads to the right server.

Connecting takes these steps: reach and greet the primary, load the scripts, subscribe, check the marks,
and count the replicas. A primary that goes without a replica could be deposed unnoticed, so then the first
and the last step are repeated now and again on a spare connection.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from aiolocks import clock
from aiolocks.clock import now
from aiolocks.config import Config, Endpoint
from aiolocks.errors import LockError, UnavailableError
from aiolocks.link import handshake, refusals
from aiolocks.link.dialer import STEP_TIMEOUT, Contact, Dialer
from aiolocks.link.failures import CannotConnect, NotReady, TooManyClients, WritesRefused
from aiolocks.link.inbox import Inbox
from aiolocks.link.marks import Grace, MarkKeeper
from aiolocks.link.primary import Primary
from aiolocks.link.replicas import AskAgain, ReplicaWatch
from aiolocks.link.wire import Wire
from aiolocks.tasks import spawn

_VERIFY_WITH_SUSPECTS = 0.9  # seconds; so at every beat
_VERIFY_UNREPLICATED = 5.0
_LEAST_STEP_TIMEOUT = 1.5


class Connection(NamedTuple):
    """A connection that is ready for requests."""

    wire: Wire
    greeting: handshake.Greeting
    confirmations: int
    grace: Grace
    refusal: WritesRefused | None  # it takes no writes, so its marks are not in order


class User(Protocol):
    """The link that a connector works for."""

    endpoint: Endpoint

    @property
    def keys(self) -> list[bytes]: ...
    @property
    def probe(self) -> tuple[bytes, bytes]: ...
    def wants_connection(self) -> bool: ...
    def connected(self, connection: Connection) -> None: ...
    def could_not_connect(self, problem: NotReady) -> None: ...
    def fail(self, error: LockError) -> None: ...
    def require(self, confirmations: int) -> None: ...
    def drop(self, problem: NotReady) -> None: ...


class Connector:
    """Runs one task at a time: the one that connects, or the one that verifies a connection."""

    def __init__(
        self,
        user: User,
        config: Config,
        locate: Callable[[], Awaitable[Primary]],
        sharded: bool,
        inbox: Inbox,
        marks: MarkKeeper,
        subscribe_timeout: float,
    ) -> None:
        self._user, self._config, self._sharded = user, config, sharded
        self._inbox, self._marks, self._subscribe_timeout = inbox, marks, subscribe_timeout
        self._dialer = Dialer(config, locate, sharded)
        self.replicas = ReplicaWatch()
        self.task: asyncio.Task[None] | None = None
        self.has_contact = False  # a primary has answered, and the connection is being made ready
        self._server: tuple[tuple[str, int], str | None] | None = None  # the last one's address and run_id
        self._has_connected = False
        self._step_timeout = _LEAST_STEP_TIMEOUT
        self._verified_at = 0.0

    @property
    def is_connecting(self) -> bool:
        return self._is_busy and self._user.wants_connection()

    @property
    def _is_busy(self) -> bool:
        return self.task is not None and not self.task.done()

    def connect(self) -> None:
        """Connect if the link wants that, as soon as any earlier task has ended."""
        if not self._is_busy and self._user.wants_connection():
            self._start(spawn(self._connect(), "connect"))

    def cancel(self) -> None:
        if self.task is not None and self.task is not asyncio.current_task(self.task.get_loop()):
            self.task.cancel()

    def has_failed_since(self, moment: float) -> bool:
        """Whether the server has been found out of reach after this, and not just by an earlier try."""
        return self._dialer.failed_as_of >= moment

    def hurry(self) -> None:
        self._dialer.hurry()

    def _start(self, task: asyncio.Task[None]) -> None:
        self.task = task
        task.add_done_callback(lambda _: self.connect())

    async def _connect(self) -> None:
        try:
            while contact := await self._dialer.dial(self._user.wants_connection, self._failed):
                self._user.endpoint, self.has_contact = contact.primary.endpoint, True
                try:
                    with contextlib.ExitStack() as on_failure:
                        on_failure.callback(contact.wire.close)
                        connection = await self._prepare(contact)
                        on_failure.pop_all()
                except AskAgain:
                    continue
                except Exception as error:
                    self._dialer.back_off(error, now())
                    self._failed(error)
                    continue
                finally:
                    self.has_contact = False
                self._dialer.succeeded()
                self._has_connected, self._verified_at = True, now()
                self._user.connected(connection)
                return
        except LockError as error:
            self._user.fail(error)

    def _failed(self, error: Exception) -> None:
        """Report a failed try, or raise the error for callers if another try would be no use."""
        primary = self._dialer.primary
        if primary is not None:
            self._user.endpoint = primary.endpoint
        if isinstance(error, LockError):
            raise error
        if isinstance(error, CannotConnect) and not self._has_connected and not (primary and primary.elected):
            raise UnavailableError(f"Cannot connect to Redis: {error}")
        if isinstance(error, TimeoutError):
            self._step_timeout = min(self._step_timeout * 1.5, STEP_TIMEOUT)
            error = NotReady("it has not answered")
        # Anything else means that it does not speak as Redis does.
        problem = (
            error if isinstance(error, NotReady) else NotReady(f"its answer caused {type(error).__name__}")
        )
        self._user.could_not_connect(problem)

    async def _prepare(self, contact: Contact) -> Connection:
        primary, wire, greeting, _ = contact
        endpoint, user = primary.endpoint, self._user
        if self._config.replicas is None and primary.replicas and not greeting.can_wait:
            raise refusals.lacks_wait(str(endpoint))
        if (endpoint.address, greeting.run_id) != self._server:
            self._server, self.replicas = (endpoint.address, greeting.run_id), ReplicaWatch()
            self._step_timeout = _LEAST_STEP_TIMEOUT
        timeout = self._step_timeout + 4 * greeting.round_trip
        async with clock.timeout(timeout):
            await handshake.prepare(wire, endpoint, *user.probe, self._sharded)
        await self._inbox.attach(endpoint, greeting.run_id, self._subscribe_timeout + 4 * greeting.round_trip)
        grace, refusal = Grace(), None
        try:
            async with clock.timeout(timeout):
                grace = await self._marks.check(wire, endpoint, greeting, user.keys)
        except WritesRefused as error:
            refusal = error
        confirmations = await self._count_replicas(contact)
        if not wire.is_open:
            raise NotReady("the connection was lost")
        return Connection(wire, greeting, confirmations, grace, refusal)

    async def _count_replicas(self, contact: Contact) -> int:
        if self._config.replicas is not None:
            return self._config.replicas
        key = self._user.probe[0]
        async with clock.timeout(STEP_TIMEOUT + 8 * contact.greeting.round_trip):
            needed = await self.replicas.review(contact, key)
        if needed and not contact.greeting.can_wait:
            raise refusals.lacks_wait(str(contact.primary.endpoint))
        return needed

    def verify_if_due(self, confirmations: int) -> None:
        """Call this at each beat of a connected link."""
        elected = self._dialer.primary is not None and self._dialer.primary.elected
        since = now() - self._verified_at
        unreplicated = elected and not confirmations and not self._sharded
        if not self._is_busy and (
            self.replicas.has_changed
            or (self.replicas.suspects and since >= _VERIFY_WITH_SUSPECTS)
            or (unreplicated and since >= _VERIFY_UNREPLICATED)
        ):
            self._verified_at = now()
            must_succeed = unreplicated or (elected and bool(self.replicas.suspects))
            self._start(spawn(self._verify(must_succeed), "connect"))

    async def _verify(self, must_succeed: bool) -> None:
        try:
            contact = await self._dialer.try_once()
            with contextlib.closing(contact.wire):
                if (contact.primary.endpoint.address, contact.greeting.run_id) != self._server:
                    self._user.drop(NotReady("another server has become the primary"))
                else:
                    self._user.require(await self._count_replicas(contact))
        except AskAgain, TooManyClients:
            pass
        except Exception as error:
            if must_succeed:
                known = isinstance(error, NotReady | LockError)
                self._user.drop(
                    NotReady(str(error) if known else "nobody confirms that it is still the primary")
                )
