"""Watches the waits of every client in one event loop, and carries their notes to and from Redis.

A task may hold a lock through one client and wait through another, so a loop's clients share one detector.
Callers tell it nothing. A few times a second it reads the ownership tables, so an acquisition that does not
have to wait costs nothing more.
"""

import asyncio
import contextlib
import heapq
import itertools
import logging
import math
import secrets
import time
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Final

from aiolocks import clock
from aiolocks.calls import Calls
from aiolocks.claims.attempt import Attempt, Claimant
from aiolocks.claims.claim import WAITING, Claim
from aiolocks.clock import now
from aiolocks.deadlocks import own_threads, waits
from aiolocks.deadlocks.chase import Chase, GiveWay, Way, cost_of_giving_way
from aiolocks.deadlocks.waits import CompositeWait, Wait
from aiolocks.events import report
from aiolocks.holds import threads
from aiolocks.holds.claim_hold import ClaimHold
from aiolocks.holds.ownership import Asking, Key
from aiolocks.lifecycle import OPEN
from aiolocks.protocol import deadlocks as protocol
from aiolocks.protocol.deadlocks import Check, Cost, Hop, Note, Probe, Question, Reply, Waiting, Witness
from aiolocks.tasks import describe, ignore

log = logging.getLogger("aiolocks")

_LOOK_EVERY: Final = 0.2
_LOOK_AGAIN: Final = 1.0  # at a caller that is not stuck, or whose holds may end without it
_MOST_ROUTINE: Final = 10  # probes at one look, so that a crowd's probes cannot slow its locks
_REST_PER_CLAIM: Final = 1e-5  # seconds between surveys, each of which reads every claim
_REPLIES_GET: Final = 0.5  # seconds; 0.1.0 and a frozen process send none
_LONGEST_NAME: Final = 200  # in a note


@dataclass(frozen=True, slots=True, eq=False)
class Party:
    """What the detector needs of one client."""

    client_id: bytes
    place: str  # the same for every client of these locks
    claimant: Claimant
    calls: Calls
    claims: Mapping[bytes, Claim]
    asking: Mapping[Key, Asking]


@dataclass(slots=True, eq=False)
class _Case:
    """A wait that has been seen twice."""

    party: Party
    wait: Wait
    chase: Chase
    holds: list[ClaimHold] | None = None  # its caller's, which cannot grow while it is stuck

    def waiting(self) -> Waiting | None:
        """None while Redis has yet to answer, or once it has granted."""
        attempt = self.wait.attempt
        claim, request = attempt.claim, attempt.request
        if attempt.future.done() or not attempt.waits or (claim is not None and claim.state is not WAITING):
            return None
        return Waiting(request.field, None if claim is None else claim.id, request.is_shared)


class Detector:
    """Finds and breaks the deadlocks that the callers in one event loop are part of."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._parties: dict[Party, set[Asking]] = {}  # with the requests that it had at the last look
        self._cases: dict[Asking, _Case] = {}
        self._by_acquirer: defaultdict[int, dict[_Case, None]] = defaultdict(dict)
        self._looked_at = self._time_of_day = self._next_survey = self._next_threads = 0.0
        self._numbers = itertools.count(1)
        self._questions: dict[int, asyncio.Queue[Reply]] = {}

    def join(self, party: Party) -> None:
        self._parties[party] = set()

    def leave(self, party: Party) -> None:
        self._parties.pop(party, None)

    def tick(self) -> None:
        if now() - self._looked_at >= _LOOK_EVERY:
            self._loop.call_soon(self._look)  # apart from the task that renews leases

    # Keeping up with the waits.

    def _look(self) -> None:
        if now() - self._looked_at < _LOOK_EVERY:
            return
        self._update_cases(since=self._looked_at)  # a new case was in the tables by then
        self._looked_at = moment = now()
        self._time_of_day = time.time()  # one for all, so that waits of one age are no news to each other
        if moment >= self._next_threads:
            self._next_threads = moment + _LOOK_AGAIN
            self._free_own_threads()
        due = [case for case in self._cases.values() if case.chase.due <= moment]
        self._survey([case for case in due if case.holds is None and self._is_stuck(case)])
        routine = [case for case in due if not case.chase.is_urgent]
        for case in due:
            if case.chase.is_urgent:
                self._probe_if_due(case)
        for case in heapq.nsmallest(_MOST_ROUTINE, routine, key=lambda case: case.chase.due):
            self._probe_if_due(case)

    def _update_cases(self, since: float) -> None:
        old, self._cases = self._cases, {}
        new: list[tuple[Party, Attempt]] = []
        composites: list[CompositeWait] = []
        for party, earlier in list(self._parties.items()):
            present = set(party.asking.values() if party.claimant.lifecycle.phase is OPEN else ())
            self._parties[party] = present
            for request in present & earlier:
                if request in old:
                    self._cases[request] = old.pop(request)
                elif isinstance(request, Attempt) and not request.request.is_foreign:
                    new.append((party, request))
                elif isinstance(request, CompositeWait):
                    composites.append(request)
        for case in old.values():
            for key in case.wait.acquirers:
                del self._by_acquirer[key][case]
                if not self._by_acquirer[key]:
                    del self._by_acquirer[key]
        for party, wait in waits.of_attempts(new, composites):
            case = self._cases[wait.attempt] = _Case(party, wait, Chase(secrets.randbits(62), since))
            for key in wait.acquirers:
                self._by_acquirer[key][case] = None

    def _free_own_threads(self) -> None:
        """End each blocking wait whose thread is awaited by the holder that is in its way."""
        cases = [case for case in self._cases.values() if case.wait.thread_id and case.waiting()]
        others = [detector for detector in _all_detectors() if detector is not self] if cases else []
        parties = [party for detector in others for party in list(detector._parties)]
        jobs = threads.running_jobs() if parties else {}
        for case in cases:
            if (job := jobs.get(case.wait.thread_id)) is None:
                continue
            nearby = (list(each.claims.values()) for each in parties if each.place == case.party.place)
            if own_threads.is_shut_out(case.wait, job.awaiter, itertools.chain.from_iterable(nearby)):
                name = case.wait.attempt.request.name[:_LONGEST_NAME]
                cycle = f"{_who(case)} waits for {name!r}, which is held by a task that awaits that thread"
                _give_way(case, cycle, Cost.ERROR if case.wait.left() is None else Cost.TIMEOUT)

    def _survey(self, cases: list[_Case]) -> None:
        """Find the holds of these waits' callers."""
        if not cases or now() < self._next_survey:
            return
        found: dict[_Case, list[ClaimHold]] = {case: [] for case in cases}
        for party in self._parties:
            for claim in party.claims.values():
                if not isinstance(hold := claim.listener, ClaimHold):
                    continue
                if hold.blocks or hold.groups or id(hold.acquirer) in self._by_acquirer:
                    for case in self._cases_near(hold):
                        if case in found and claim.request.is_lock and case.wait.has(hold):
                            found[case].append(hold)
        for case, holds in found.items():
            case.holds = holds
        self._next_survey = now() + sum(len(party.claims) for party in self._parties) * _REST_PER_CLAIM

    def _cases_near(self, hold: ClaimHold) -> Collection[_Case]:
        """Includes every wait of whoever has the hold."""
        return {case: None for key in waits.acquirers(hold) for case in self._by_acquirer.get(key, ())}

    def _is_stuck(self, case: _Case) -> bool:
        siblings = self._by_acquirer.get(case.wait.acquirers[0], ())
        return waits.is_stuck(case.wait, (sibling.wait for sibling in siblings))

    # Notes.

    def _probe_if_due(self, case: _Case) -> None:
        if (moment := now()) < case.chase.due or (waiting := case.waiting()) is None:
            return
        if case.holds == []:
            case.chase.due = math.inf
        elif not self._is_stuck(case):
            case.chase.due = moment + _LOOK_AGAIN
        elif case.holds is None:
            return  # until the next survey
        elif any(map(case.wait.keeps, case.holds)):
            self._send(case, waiting, case.chase.next_probe(moment, self._time_of_day))
        else:
            case.chase.due = moment + _LOOK_AGAIN

    def _send(self, case: _Case, waiting: Waiting, note: Probe | Check) -> None:
        note = replace(note, quorum=case.wait.quorum)
        if isinstance(note, Check):
            case.party.calls.send(protocol.to_blocker(waiting, note, note.cycle[note.position].via), ignore)
        else:
            _send_to_all(case.party.calls, waiting, note)

    def receive(self, party: Party, message: bytes) -> None:
        """Take a message that has a note in it."""
        if party.claimant.lifecycle.phase is not OPEN or (delivery := protocol.read_message(message)) is None:
            return
        note = delivery.note
        if isinstance(note, Reply) and note.number in self._questions:
            self._questions[note.number].put_nowait(note)
        for claim in filter(None, map(party.claims.get, delivery.claim_ids)):
            if isinstance(note, Question):
                self._answer(party, claim, note)
            elif not isinstance(note, Reply):
                for case, way in list(self._stuck_behind(claim, note.quorum, delivery.crowded)):
                    self._step(case, way, claim, note)

    def _stuck_behind(self, claim: Claim, quorum: str, crowded: bool) -> Iterator[tuple[_Case, Way]]:
        """The waits that must end before a claim is out of the way of a note's sender."""
        listener = claim.listener
        if isinstance(listener, Attempt):
            # A Redlock can do without any one queue, and leaves one when it does.
            if (case := self._cases.get(listener)) is not None and not quorum and not case.wait.quorum:
                yield case, Way.QUEUES_WITH_OTHERS if crowded else Way.QUEUES
        elif isinstance(listener, ClaimHold) and (not quorum or waits.is_vote_of(listener, quorum)):
            for case in self._cases_near(listener):
                if case.wait.keeps(listener) and self._is_stuck(case):
                    yield case, Way.HOLDS_FOR_NOW if case.wait.is_member(listener) else Way.HOLDS

    def _step(self, case: _Case, way: Way, claim: Claim, note: Probe | Check) -> None:
        if (waiting := case.waiting()) is None:
            return
        wait, chase = case.wait, case.chase
        outcome: Probe | Check | GiveWay | None = note
        if isinstance(note, Probe):
            left = wait.left()
            hop = Hop(chase.id, claim.id.decode(), cost_of_giving_way(way, left, wait.can_retry), left or 0.0)
            outcome = chase.on_probe(note, hop, way, now())
            if chase.is_urgent and chase.has_probed:
                self._probe_if_due(case)
        if isinstance(outcome, Check):
            blocks, wants = (
                request.name[:_LONGEST_NAME] for request in (claim.request, wait.attempt.request)
            )
            outcome = chase.on_check(outcome, Witness(_who(case), blocks, way.is_hold, wants), now())
        if isinstance(outcome, GiveWay):
            _give_way(case, outcome.description, Cost(outcome.cost))
        elif outcome is not None:
            self._send(case, waiting, outcome)

    # What holders are waiting for.

    async def ask(self, party: Party, field: bytes, claim_ids: Collection[str]) -> dict[str, tuple[str, ...]]:
        """Give, for each of these holders that replies in time, the names of the locks that it waits for."""
        number, found = next(self._numbers), dict[str, tuple[str, ...]]()
        replies = self._questions[number] = asyncio.Queue[Reply]()
        try:
            question = Question(party.client_id.decode(), number)
            party.calls.send(
                protocol.to_blockers(Waiting(field), question), ignore
            )  # as many as `info` lists
            with contextlib.suppress(TimeoutError):
                async with clock.timeout(_REPLIES_GET):
                    while not found.keys() >= set(claim_ids):
                        reply = await replies.get()
                        found[reply.claim_id] = reply.names
        finally:
            del self._questions[number]
        return found

    def _answer(self, party: Party, claim: Claim, question: Question) -> None:
        names: set[str] = set()
        if isinstance(hold := claim.listener, ClaimHold):
            cases = [case for case in self._cases_near(hold) if case.waiting() and case.wait.has(hold)]
            names = {case.wait.attempt.request.name for case in cases}
        reply = Reply(question.number, claim.id.decode(), tuple(sorted(names)[:10]))
        party.calls.send(protocol.to_client(claim.request.field, reply, question.client), ignore)


def _send_to_all(calls: Calls, waiting: Waiting, note: Note, resume: bytes | None = None) -> None:
    def answered(more: bytes | Exception | None, _: float) -> None:
        if isinstance(more, bytes):
            _send_to_all(calls, waiting, note, more)

    calls.send(protocol.to_blockers(waiting, note, resume), answered)


def _who(case: _Case) -> str:
    host, pid = case.party.claimant.origin.split()
    caller = case.wait.caller
    return f"{host!r} pid {pid} task {'' if caller is None else describe(caller)[:64]!r}"


def _give_way(case: _Case, cycle: str, cost: Cost) -> None:
    request = case.wait.attempt.request
    how = {Cost.RETRY: "lets go and tries again", Cost.TIMEOUT: "times out early"}.get(cost)
    log.warning("Deadlock: %s. The first of these %s", cycle, how or "gets DeadlockError")
    case.wait.give_way(cycle, retries=cost is Cost.RETRY)
    waited = now() - case.chase.since
    report(
        case.party.claimant.on_event, "deadlock", request.name, request.demand.primitive, waited, reason=cycle
    )


# By the loop's id: a loop as a key would be kept for ever, since its tasks refer to its detector.
_detectors: weakref.WeakValueDictionary[int, Detector] = weakref.WeakValueDictionary()


def detector_for(loop: asyncio.AbstractEventLoop) -> Detector:
    return _detectors.setdefault(id(loop), Detector(loop))


def _all_detectors() -> list[Detector]:
    """Safe while other threads add theirs."""
    return [detector for reference in _detectors.valuerefs() if (detector := reference()) is not None]
