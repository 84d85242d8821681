"""The way to one primary: it keeps a command connection, and sees each request answered.

There is one remedy for whatever goes wrong, be it silence, a reset, NOSCRIPT, READONLY, a missing mark or a
replica that does not confirm: drop the connection, make a new one, and send everything that is unanswered
again, in order. Each new connection finds the primary (`dialer`), decides how many replicas must confirm
a write (`replicas`) and checks that the data is intact (`marks`), all in `connector`.

A request waits in the outbox until the end of the loop's turn, or until there is a connection. It then goes
into the `pipeline`, unless a grace or an `outage` keeps it in the `backlog`.
"""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from aiolocks import clock
from aiolocks.clock import now
from aiolocks.config import Config, Endpoint
from aiolocks.errors import ClosedError, LockError, UnavailableError
from aiolocks.link import handshake, refusals
from aiolocks.link.backlog import Backlog, take_late
from aiolocks.link.connector import Connection, Connector
from aiolocks.link.dialer import HURRIED_INTERVAL
from aiolocks.link.failures import NotReady, WritesRefused
from aiolocks.link.inbox import Inbox
from aiolocks.link.marks import MarkKeeper, Unmarked
from aiolocks.link.outage import Health, Outage
from aiolocks.link.pipeline import Pipeline, Unconfirmed
from aiolocks.link.primary import Primary
from aiolocks.link.request import OWN, READ, WRITE, Request
from aiolocks.link.wire import Command, Wire
from aiolocks.protocol import marks, replicas
from aiolocks.protocol.layout import BUCKETS, RESEND_LIMIT

log = logging.getLogger("aiolocks")

_ENOUGH = 64  # requests for the server to start on while more are being made, if no WAIT is to follow
_LAST_TRY_TIMEOUT = 0.2


class Host(Protocol):
    """What a link reports to."""

    config: Config
    keys: list[bytes]
    clock: float  # seconds for which the event loop has been responsive
    deliver: Callable[[bytes], None]
    recheck: Callable[[Link], None]
    has_holds: Callable[[Link], bool]
    disconnected: Callable[[str], None]
    reconnected: Callable[[str, float], None]
    data_lost: Callable[[str], None]

    def keys_of(self, link: Link) -> list[bytes]: ...
    def channels(self, key: bytes, sharded: bool) -> marks.Channels: ...
    def remap(self) -> None: ...
    def found_cluster(self, endpoint: Endpoint) -> None: ...
    def redirect(self, request: Request, said: str, link: Link) -> None: ...
    def retry(self, request: Request, said: str) -> None: ...


class Link:
    """Sends requests to whichever server `locate` names. It connects when it is first used."""

    def __init__(self, host: Host, locate: Callable[[], Awaitable[Primary]], sharded: bool) -> None:
        self._host, self._sharded = host, sharded
        self._config = config = host.config
        self._loop = asyncio.get_running_loop()

        self.endpoint = config.endpoints[0]
        self.wire: Wire | None = None
        self.run_id: str | None = None
        self.problem = "it has not answered"
        self.failing = False  # its last connection broke, or its last try at one did
        self.confirmations = 0
        self.data_losses = 0  # how often its data has been found lost or replaced
        # Not None while a hand-off's message is proof enough. It changes with every connection.
        self.connection_epoch: object | None = None

        self._least_silence = min(1.0, config.watchdog_lease / 4, config.outage_timeout / 2)
        self._silence_timeout = self._least_silence
        self.inbox = Inbox(sharded, self._hear, self._resubscribed, host.remap)
        self._marks = MarkKeeper(
            config, lambda key: host.channels(key, sharded), lambda: host.has_holds(self), self._data_lost
        )
        self._connector = Connector(
            self, config, locate, sharded, self.inbox, self._marks, self._least_silence / 2
        )
        self._outage = Outage(config.outage_timeout, host.disconnected, host.reconnected)
        self._outbox: list[Request] = []
        self._backlog = Backlog()
        self._pipeline: Pipeline | None = None  # on `wire`
        self._tried_writing_at = 0.0
        self._can_wait = True
        self._is_retiring = False  # its connection only waits for the answers that it is owed
        self._is_embedded = self.endpoint.embedded
        self._last_try: clock.Timer | None = None
        self._stays_connected = False  # with nothing to send
        self._closed = False

    @property
    def keys(self) -> list[bytes]:
        """Those of the buckets that it leads to."""
        return self._host.keys_of(self)

    @property
    def probe(self) -> tuple[bytes, bytes]:
        """A key and a channel of this server's, to try things on."""
        key = (self.keys or self._host.keys)[0]
        return key, self._host.channels(key, self._sharded).own

    @property
    def grace_left(self) -> float:
        """Seconds until anyone may be granted what this server has forgotten."""
        return max(self._backlog.grace_ends - now(), 0.0)

    @property
    def idle(self) -> bool:
        waiting = self._outbox + self._in_flight() + self._backlog.writes
        return not any(request.callback is not None and request.bucket != OWN for request in waiting)

    @property
    def is_stalled(self) -> bool:
        """Whether it is trying to connect, or has waited unusually long for a reply."""
        if self._pipeline is None:
            return self._connector.is_connecting
        return self._pipeline.silence > self._silence_timeout / 3

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        return [task for task in (self._connector.task, self.inbox.task) if task is not None]

    # Sending.

    def send(self, request: Request, at_once: bool = False) -> None:
        """Queue a request. Those of one turn of the loop share a write, unless one is wanted `at_once`."""
        outbox = self._outbox
        outbox.append(request)
        if at_once:
            self.flush()
        elif len(outbox) == 1:
            self._loop.call_soon(self.flush)
        elif self.wire is None:
            if self._last_try is None and self._outage.fails_fast(request):
                self._hurry()
        elif len(outbox) == _ENOUGH and not self.confirmations:
            self.flush()

    def flush(self) -> None:
        """Write what is queued."""
        if not self._outbox or self._is_retiring:
            return
        if self._pipeline is None:
            self._connect()
            self._hurry()
            return
        batch, self._outbox = self._outbox, []
        if self._backlog.blocks_grants_until or self._outage.health is not Health.UP:
            batch = self._backlog.filter(batch, self._outage.blocks)
            if self._backlog.writes:
                self._hurry()
        if self._is_embedded:  # its data cannot be lost without its holders
            for request in batch:
                request.command = marks.needing_no_mark(request.command)
        self._pipeline.write(batch, self.confirmations)

    def drain(self) -> None:
        if self.wire is not None:
            self.wire.drain()

    def take_waiting(self) -> list[Request]:
        """Hand back the requests that are not in flight, for routing afresh."""
        waiting = self._backlog.take_all() + self._outbox
        self._outbox = [request for request in waiting if request.bucket == OWN]
        return [request for request in waiting if request.bucket != OWN]

    def _send_own(self, command: Command, kind: int, callback: Callable[[Request, Any], None]) -> None:
        request = Request(OWN, command, kind, callback)
        request.born = self._host.clock
        self.send(request)

    def _in_flight(self) -> list[Request]:
        return [] if self._pipeline is None else self._pipeline.unanswered()

    def _refused(self, request: Request, said: str) -> bool:
        """Take over a request that met an error, or drop the connection and say False."""
        error = refusals.explain(said, str(self.endpoint))
        if (seconds := marks.read_grace(said)) is not None:
            request.copies -= 1  # that one did nothing
            self._note_grace(seconds, everywhere=False)
            self._backlog.keep_grant(request, now() + seconds)
        elif marks.is_unmarked(said):
            request.copies -= 1
            self._marks.unmarked = Unmarked(self._host.keys[request.bucket], request.asking)
            self._reconnect()
            return False
        elif refusals.is_redirection(said) and request.bucket != OWN:
            self._host.redirect(request, said, self)
        elif request.bucket >= BUCKETS and refusals.is_migrating(said):  # other slots need not wait for it
            self._host.retry(request, said)
        elif isinstance(error, WritesRefused) and request.bucket == OWN:
            self._note_failure(error)
        elif isinstance(error, WritesRefused) and request.kind == READ:
            request.answer(UnavailableError(f"Redis at {self.endpoint}: {error}"))
        elif isinstance(error, NotReady):
            self.drop(error)
            return False
        else:
            request.answer(error)
        return True

    # Connecting and disconnecting.

    def drop(self, problem: NotReady) -> None:
        """Give up the connection, and start on another."""
        log.debug("Dropping the connection to Redis at %s: %s", self.endpoint, problem)
        if isinstance(problem, Unconfirmed):
            self._connector.replicas.failed(problem)
        self._note_failure(problem)
        self._reconnect()
        self._host.remap()

    def _note_failure(self, problem: NotReady) -> None:
        self.problem, self.failing = str(problem), True
        self._outage.note(str(self.endpoint), problem, was_connected=self.wire is not None)

    def succeed(self, old: Link) -> None:
        """Take over the buckets of a server that has failed, so that its marks count as lost data."""
        self._marks.inherit(old._marks)

    def _reconnect(self) -> None:
        self._stays_connected = self._stays_connected or self.wire is not None
        self._disconnect()
        self._expire()
        self._connect()

    def _disconnect(self) -> None:
        self._connector.cancel()
        self._is_retiring = False
        if self.wire is not None:
            self.wire.close()
            waiting = self._in_flight() + self._backlog.take_all() + self._outbox
            self._outbox = [request for request in waiting if request.bucket != OWN]
            self.wire = self._pipeline = self.connection_epoch = None

    def _connect(self) -> None:
        if self._closed:
            self.fail(ClosedError("The client is closed"))
        else:
            self._connector.connect()

    def wants_connection(self) -> bool:
        return self.wire is None and not self._closed and (bool(self._outbox) or self._stays_connected)

    def could_not_connect(self, problem: NotReady) -> None:
        if isinstance(problem, handshake.IsCluster):
            self.problem = str(problem)
            self._host.found_cluster(self.endpoint)
        else:
            self._note_failure(problem)

    def connected(self, connection: Connection) -> None:
        wire, greeting = connection.wire, connection.greeting
        self.run_id, self.confirmations, self.failing = greeting.run_id, connection.confirmations, False
        self._silence_timeout = self._least_silence + 2 * min(greeting.round_trip, 0.5)
        if connection.refusal is not None:
            self._note_failure(connection.refusal)
        elif self._outage.health is Health.DISCONNECTED:
            self._outage.end(str(self.endpoint))
        self._expire()
        self.wire, self._pipeline = (
            wire,
            Pipeline(wire, self._config.replica_timeout, self._refused, self.drop),
        )
        self._stays_connected, self._can_wait = False, greeting.can_wait
        self._note_grace(connection.grace.ends - now(), connection.grace.everywhere)
        self._begin_epoch()
        self._host.recheck(self)
        self._try_writing()
        self.flush()

    def require(self, confirmations: int) -> None:
        """Change how many replicas must confirm each write from now on."""
        if confirmations and not self._can_wait:
            # The next connection will be refused, with the reason. What is in flight must not fail with it.
            if self._pipeline is not None and not self._is_retiring:
                self._is_retiring = True
                self._pipeline.write([Request(OWN, ("PING",), READ, lambda *_: self._reconnect())], 0)
        elif confirmations != self.confirmations:
            self.confirmations = confirmations
            self._begin_epoch()

    def _begin_epoch(self) -> None:
        sure = self.wire is not None and self.wire.can_drain and not self.confirmations
        self.connection_epoch = object() if sure and not self._backlog.blocks_grants_until else None

    def fail(self, error: LockError) -> None:
        """Answer every waiting request with an error that trying again would not mend."""
        self.problem, self.failing, self._stays_connected = str(error), True, False
        self._outage.forget()
        waiting, self._outbox = self._outbox, []
        for request in waiting:
            request.answer(copy.copy(error))

    def hang_up(self) -> None:
        """Close the connections until there is something to send. What was in flight waits again."""
        self._stays_connected = self.failing = False
        self._outage.forget()
        self.inbox.close()
        self._disconnect()
        if self._outbox:
            self._connect()

    def close(self) -> None:
        """Fail every request, now and from now on."""
        self._closed = True
        self.hang_up()

    def disown(self) -> None:
        """Stop using the connections without touching their event loop."""
        for wire in (self.wire, self.inbox.wire):
            if wire is not None:
                wire.disown()
        self._closed = True
        self.wire = self._pipeline = self.inbox.wire = self.connection_epoch = None

    # Lost data.

    def _hear(self, message: bytes) -> None:
        if (notice := marks.read_notice(message)) is None:
            self._host.deliver(message)
        elif self.wire is not None:  # or else the next connection finds out for itself
            self._note_grace(notice.grace, everywhere=False)
            self._marks.take_notice(notice)
            self._host.recheck(self)

    def _resubscribed(self) -> None:
        def read(_: Request, reply: Any) -> None:
            if isinstance(reply, list):
                self._note_grace(self._marks.take_reading(reply), everywhere=False)

        if self.wire is not None:
            self._send_own(self._marks.reread(self.probe[0]), READ, read)
            self._host.recheck(self)

    def _data_lost(self) -> None:
        self.data_losses += 1
        self._host.data_lost(str(self.endpoint))

    def _note_grace(self, seconds: float, everywhere: bool) -> None:
        if seconds > 0:
            self._backlog.note_grace(seconds, everywhere)
            clock.call_later(self._loop, seconds + 0.002, self.tick)

    # Time.

    def tick(self, elapsed: float = 0.0) -> None:
        """Notice silence, the end of a grace, and requests that have waited too long."""
        if self._pipeline is not None:
            self._pipeline.tick(elapsed, self._silence_timeout)
        self._expire()
        if self.wire is not None and (due := self._backlog.take_due()) is not None:
            for request in due:
                request.born = self._host.clock
            self._outbox[:0] = due
            if self.connection_epoch is None:
                self._begin_epoch()
            self.flush()

    def beat(self, needed: bool) -> None:
        """Once a second: check both connections, and make them again if they are `needed`."""
        if self.wire is not None:
            self.inbox.beat()
            self._send_own(
                ("INFO", "replication") if self._config.replicas is None else ("PING",),
                READ,
                self._heard_beat,
            )
            self._try_writing()
        elif needed or self._outage.health is not Health.UP:
            self._stays_connected = True
            self._connect()

    def _heard_beat(self, request: Request, reply: Any) -> None:
        if isinstance(reply, Exception):
            return
        # The handshake's round trip may have had a stall of the loop in it.
        self._silence_timeout = min(
            self._silence_timeout, self._least_silence + 2 * (now() - request.sent_at)
        )
        if self._config.replicas is None:
            info = handshake.read_info(reply)
            if info["role"] != "master":
                self.drop(NotReady("it is a replica, not the primary"))
                return
            self.require(max(self.confirmations, self._connector.replicas.observe(info)))
        if self.wire is not None:
            self._connector.verify_if_due(self.confirmations)

    # Outages.

    def _try_writing(self) -> None:
        """While writes fail, send one of our own to learn when they no longer do."""
        if self.wire is None or self._outage.health not in (Health.UNCONFIRMED, Health.READ_ONLY):
            return
        if now() - self._tried_writing_at >= HURRIED_INTERVAL:
            self._tried_writing_at = now()
            self._send_own(replicas.trial_write(self.probe[0]), WRITE, self._wrote)

    def _wrote(self, _: Request, reply: Any) -> None:
        """Even an error ends the outage, since callers had better see that error for themselves."""
        if self._outage.health is Health.UP:
            return
        was_read_only = self._outage.health is Health.READ_ONLY
        self._outage.end(str(self.endpoint))
        self.failing = False
        if not isinstance(reply, Exception):
            self._connector.replicas.confirmed()
        self._outbox[:0], self._backlog.writes = self._backlog.writes, []
        # Until now, the marks could not be written.
        self._loop.call_soon(self._reconnect if was_read_only else self.flush)

    def _hurry(self) -> None:
        """In a long outage, new calls wait only for one quick try at the server."""
        if (
            self._last_try is None
            and self._outage.is_long
            and (calls := set(filter(self._outage.fails_fast, self._stuck)))
        ):
            self._last_try = clock.call_later(self._loop, HURRIED_INTERVAL, self._hurried, calls, now())
            self._connector.hurry()
            self._try_writing()

    def _hurried(self, calls: set[Request], since: float) -> None:
        is_away = self._outage.health is Health.DISCONNECTED
        # An earlier try may fail after the server has come back, and then another must be hurried.
        has_failed = self._connector.has_failed_since(since) if is_away else self._outage.failed_at >= since
        if not has_failed and (
            (is_away and self._connector.has_contact) or now() - since < _LAST_TRY_TIMEOUT
        ):
            if self._outage.is_long:
                if self._outage.failed_at >= since:
                    self._connector.hurry()
                self._last_try = clock.call_later(self._loop, HURRIED_INTERVAL, self._hurried, calls, since)
                return
        elif self._outage.is_long:
            self._give_up(calls.__contains__)
        self._last_try = None
        self._hurry()

    @property
    def _stuck(self) -> list[Request]:
        """The requests that wait for the end of an outage."""
        return self._outbox if self.wire is None else self._backlog.writes

    def _expire(self) -> None:
        oldest, stalest = self._host.clock - self._config.outage_timeout, now() - RESEND_LIMIT
        self._give_up(
            lambda request: request.born < oldest or (request.copies > 0 and request.sent_at < stalest)
        )

    def _give_up(self, is_late: Callable[[Request], bool]) -> None:
        said = f"Redis at {self.endpoint} gave no usable answer for {self._config.outage_timeout:g} s"
        for request in take_late(self._stuck, is_late):
            request.answer(UnavailableError(f"{said}: {self.problem}"))
