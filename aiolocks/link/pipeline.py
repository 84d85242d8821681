"""The requests in flight on one connection, and the WAIT that has replicas confirm their writes.

A WAIT blocks everything behind it for a round trip to the replicas. So only one is in flight at a time,
and all the writes that are sent meanwhile share the next.
"""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

from hiredis import ReplyError

from aiolocks.clock import now
from aiolocks.link.failures import NotReady
from aiolocks.link.request import OWN, READ, RELEASE, Request
from aiolocks.link.wire import Wire, pack_command

_ASKING = pack_command(("ASKING",))


class Unconfirmed(NotReady):
    """Too few replicas confirmed a write, which they were asked to do at `asked_at`."""

    def __init__(self, confirmed: int, needed: int, asked_at: float) -> None:
        super().__init__(f"{confirmed} of the {needed} replica(s) needed confirmed a write")
        self.confirmed, self.asked_at = confirmed, asked_at


class _IfItFails:
    """The callback of a release that has had its answer. Its sender hears again only if it is given up."""

    __slots__ = ("_callback",)

    def __init__(self, callback: Callable[[Request, Any], None]) -> None:
        self._callback = callback

    def __call__(self, request: Request, reply: Any) -> None:
        if isinstance(reply, Exception):
            self._callback(request, reply)


class Pipeline:
    """Matches replies to requests, and keeps back the reply to a write until the replicas have it.

    `on_refusal` is given a request that met an error. It either takes the request over and returns True,
    or gives up the connection, with the request among those `unanswered`.
    """

    def __init__(
        self,
        wire: Wire,
        replica_timeout: float,
        on_refusal: Callable[[Request, str], bool],
        on_failure: Callable[[NotReady], None],
    ) -> None:
        self._wire = wire
        self._replica_timeout = replica_timeout
        self._on_refusal, self._on_failure = on_refusal, on_failure
        self._flight: deque[Request] = deque()
        self._unconfirmed: list[tuple[Request, Any]] = []
        self._waiting_for = 0  # how many replicas the WAIT in flight asks for; 0 if there is none
        self._wait_next_for = 0  # the same for the WAIT that is owed to writes sent behind it
        self._wait_sent_at = self._silence = 0.0
        wire.on_reply, wire.on_close = self._receive, lambda reason: on_failure(NotReady(reason))

    def write(self, batch: list[Request], confirmations: int) -> None:
        wire, flight = self._wire, self._flight
        sent_at, data = now(), []
        for request in batch:
            if request.callback is None:
                continue
            if request.elsewhere is not None and request.elsewhere[0] is not wire:
                request.command = request.elsewhere[1]
            if request.asking:
                data.append(_ASKING)
                flight.append(Request(OWN, (), READ, None))
            command = request.command
            data.append(command if isinstance(command, bytes) else pack_command(command))
            request.copies += 1
            request.sent_at, request.wire = sent_at, wire
            flight.append(request)
        if confirmations and any(request.kind != READ and request.callback for request in batch):
            if self._waiting_for:
                self._wait_next_for = confirmations
            else:
                data.append(self._begin_wait(confirmations))
        if data:
            wire.write(b"".join(data))

    def unanswered(self) -> list[Request]:
        """In the order of their sending. One that the replicas have not confirmed is among them."""
        return [*(request for request, _ in self._unconfirmed), *self._flight]

    @property
    def silence(self) -> float:
        """For how many seconds a reply has been owed."""
        return self._silence

    def tick(self, elapsed: float, silence_timeout: float) -> None:
        """Fail if a reply has been owed for longer than `silence_timeout`."""
        if self._flight:
            self._silence += elapsed
            if self._silence > silence_timeout + (self._replica_timeout if self._waiting_for else 0):
                self._on_failure(NotReady("it has not answered"))

    def _begin_wait(self, confirmations: int) -> bytes:
        self._waiting_for, self._wait_next_for = confirmations, 0
        self._wait_sent_at = now()
        self._flight.append(Request(OWN, (), READ, self._waited))
        return pack_command(("WAIT", confirmations, round(self._replica_timeout * 1000)))

    def _receive(self, reply: Any) -> None:
        self._silence = 0.0
        if reply.__class__ is ReplyError:
            if self._on_refusal(self._flight[0], str(reply)):
                self._flight.popleft()
            return
        request = self._flight.popleft()
        if self._waiting_for and request.kind != READ:
            self._unconfirmed.append((request, reply))
            if (callback := request.callback) is None:
                return
            if request.kind == RELEASE:
                request.answer(reply)
                request.callback = callback if isinstance(callback, _IfItFails) else _IfItFails(callback)
            else:
                request.preview(reply)
        elif (callback := request.callback) is not None:
            request.callback = None
            callback(request, reply)

    def _waited(self, _: Request, reply: Any) -> None:
        if isinstance(reply, int) and reply < self._waiting_for:
            self._on_failure(Unconfirmed(reply, self._waiting_for, self._wait_sent_at))
            return
        self._waiting_for = 0
        if self._wait_next_for:
            self._wire.write(self._begin_wait(self._wait_next_for))
        confirmed, self._unconfirmed = self._unconfirmed, []
        for request, answer in confirmed:
            request.answer(answer if isinstance(reply, int) else copy.copy(reply))
