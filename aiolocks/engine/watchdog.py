"""Renews held claims and refreshes waiting ones in batches, and ends those past their deadline."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import heapq
import math
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any

from aiolocks.clock import now
from aiolocks.engine.claim import CONFIRMING, HELD, LOST, WAITING, Claim
from aiolocks.engine.terms import grain_for, restoring
from aiolocks.link.link import Link
from aiolocks.link.request import GRANT, WRITE, Request
from aiolocks.scripts import layout, registry

if TYPE_CHECKING:
    from aiolocks.engine.engine import Engine

_PER_TURN = 1500  # claims looked at in one turn of the loop
_PER_SCRIPT = 100
_RETRY = 0.1


class Watchdog:
    """Each claim is in one slot of a schedule, under the time when it next needs looking at.

    Slots come due in a timer's callback, not in a task, so that after a stall a holder is cancelled
    before its own code runs again.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._slots: dict[float, dict[Claim, None]] = {}
        self._times: list[float] = []  # a heap of the slots' keys
        self._timer: asyncio.TimerHandle | None = None
        self._armed_for = math.inf
        self._context = contextvars.Context()
        self._rechecks: dict[Link, list[Claim]] = {}
        self._relabels: list[Claim] = []

    def watch(self, claim: Claim, at: float, grain: float) -> None:
        """Look at a claim at `at`, or up to `grain` before."""
        at += claim.want.bucket * 1e-7 - at % grain  # a slot for each bucket makes for full batches
        slot = self._slots.get(at)
        if slot is None:
            slot = self._slots[at] = {}
            heapq.heappush(self._times, at)
            if at < self._armed_for:
                self._arm(at)
        if claim.slot is not None:
            del claim.slot[claim]
        slot[claim] = None
        claim.slot = slot

    def watch_until(self, claim: Claim, at: float) -> None:
        """Look at a claim as soon as `at` has passed."""
        self.watch(claim, at + 0.001, 0.001)

    def unwatch(self, claim: Claim) -> None:
        if claim.slot is not None:
            del claim.slot[claim]
            claim.slot = None

    def recheck(self, link: Link) -> None:
        """Ask now about every claim behind a link: it has been out of touch."""
        if self._engine.claims:
            self._rechecks[link] = list(self._engine.claims.values())
            self._arm(now())

    def relabel_soon(self, claim: Claim) -> None:
        """If a relayed claim is held for long, let the server know its latest holder and token."""
        self._relabels.append(claim)

    def confirm(self, claim: Claim, kind: int) -> None:
        """Raise an offered claim to its full term."""
        claim.renewing = claim.terms
        term = claim.first_term() if claim.at_least else claim.terms.packed
        self._send(registry.RENEW, kind, [claim], [claim.want.field, claim.id, term])

    def tick(self) -> None:
        if now() >= self._armed_for:  # the loop's own clock stands still while the machine sleeps
            self._arm(now())
        relabels, self._relabels = self._relabels, []
        for claim in relabels:
            if claim.state == HELD and claim.owner is not None:
                claim.amend(
                    b"token", b"%d" % claim.token, layout.label(self._engine.origin, claim.owner.get_name())
                )

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._armed_for = -math.inf

    def _arm(self, at: float) -> None:
        if self._armed_for != -math.inf:
            if self._timer is not None:
                self._timer.cancel()
            self._armed_for = at
            self._timer = self._engine.loop.call_later(at - now(), self._fire, context=self._context)

    def _fire(self) -> None:
        moment, due = now(), list[Claim]()
        while self._times and self._times[0] <= moment and len(due) < _PER_TURN:
            slot = self._slots[self._times[0]]
            for _ in range(min(len(slot), _PER_TURN - len(due))):
                claim, _ = slot.popitem()
                claim.slot = None
                due.append(claim)
            if not slot:
                del self._slots[heapq.heappop(self._times)]

        self._armed_for = moment  # no timer is needed for what is scheduled meanwhile
        batches: tuple[dict[int, list[Claim]], ...] = defaultdict(list), defaultdict(list)
        self._examine(due, moment, False, *batches)
        if self._rechecks:
            link, claims = self._rechecks.popitem()
            links = self._engine.router.links
            leased = [claim for claim in claims[-_PER_TURN:] if claim.valid_until != math.inf]
            self._examine(
                [claim for claim in leased if links[claim.want.bucket] is link], moment, True, *batches
            )
            del claims[-_PER_TURN:]
            if claims:
                self._rechecks[link] = claims
        for script, batch in zip((registry.RENEW, registry.REFRESH), batches, strict=True):
            for claims in batch.values():
                for start in range(0, len(claims), _PER_SCRIPT):
                    self._ask(script, claims[start : start + _PER_SCRIPT])

        self._armed_for = math.inf
        if self._rechecks or self._times:
            self._arm(moment if self._rechecks else self._times[0])

    def _examine(
        self,
        claims: list[Claim],
        moment: float,
        recheck: bool,
        renew: dict[int, list[Claim]],
        refresh: dict[int, list[Claim]],
    ) -> None:
        renewed = self._engine.renewed
        next_renewal = moment + renewed.rest
        for claim in claims:
            state = claim.state
            if state == HELD:
                if moment >= claim.valid_until and not claim.is_sure():
                    continue
                terms = claim.terms
                if claim.renewing is None and (claim.is_wanted() if terms.renews else recheck):
                    left = claim.valid_until - moment
                    claim.renewing = terms if terms.renews and left <= terms.sure else restoring(left)
                    renew[claim.want.bucket].append(claim)
                if claim.state != HELD:
                    continue
                if terms is renewed and next_renewal < claim.valid_until:
                    self.watch(claim, next_renewal, terms.grain)
                elif (left := claim.valid_until - moment) > 0.1:
                    self.watch(claim, claim.valid_until, grain_for(left))
                else:
                    self.watch_until(claim, claim.valid_until)
            elif state == WAITING and claim.renewing is None:
                claim.renewing = self._engine.waiting
                refresh[claim.want.bucket].append(claim)
            elif state == LOST and not recheck:
                # By now it has probably lapsed. If not, someone has extended it by its id.
                self._engine.claims.pop(claim.id, None)
                self._engine.nudge(claim.want.field)

    def _ask(self, script: bytes, claims: list[Claim]) -> None:
        arguments: list[bytes] = []
        for claim in claims:
            assert claim.renewing is not None
            arguments += claim.want.field, claim.id, claim.renewing.packed
        self._send(script, WRITE if script is registry.RENEW else GRANT, claims, arguments)

    def _send(self, script: bytes, kind: int, claims: list[Claim], arguments: list[bytes]) -> None:
        router, bucket = self._engine.router, claims[0].want.bucket
        handler = self._renewed if script is registry.RENEW else self._refreshed
        command = (b"EVALSHA", script, b"1", router.keys[bucket], *arguments)
        router.send(Request(bucket, command, kind, partial(handler, claims)))

    def _renewed(self, claims: list[Claim], request: Request, reply: Any) -> None:
        if isinstance(reply, list):
            for claim, token in zip(claims, reply, strict=True):
                claim.renewed(request, token)
            return
        for claim in claims:
            claim.renewing = None
            if claim.state == HELD:
                self.watch_until(claim, min(now() + _RETRY, claim.valid_until))
            elif claim.state == CONFIRMING and claim.asker is not None:
                claim.asker.fail(copy.copy(reply))

    def _refreshed(self, claims: list[Claim], request: Request, reply: Any) -> None:
        for index, claim in enumerate(claims):
            if claim.state == WAITING and claim.asker is not None:
                claim.renewing = None
                if reply.__class__ is list:
                    claim.refreshed(request.sent_at, reply[index])
                else:
                    claim.asker.fail(copy.copy(reply))
