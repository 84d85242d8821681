"""Sends the steps of claims on locks that are stored as another library stores them.

The server keeps no queue for these, and grants nothing in a claim's absence. A claim that finds the lock
taken tries again, for its full term, when a release is announced, when the holder's lease ends, and at each
poll, since some holders announce nothing. It has one try in flight at a time.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Any, Final, cast

from aiolocks.calls import Calls
from aiolocks.claims.claim import HELD, WAITING, Claim
from aiolocks.claims.foreign_waiters import Rooms
from aiolocks.claims.leases import LeasePolicy
from aiolocks.claims.ports import Outcome
from aiolocks.claims.sender import Release, Renewal, ScriptSender, first_term
from aiolocks.clock import now
from aiolocks.link import refusals
from aiolocks.link.failures import Forbidden
from aiolocks.link.link import Link
from aiolocks.link.request import GRANT, READ, RELEASE, RENEWAL, WRITE, Kind, Request
from aiolocks.protocol import foreign
from aiolocks.protocol.claims import Amendment, Granted, Parent, Queued, Verdict
from aiolocks.protocol.foreign import ForeignRequest, Format, Occupied
from aiolocks.protocol.inspection import MOST_LISTED
from aiolocks.protocol.layout import Command
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import Info
from aiolocks.topology.router import Router

POLL: Final = 0.1  # seconds, behind a holder that may announce nothing; redis-py's own waiters do the same
# Between two local holders the lock is left free for a tenth of the first one's time, within these bounds.
# Otherwise the next acquire would follow the release in one write, and no other process could get in.
_LEAST_GAP: Final = 0.001
_MOST_GAP: Final = 0.1


class _Try(Request):
    """One acquire, with what it takes to make another."""

    __slots__ = ("claim", "label", "not_before", "queue_ttl", "rights")

    claim: Claim
    label: bytes
    queue_ttl: bytes | None
    not_before: float  # until then, no announcement brings on the next try
    rights: tuple[Format, bool]  # the format, and whether the server was known to be a cluster


def _request(claim: Claim) -> ForeignRequest:
    return cast(ForeignRequest, claim.request)


def _with_keys(error: Exception, request: ForeignRequest) -> Exception:
    """Redis does not always say which key a user may not use."""
    if isinstance(error, Forbidden) and refusals.forbids_key(str(error)):
        keys = ", ".join(repr(key.decode(errors="replace")) for key in request.keys)
        return Forbidden(f"{error}. This lock needs the keys {keys}")
    return error


def _trust(claim: Claim, sent_at: float) -> None:
    """A Java reader's watchdog may cut any reader's lease down to its own, so count on no more than ours."""
    if _request(claim).is_shared:
        claim.trust_until(sent_at + claim.scheduler.renewed.safe_duration)


class _Renewal(Renewal):
    __slots__ = ()

    def answered(self, reply: Any) -> None:
        super().answered(reply)
        if not isinstance(reply, Exception):
            _trust(self.claims[0], self.sent_at)


class ForeignSender(ScriptSender):
    """The `Sender` for locks that are shared with Redisson or redis-py."""

    def __init__(self, router: Router, calls: Calls) -> None:
        super().__init__(router, calls)
        self._rooms = Rooms(self._wake)
        self._has_rights: set[tuple[Format, bool]] = set()
        self._released: Release | None = None  # the latest release of a claim that was held

    def connection(self, request: ResourceRequest) -> Link:
        return self._router.link_to(request.bucket)

    def send(
        self, request: ResourceRequest, command: Command, kind: Kind, on_reply: Callable[..., None]
    ) -> None:
        """Send any command about a lock. `on_reply` is a `Request`'s callback."""
        self.connection(request)
        self._router.send(Request(request.bucket, command, kind, on_reply))

    # Taking and waiting.

    def acquire(
        self, claim: Claim, queue_ttl: LeasePolicy | None, label: bytes, parent: Parent | None
    ) -> Any:
        self.connection(claim.request)
        sent = self._new_try(claim, None if queue_ttl is None else queue_ttl.packed, label, parent)
        last = self._released
        if (
            queue_ttl is None
            or last is None
            or last.copies
            or last.claim.request.field != claim.request.field
        ):
            self._router.send(sent)
            return sent
        sent.sent_at = moment = now()
        gap = min(max((moment - last.claim.granted_at) / 10, _LEAST_GAP), _MOST_GAP)
        sent.not_before = moment + gap
        asyncio.get_running_loop().call_soon(sent.answer, Occupied(gap, will_announce=True))
        return sent

    def _new_try(self, claim: Claim, queue_ttl: bytes | None, label: bytes, parent: Parent | None) -> _Try:
        request, cluster = _request(claim), self._router.is_cluster
        term = first_term(claim) if claim.at_least else claim.policy.packed
        rights = request.format, cluster
        checks = rights not in self._has_rights
        command = foreign.acquire(request, cluster, claim.id, term, queue_ttl, label, parent, checks)
        sent = _Try(request.bucket, command, GRANT, self._tried)
        sent.claim, sent.label, sent.queue_ttl, sent.not_before, sent.rights = (
            claim,
            label,
            queue_ttl,
            0.0,
            rights,
        )
        return sent

    def _try_again(self, last: _Try) -> None:
        if last.callback is None and (claim := last.claim).state is WAITING:
            sent = self._rooms.of[claim].tries[claim] = self._new_try(claim, last.queue_ttl, last.label, None)
            self._router.send(sent)

    def _wake(self, last: _Try) -> None:
        if now() >= last.not_before:
            self._try_again(last)

    def refresh(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            self._try_again(self._rooms.of[claim].tries[claim])

    def _tried(self, sent: _Try, reply: Any) -> None:
        claim, request, resent = sent.claim, _request(sent.claim), sent.copies > 1
        take = claim.retried if claim.state is WAITING else claim.answered
        if isinstance(reply, Exception):
            take(_with_keys(reply, request), 0.0, resent)
            return
        if not isinstance(answer := reply, Occupied):
            answer = foreign.read_acquire(request, reply)
            self._has_rights.add(sent.rights)
        if isinstance(answer, Occupied):
            room = self._rooms.join(claim, request, sent)
            room.listen_at(self.connection(request).inbox)
            is_first = room.is_first(claim)
            pause = min(answer.left, math.inf if answer.will_announce else POLL) if is_first else math.inf
            take(Queued(pause), sent.sent_at, resent)
            if is_first and room.heard_at >= sent.sent_at:
                self._wake(sent)
            return
        if isinstance(answer, Granted) and claim in self._rooms.of:
            room = self._rooms.leave(claim, request)
            room.wake_all() if request.is_shared else room.wake_first()
        take(answer, sent.sent_at, resent)
        _trust(claim, sent.sent_at)

    # Holding.

    def renew(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            assert claim.renewing is not None
            command = foreign.renew(_request(claim), self._router.is_cluster, claim.id, claim.renewing.packed)
            self._router.send(_Renewal(claim.request.bucket, command, RENEWAL, [claim]))

    def amend(
        self, claim: Claim, change: Amendment, on_answer: Callable[[float | Verdict | Exception, float], None]
    ) -> None:
        def answered(sent: Request, reply: Any) -> None:
            if isinstance(reply, Exception):
                on_answer(reply, 0.0)
            else:
                on_answer(foreign.read_amend(reply), sent.sent_at)
                _trust(claim, sent.sent_at)

        command = foreign.amend(_request(claim), self._router.is_cluster, claim.id, change)
        self.send(claim.request, command, WRITE, answered)

    def release(self, claim: Claim, outcome: Outcome | None, at_least: float) -> None:
        request, cluster, bars = _request(claim), self._router.is_cluster, claim.may_be_duplicated
        trying = claim.unanswered
        if (room := self._rooms.of.get(claim)) is not None:
            trying, was_first = room.tries[claim], room.is_first(claim)
            self._rooms.leave(claim, request)
            if was_first:
                room.wake_first()
        elif trying is not None and not trying.copies:
            trying.callback = None
            return
        if trying is not None:
            trying.callback, bars = None, bars or trying.copies > 1
        command = foreign.release(request, cluster, claim.id, claim.passes and claim.token, at_least, bars)
        sent = Release(request.bucket, command, RELEASE, Release.answered)
        sent.claim, sent.router, sent.outcome, sent.give_up_at = claim, self._router, outcome, 0.0
        sent.missing_proves_loss = self.connection(request).wire is not None
        if trying is not None and trying.copies:  # on another connection, it could overtake the acquire
            sent.elsewhere = trying.wire, foreign.release(request, cluster, claim.id, bars=True)
        self._router.send(sent)
        if claim.state is HELD and request.demand.relayed:
            self._released = sent

    def tidy(self, claim: Claim) -> None:
        """The key's TTL does that."""

    def inspect(self, request: ResourceRequest, on_answer: Callable[[Info | Exception, float], None]) -> None:
        assert isinstance(request, ForeignRequest)

        def answered(sent: Request, reply: Any) -> None:
            on_answer(reply if isinstance(reply, Exception) else foreign.read_info(request, reply), 0.0)

        self.send(request, foreign.inspect(request, MOST_LISTED), READ, answered)
