"""Sends the steps of claims that are stored in our own format."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from aiolocks.calls import Calls
from aiolocks.claims.claim import HELD, Claim, finish_renewals
from aiolocks.claims.leases import LeasePolicy
from aiolocks.claims.ports import Connection, Outcome
from aiolocks.clock import now
from aiolocks.errors import UnavailableError
from aiolocks.link.request import GRANT, RELEASE, RENEWAL, Request
from aiolocks.protocol import claims as protocol
from aiolocks.protocol import inspection, layout
from aiolocks.protocol.claims import Amendment, Parent, Released, Verdict
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import Info
from aiolocks.tasks import ignore
from aiolocks.topology.router import Router

log = logging.getLogger("aiolocks")

_DONE: Final = Released.DONE


class _Acquire(Request):
    __slots__ = ("claim",)

    claim: Claim

    def answered(self, reply: Any) -> None:
        claim = self.claim
        if isinstance(reply, Exception):
            claim.answered(reply, 0.0, self.copies > 1)
        else:
            claim.answered(protocol.read_acquire(claim.request.field, reply), self.sent_at, self.copies > 1)


class Release(Request):
    """It is sent again for as long as what it undoes could last."""

    __slots__ = ("claim", "give_up_at", "missing_proves_loss", "outcome", "router")

    claim: Claim
    router: Router
    outcome: Outcome | None
    give_up_at: float
    missing_proves_loss: bool  # the server could have been asked while the claim was surely held

    def answered(self, reply: Any) -> None:
        claim, outcome, self.outcome = self.claim, self.outcome, None
        was_held = True
        if isinstance(reply, Exception):
            if outcome is not None:
                log.warning(
                    "%r could not be released, and may stay for its lease: %s", claim.request.name, reply
                )
            self.give_up_at = self.give_up_at or _longest_life(claim)
            if type(reply) is UnavailableError and now() < self.give_up_at:
                self.callback = Release.answered
                self.router.send(self)
        elif (released := protocol.read_release(reply)) is not _DONE:
            if released is Released.MORE_TO_GRANT:
                claim.sender.tidy(claim)
            else:
                was_held = not (self.missing_proves_loss and self.copies == 1 and now() < claim.valid_until)
        if outcome is not None and not outcome.done():
            outcome.set_result(was_held)


def _longest_life(claim: Claim) -> float:
    if claim.request.demand.consumes_permits:
        return math.inf
    return max(now() + max(claim.policy.lease, claim.at_least), claim.valid_until, claim.lasts_until)


def first_term(claim: Claim) -> bytes:
    return layout.micros(max(claim.policy.lease, claim.at_least))


class ScriptSender:
    """The `Sender` for every primitive of ours."""

    def __init__(self, router: Router, calls: Calls) -> None:
        self._router, self._calls = router, calls

    def connection(self, request: ResourceRequest) -> Connection:
        return self._router.links[request.bucket]

    def problem(self, request: ResourceRequest) -> str | None:
        link = self._router.links[request.bucket]
        return f"Redis at {link.endpoint}: {link.problem}" if link.wire is None else None

    def acquire(
        self, claim: Claim, queue_ttl: LeasePolicy | None, label: bytes, parent: Parent | None
    ) -> Any:
        router, request = self._router, claim.request
        term = first_term(claim) if claim.at_least else claim.policy.packed
        command = protocol.acquire(
            router.keys[request.bucket],
            request,
            claim.id,
            term,
            None if queue_ttl is None else queue_ttl.packed,
            label,
            parent,
            queue_ttl is not None or claim.listener.wants_holders(),
        )
        # A callback is given its request, so a plain function will do. A bound one would make a cycle.
        sent = _Acquire(request.bucket, command, GRANT, _Acquire.answered)
        sent.claim = claim
        router.send(sent)
        return sent

    def refresh(self, claims: Sequence[Claim]) -> None:
        bucket = claims[0].request.bucket
        command = protocol.refresh(self._router.keys[bucket], *_columns(claims))
        self._router.send(Request(bucket, command, GRANT, partial(_refreshed, claims)))

    def renew(self, claims: Sequence[Claim]) -> None:
        bucket = claims[0].request.bucket
        command = protocol.renew(self._router.keys[bucket], *_columns(claims))
        self._router.send(Renewal(bucket, command, RENEWAL, claims))

    def confirm(self, claim: Claim, before_entry: bool) -> None:
        request, term = claim.request, first_term(claim) if claim.at_least else claim.policy.packed
        command = protocol.renew(self._router.keys[request.bucket], [request.field], [claim.id], [term])
        if before_entry:
            self._router.send(Renewal(request.bucket, command, GRANT, [claim]))
        else:  # the caller's code runs next, and may block the loop
            self._router.send(Renewal(request.bucket, command, RENEWAL, [claim]), at_once=True)

    def amend(
        self, claim: Claim, change: Amendment, on_answer: Callable[[float | Verdict | Exception, float], None]
    ) -> None:
        self._calls.send(change.on(claim.request.field, claim.id), on_answer)

    def release(self, claim: Claim, outcome: Outcome | None, at_least: float) -> None:
        router, request, bars = self._router, claim.request, claim.may_be_duplicated
        if (acquire := claim.unanswered) is not None:
            acquire.callback = None
            if not acquire.copies:
                return
            bars = acquire.copies > 1
        key, link = router.keys[request.bucket], router.links[request.bucket]
        command = protocol.release(key, request.field, claim.id, claim.passes and claim.token, at_least, bars)
        sent = Release(request.bucket, command, RELEASE, Release.answered)
        sent.claim, sent.router, sent.outcome, sent.give_up_at = claim, router, outcome, 0.0
        sent.missing_proves_loss = link.wire is not None
        if acquire is not None:  # on another connection, it could overtake the acquire
            sent.elsewhere = acquire.wire, protocol.release(key, request.field, claim.id, bars=True)
        # If it had to wait, someone probably waits now.
        router.send(sent, claim.epoch is not None and outcome is not None)

    def tidy(self, claim: Claim) -> None:
        self._calls.send(inspection.usage(claim.request.field), ignore)

    def inspect(self, request: ResourceRequest, on_answer: Callable[[Info | Exception, float], None]) -> None:
        self._calls.send(inspection.info(request.field), on_answer)


def _columns(claims: Sequence[Any]) -> tuple[list[bytes], list[bytes], list[bytes]]:
    return [c.request.field for c in claims], [c.id for c in claims], [c.renewing.packed for c in claims]


def _refreshed(claims: Sequence[Claim], request: Request, reply: Any) -> None:
    if isinstance(reply, Exception):
        for claim in claims:
            claim.refreshed(copy.copy(reply), 0.0)
    else:
        for claim, answer in zip(claims, protocol.read_refresh(reply), strict=True):
            claim.refreshed(answer, request.sent_at)


class Renewal(Request):
    """Renews a batch of claims. A holder whose claim is gone hears of it without waiting for replicas.

    Just after a failover they may confirm nothing for longer than the grace.
    """

    __slots__ = ("claims", "told")

    def __init__(
        self, bucket: int, command: layout.Command | bytes, kind: int, claims: Sequence[Claim]
    ) -> None:
        Request.__init__(self, bucket, command, kind, type(self).answered)
        self.claims = claims
        self.told: set[Claim] = set()

    def preview(self, reply: Any) -> None:
        for claim, answer in zip(self.claims, protocol.read_renew(reply), strict=True):
            if answer is Verdict.GONE and claim.state is HELD and claim not in self.told:
                self.told.add(claim)
                claim.renewed(answer, self.sent_at, self.copies > 1)

    def answered(self, reply: Any) -> None:
        claims, resent = self.claims, self.copies > 1
        if isinstance(reply, Exception):
            for claim in claims:
                if claim not in self.told:
                    claim.renewed(copy.copy(reply), 0.0, resent)
        elif not self.told:
            finish_renewals(claims, protocol.read_renew(reply), self.sent_at, resent)
        else:
            for claim, answer in zip(claims, protocol.read_renew(reply), strict=True):
                if claim not in self.told:
                    claim.renewed(answer, self.sent_at, resent)
