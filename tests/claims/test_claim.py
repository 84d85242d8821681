"""Each row of the claim's table of transitions, with no I/O: a fake sender, scheduler and clock."""

import math
from concurrent.futures import Future

import pytest

from aiolocks.claims import claim as module
from aiolocks.claims import leases
from aiolocks.claims.claim import Claim, State
from aiolocks.claims.leases import LeasePolicy
from aiolocks.claims.ports import Listener
from aiolocks.protocol import resources
from aiolocks.protocol.claims import Busy, Granted, GrantedItem, Queued, Verdict

BROKEN = OSError("no answer")


class World(Listener):
    """Is the sender, its connection, the scheduler and the listener, and notes what each is told."""

    renewed, waiting = LeasePolicy(30, renews=True), LeasePolicy(3, renews=True)
    connection_epoch, grace_left, wanted = "first", 0.0, True

    def __init__(self):
        self.time, self.sent, self.heard, self.due, self.live = 100.0, [], [], None, set()

    def claim(self, lease=None, request=None, stoppable=False, **keywords):
        self.stoppable = stoppable
        policy = self.renewed if lease is None else leases.fixed(lease)
        request = request or resources.lock("lock", "job", shared=False, relayed=False)
        return Claim(b"id", request, policy, self, self, self, **keywords)

    def waiting_claim(self, **keywords):
        claim = self.claim(**keywords)
        claim.answered(Queued(30), self.time, False)
        return self.settled(claim)

    def confirming_claim(self):
        claim = self.waiting_claim()
        claim.hear(Granted(7))
        return self.settled(claim)

    def held_claim(self, **keywords):
        claim = self.claim(**keywords)
        claim.answered(Granted(7), self.time, False)
        return self.settled(claim)

    def settled(self, claim):
        self.sent, self.heard = [], []
        return claim

    def examine(self, claim):
        """Come back as the watchdog would, and say whether the claim wants renewing."""
        self.time, self.due = self.due or self.time + 10, None
        return claim.examine(self.time)

    def connection(self, request):
        return self

    def problem(self, request):
        return None

    def drain(self):
        pass

    def acquire(self, claim, queue_ttl, label, parent):
        self.sent.append("acquire and queue" if queue_ttl else "acquire")
        return "in flight"

    def confirm(self, claim, before_entry):
        self.sent.append("confirm first" if before_entry else "confirm")

    def amend(self, claim, change, on_answer):
        self.sent.append(change.verb.decode())
        self.answer_amendment = on_answer

    def release(self, claim, outcome, at_least):
        self.sent.append(f"release after {at_least}" if at_least else "release")

    def tidy(self, claim):
        self.sent.append("tidy")

    def add(self, claim):
        self.live.add(claim)

    def remove(self, claim):
        self.live.discard(claim)

    def watch(self, claim, at, slack):
        self.due = at

    def can_be_stopped(self):
        return self.stoppable

    def is_wanted(self):
        return self.wanted

    def on_queued(self):
        self.heard.append("queued")

    def on_granted(self):
        self.heard.append("granted")

    def on_busy(self, busy):
        self.heard.append("busy")

    def on_lapsed(self, late):
        self.heard.append("late" if late else "lapsed")

    def on_failed(self, error):
        self.heard.append("failed")

    def on_lost(self, reason, deadline, evicted):
        self.heard.append("evicted" if evicted else "lost")
        self.reason, self.notice = reason, deadline - self.time


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(module, "now", lambda: world.time)
    return world


def outcome(world, claim):
    assert (claim in world.live) or claim.state in (State.ENDED, State.LOST)
    return claim.state, world.sent, world.heard


@pytest.mark.parametrize(("waits", "sent"), [(True, "acquire and queue"), (False, "acquire")])
def test_a_new_claim_asks(world, waits, sent):
    assert outcome(world, world.claim(waits=waits)) == (State.ASKING, [sent], [])


@pytest.mark.parametrize(
    ("answer", "resent", "expected"),
    [
        (Granted(7), False, (State.HELD, [], ["granted"])),
        (Queued(30), False, (State.WAITING, [], ["queued"])),
        (Busy(1, 0, ()), False, (State.ENDED, [], ["busy"])),
        (Busy(1, 0, ()), True, (State.ENDED, ["release"], ["busy"])),
        (Verdict.GONE, False, (State.ENDED, [], ["lapsed"])),
        (Verdict.ASK_AGAIN, False, (State.ENDED, [], ["lapsed"])),
        (BROKEN, False, (State.ENDED, ["release"], ["failed"])),
    ],
)
def test_each_answer_to_the_acquire(world, answer, resent, expected):
    claim = world.settled(world.claim())
    claim.answered(answer, world.time, resent)
    assert outcome(world, claim) == expected


def test_a_lease_is_counted_from_the_sending(world):
    claim = world.claim(lease=10)
    claim.answered(Granted(7), world.time - 4, False)
    assert (claim.token, claim.valid_until - world.time) == (7, pytest.approx(5.875))


def test_a_grant_that_comes_after_its_lease_is_given_back(world):
    claim = world.settled(world.claim(lease=10))
    claim.answered(Granted(7), world.time - 10, False)
    assert outcome(world, claim) == (State.ENDED, ["release"], ["late"])


def test_ownerless_permits_have_no_lease(world):
    claim = world.held_claim(request=resources.ownerless_permits(b"Cseats", 1, None))
    assert (claim.valid_until, claim.examine(world.time, out_of_touch=True)) == (math.inf, False)


@pytest.mark.parametrize(("resent", "state"), [(False, State.HELD), (True, State.CONFIRMING)])
def test_a_message_that_overtakes_the_reply_counts_unless_the_acquire_was_resent(world, resent, state):
    claim = world.claim(stoppable=True)
    claim.hear(Granted(7))
    assert claim.state is State.ASKING
    claim.answered(Queued(30), world.time, resent)
    assert claim.state is state


def test_a_waiting_claim_is_refreshed_one_request_at_a_time(world):
    claim = world.waiting_claim()
    assert (world.examine(claim), claim.examine(world.time), claim.renewing) == (True, False, world.waiting)
    claim.refreshed(Queued(0.2), world.time)
    assert (claim.state, world.due - world.time) == (State.WAITING, pytest.approx(0.201))


def test_a_caller_that_can_be_stopped_enters_on_the_message(world):
    claim = world.waiting_claim(stoppable=True)
    claim.hear(Granted(7))
    assert outcome(world, claim) == (State.HELD, ["confirm"], ["granted"])
    assert claim.valid_until < world.time + 3
    claim.renewed(7, world.time, False)
    assert claim.confirmed and claim.valid_until > world.time + 29


@pytest.mark.parametrize("first_try", [None, BROKEN])
def test_a_fixed_lease_that_entered_on_the_message_runs_its_term_from_then(world, first_try):
    claim = world.waiting_claim(stoppable=True, lease=10)
    claim.hear(Granted(7))
    assert outcome(world, claim) == (State.HELD, ["confirm"], ["granted"])
    if first_try:
        claim.renewed(first_try, world.time, False)
        assert world.examine(claim) and claim.renewing.lease == 10
    claim.renewed(7, world.time, False)
    while claim.state is State.HELD:
        assert not world.examine(claim)
    assert (world.reason, world.time) == ("its lease ran out", pytest.approx(109.875, abs=0.01))


def test_a_fixed_lease_no_longer_than_a_waiters_term_is_confirmed_first(world):
    claim = world.waiting_claim(stoppable=True, lease=3)
    claim.hear(Granted(7))
    assert outcome(world, claim) == (State.CONFIRMING, ["confirm first"], [])


@pytest.mark.parametrize("lease", [None, 3.1, 600])
def test_it_is_stopped_with_time_to_spare_if_its_confirmation_never_comes(world, lease):
    claim = world.waiting_claim(stoppable=True, lease=lease)
    claim.hear(Granted(7))
    while claim.state is State.HELD:
        world.examine(claim)
    assert world.notice > 0.9


@pytest.mark.parametrize("why", ["cannot be stopped", "at_least", "a new connection", "an old message"])
def test_anyone_else_confirms_first(world, why):
    claim = world.waiting_claim(stoppable=why != "cannot be stopped", at_least=60 * (why == "at_least"))
    world.connection_epoch = "second" if why == "a new connection" else "first"
    world.time += 2 * (why == "an old message")
    claim.hear(Granted(7))
    assert outcome(world, claim) == (State.CONFIRMING, ["confirm first"], [])


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (7, (State.HELD, [], ["granted"])),
        (Verdict.GONE, (State.ENDED, ["release"], ["lapsed"])),
        (Verdict.EVICTED, (State.ENDED, ["release"], ["lapsed"])),
        (BROKEN, (State.ENDED, ["release"], ["failed"])),
    ],
)
def test_each_answer_to_the_confirmation(world, answer, expected):
    claim = world.confirming_claim()
    claim.renewed(answer, world.time, False)
    assert outcome(world, claim) == expected


@pytest.mark.parametrize(("token", "state"), [(7, State.HELD), (8, State.ENDED)])
def test_an_item_is_not_entered_if_it_was_granted_afresh_since_the_message(world, token, state):
    claim = world.waiting_claim()
    claim.hear(GrantedItem(7))
    claim.renewed(token, world.time, True)
    assert claim.state is state


@pytest.mark.parametrize(("answer", "heard"), [(Verdict.GONE, "lapsed"), (BROKEN, "failed")])
def test_a_refresh_that_fails_ends_it(world, answer, heard):
    claim = world.waiting_claim()
    claim.refreshed(answer, world.time)
    assert outcome(world, claim) == (State.ENDED, ["release"], [heard])


@pytest.mark.parametrize("make", ["claim", "waiting_claim", "confirming_claim"])
def test_an_eviction_before_entry_ends_it(world, make):
    claim = world.settled(getattr(world, make)())
    claim.hear(Verdict.EVICTED)
    assert outcome(world, claim) == (State.ENDED, ["release"], ["lapsed"])


def test_a_held_claim_is_renewed_each_third_of_its_lease(world):
    claim = world.held_claim()
    for moment in 110, 120, 130, 140:
        assert (world.examine(claim), world.time) == (True, pytest.approx(moment))
        claim.renewed(7, world.time, False)
    assert outcome(world, claim) == (State.HELD, [], [])


@pytest.mark.parametrize("renewals", ["are not answered", "fail"])
def test_its_holder_gets_a_sixth_of_the_lease_as_notice_when_renewals(world, renewals):
    claim = world.held_claim()
    while claim.state is State.HELD:
        if world.examine(claim) and renewals == "fail":
            claim.renewed(BROKEN, 0, False)
    assert outcome(world, claim) == (State.LOST, [], ["lost"])
    assert world.notice == pytest.approx(5, abs=0.05)


def test_one_that_merely_wakes_late_renews(world):
    claim, world.due = world.held_claim(), 127
    assert world.examine(claim)
    claim.renewed(7, world.time, False)
    world.examine(claim)
    assert outcome(world, claim) == (State.HELD, [], [])


def test_a_fixed_lease_runs_its_term_and_a_long_one_is_only_asked_about(world):
    claim, asked = world.held_claim(lease=35), 0
    end = claim.valid_until
    while claim.state is State.HELD:
        if world.examine(claim):
            asked += 1
            claim.renewed(7, world.time, False)
    assert (asked, world.time, world.reason) == (2, pytest.approx(end, abs=0.01), "its lease ran out")


def test_a_claim_that_is_gone_gets_what_is_left_of_the_grace(world):
    claim, world.grace_left = world.held_claim(), 2.0
    world.examine(claim)
    claim.renewed(Verdict.GONE, world.time, False)
    assert outcome(world, claim) == (State.LOST, [], ["lost"])
    assert world.notice == pytest.approx(2, abs=0.05)


def test_an_evicted_claim_is_not_released_but_says_how_long_it_needs(world):
    claim = world.held_claim(lease=3600)
    claim.hear(Verdict.EVICTED)
    assert outcome(world, claim) == (State.LOST, ["heard"], ["evicted"])
    assert world.notice == pytest.approx(5, abs=0.05)


def test_a_claim_that_nobody_could_release_is_left_to_lapse(world):
    claim, world.wanted = world.held_claim(), False
    assert not world.examine(claim)
    assert outcome(world, claim) == (State.LOST, [], ["lost"])
    world.examine(claim)
    assert (world.sent, world.live) == (["tidy"], set())


def test_a_late_answer_does_not_bring_back_a_lost_claim(world):
    claim = world.held_claim()
    world.examine(claim)
    world.time = 130
    assert not claim.is_sure()
    claim.renewed(7, 129, False)
    assert (claim.state, claim.is_sure()) == (State.LOST, False)


def test_an_extension_counts_once_it_is_answered(world):
    claim, answered = world.held_claim(lease=1), Future()
    claim.extend(100, answered)
    assert claim.valid_until < 101 < claim.lasts_until
    world.answer_amendment(100.0, world.time)
    assert answered.result() is True and claim.valid_until > 198


@pytest.mark.parametrize("make", ["claim", "waiting_claim", "confirming_claim", "held_claim"])
@pytest.mark.parametrize(("step", "sent"), [(Claim.end, ["release"]), (Claim.forget, [])])
def test_any_claim_can_be_ended_or_forgotten(world, make, step, sent):
    claim = world.settled(getattr(world, make)())
    step(claim)
    claim.hear(Granted(7))
    assert (*outcome(world, claim), world.live) == (State.ENDED, sent, [], set())


@pytest.mark.parametrize(("linger", "sent"), [(True, "release after 60"), (False, "release")])
def test_at_least_applies_only_to_a_hold_that_was_used(world, linger, sent):
    world.held_claim(at_least=60).end(linger=linger)
    assert world.sent == [sent]
