"""The checker flags each broken promise, and excuses only what the facts account for."""

import pytest

from .checker import FORGOTTEN, FROZEN, REFUSED, REJOINED, RESTARTED, Checker
from .conditions import Spans
from .history import ALL, parse_facts


def hold(worker, token, enter, leave, *, ask=None, until=None, lost=0, weight=ALL, mode="fair", name="x"):
    """The events of one visit. It is sure of its hold for a lease, unless told otherwise."""
    lines = [
        f"{enter if ask is None else ask} {worker} ask {token} {name} {mode} {weight} inf",
        f"{enter} {worker} enter {token} {name} {token} {until or enter + 2}",
    ]
    return lines + [f"{leave} {worker} exit {token} {name} {lost}"] * (leave is not None)


def judge(*visits, facts=()):
    """The promises that were broken, and the excuses that were made."""
    lines = sorted((line for visit in visits for line in visit), key=lambda line: float(line.split()[0]))
    checker = Checker(parse_facts(facts)).check(lines)
    assert len(checker.reports) == checker.violations.total()
    return {*checker.violations, *checker.excused}


def test_spans_measure_their_union():
    spans = Spans([(5, 6), (1, 3), (2, 4)])
    assert (spans.within(0, 10), spans.within(2, 5.5), spans.outside(2, 5.5)) == (4, 2.5, 1)
    assert [spans.touch(*span) for span in ((0, 0.5), (0, 1), (4.2, 4.8), (2, 2), (7, 8))] == [0, 1, 0, 1, 0]


def test_holders_one_after_another_break_nothing():
    assert judge(hold("a", 1, 1, 2), hold("b", 2, 2.1, 3, ask=1.5)) == set()


def test_two_holders_at_once_break_exclusion():
    assert judge(hold("a", 1, 1, 2), hold("b", 2, 1.5, 3)) == {"exclusion"}


@pytest.mark.parametrize(("weight", "verdict"), [(400, set()), (600, {"exclusion"}), (ALL, {"exclusion"})])
def test_weights_are_added_up(weight, verdict):
    assert judge(hold("a", 1, 1, 2, weight=600), hold("b", 2, 1.5, 3, weight=weight)) == verdict


@pytest.mark.parametrize(
    ("first", "facts", "verdict"),
    [
        (hold("a", 5, 1, 5.01, lost=1), ["1.5 5 freeze a"], {FROZEN}),
        (hold("a", 5, 1, 5.01, lost=1), ["1.5 5 freeze c", "1.5 5 silence a"], {"exclusion"}),
        (hold("a", 5, 1, 5.01, lost=0), ["1.5 5 freeze a"], {FROZEN, "exclusion"}),
        (hold("a", 5, 1, 5.5, lost=1), ["1.5 5 freeze a"], {FROZEN, "exclusion"}),
        (hold("a", 5, 1, 5.01, lost=1, until=4.5), ["1.5 5 freeze a"], {"exclusion"}),
        (hold("a", 7, 1, 5.01, lost=1), ["1.5 5 freeze a"], {FROZEN, "tokens"}),
        (hold("a", 5, 1, None), ["1.5 1.5 kill a"], set()),
    ],
    ids=["frozen", "running", "never told", "told late", "within its lease", "greater token", "killed"],
)
def test_a_holder_is_excused_only_if_it_was_stopped_past_its_lease(first, facts, verdict):
    assert judge(first, hold("b", 6, 4, 4.5), facts=facts) == verdict


@pytest.mark.parametrize(("until", "verdict"), [(5, {FROZEN}), (7, {"tokens"})])
def test_one_frozen_as_it_entered_must_know_that_its_grant_is_stale(until, verdict):
    stale = hold("a", 1, 5, 5.01, ask=1, until=until, lost=int(until == 5))
    assert judge(stale, hold("b", 2, 4, 4.5), facts=["1.1 5 freeze a"]) == verdict


@pytest.mark.parametrize(
    ("cut", "verdict"), [("1.1 2.9 silence a", {RESTARTED}), ("1.1 1.3 silence a", {"exclusion"})]
)
def test_a_restart_excuses_only_holders_that_were_cut_off_in_the_grace(cut, verdict):
    assert (
        judge(hold("a", 1, 1, 2.9, lost=1), hold("b", 2, 2.5, 3), facts=["1.2 1.3 restart *", cut]) == verdict
    )


@pytest.mark.parametrize("token", [4, 5])
def test_tokens_must_rise_whatever_the_faults(token):
    assert judge(hold("a", 5, 1, 2), hold("b", token, 4, 5), facts=["2.1 3 restart *"]) == {"tokens"}


@pytest.mark.parametrize(("ask", "verdict"), [(0.9, set()), (1.1, {"tokens"})])
def test_readers_may_enter_out_of_order_only_if_they_asked_together(ask, verdict):
    assert judge(hold("a", 5, 1, 2, weight=1), hold("b", 4, 1.2, 2, weight=1, ask=ask)) == verdict


@pytest.mark.parametrize(
    ("queued", "facts", "verdict"),
    [
        (1.1, [], {"order"}),
        (1.3, [], set()),
        (1.1, ["1.2 1.2 drop_reply a", "1.2 1.2 reset b"], {"order"}),
        (1.1, ["1.2 1.2 reset a"], {REJOINED}),
    ],
)
def test_a_queued_request_is_served_before_later_ones(queued, facts, verdict):
    first = [*hold("a", 2, 1.8, 1.9, ask=1), f"{queued} a queued 2 x"]
    assert judge(first, hold("b", 1, 1.5, 1.6, ask=1.2), facts=facts) == verdict


@pytest.mark.parametrize(
    ("entry", "facts", "verdict"),
    [
        (3, [], set()),
        (4, [], {"progress"}),
        (4, ["2 9 deafen b"], {"progress"}),
        (5, ["2 2 kill c"], set()),
        (6, ["2 2 kill c"], {"progress"}),
        (6, ["2 9 freeze c"], {"progress"}),
        (9, ["2 9 freeze b"], set()),
    ],
)
def test_a_wanted_lock_stands_free_no_longer_than_the_faults_may_cost(entry, facts, verdict):
    assert judge(hold("a", 1, 1, 2), hold("b", 2, entry, 10, ask=1.5), facts=facts) == verdict


def test_a_waiter_may_not_be_starved():
    others = [hold("a", n, n, n + 0.9, mode="plain") for n in range(1, 40)]
    assert judge(*others, hold("b", 40, 40, 41, ask=1)) == {"progress"}


@pytest.mark.parametrize(("end", "verdict"), [(4, set()), (20, {"progress"})])
def test_a_call_ends_in_time_while_the_server_is_silent(end, verdict):
    call = [f"1 a ask 1 x fair {ALL} 0", f"{end} a quit 1 x unavailable"]
    assert judge(call, facts=["0 30 silence a"]) == verdict


@pytest.mark.parametrize(
    ("earlier", "verdict"),
    [
        ([], {REFUSED}),
        ([f"0.1 a ask 0 x fair {ALL} 5", "0.2 a enter 0 x 1 2", "0.3 a exit 0 x 0"], {"progress"}),
    ],
)
def test_only_a_first_connection_may_fail_fast_in_a_restart(earlier, verdict):
    call = [f"1 a ask 1 x fair {ALL} 5", "1.01 a quit 1 x unavailable"]
    assert judge(earlier + call, facts=["0.9 1.5 restart *"]) == verdict


@pytest.mark.parametrize("why", ["unavailable", "busy"])
def test_a_call_may_not_give_up_for_no_reason(why):
    assert judge([f"1 a ask 1 x fair {ALL} 5", f"1.5 a quit 1 x {why}"]) == {"progress"}


@pytest.mark.parametrize(
    ("end", "facts", "verdict"),
    [
        (3, [], {"loss"}),
        (3, ["1 3 silence a"], set()),
        (2.5, ["1 2 failover *"], {"loss"}),
        (2.5, ["1 2 restart *"], set()),
    ],
)
def test_a_loss_needs_a_cause(end, facts, verdict):
    assert judge(hold("a", 1, 1, end, lost=1), facts=facts) == verdict


@pytest.mark.parametrize(
    ("fact", "verdict"),
    [
        ("2 2.5 restart *", {FORGOTTEN}),
        ("2 2.5 restart_and_promotion *", {FORGOTTEN}),
        ("2 2.5 kill_primary *", {"counts"}),
        ("0 0.5 restart *", {"counts"}),
        ("2 2.5 failover *", {"counts"}),
    ],
)
def test_only_a_restart_in_its_lifetime_excuses_a_wrong_count(fact, verdict):
    assert judge(["2 a tally n 1 4 4", "3 a tally n 1 5 6"], facts=[fact]) == verdict


def test_errors_and_visits_that_never_end_are_violations():
    assert judge(hold("a", 1, 1, None), ["2 b error 'boom'"]) == {"stuck", "error"}
