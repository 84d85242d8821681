"""One claim's life on the server, under one id, as a state machine.

| In          | On                                              | It does                    | And is     |
| ----------- | ----------------------------------------------- | -------------------------- | ---------- |
| (new)       |                                                 | sends the acquire          | ASKING     |
| ASKING      | a grant                                         |                            | HELD       |
| ASKING      | a place in the queue                            |                            | WAITING    |
| ASKING      | busy, gone, or an error                         | releases, if it may exist  | ENDED      |
| WAITING     | its time to be examined                         | refreshes                  | WAITING    |
| WAITING     | a refresh that took what it waited for          |                            | HELD       |
| WAITING     | a grant, if the caller can be stopped           | sends the confirmation     | HELD       |
| WAITING     | a grant to a new try, where there is no queue   |                            | HELD       |
| WAITING     | any other grant                                 | sends the confirmation     | CONFIRMING |
| CONFIRMING  | the confirmation                                |                            | HELD       |
| not yet in  | gone, evicted, an error, or a grant too late    | releases                   | ENDED      |
| HELD        | its time to be examined                         | renews                     | HELD       |
| HELD        | gone, evicted, renewals failing, its lease over | tells its listener to stop | LOST       |
| HELD        | the approach of its `max_hold`                  | tells its listener to stop | LOST       |
| any         | `end`                                           | releases                   | ENDED      |
| any         | `forget`                                        |                            | ENDED      |

A HELD claim is surely held until `valid_until`: the time that its last confirmed request was sent, plus
its safe duration. Replies and messages may arrive any time after they were true, so none is counted from
its arrival, and each is ignored unless the claim is still in the state that it answers. A LOST claim is not
released until its holder has stopped.

No term that a claim asks for reaches past its `max_hold`, so it ends by then even if its client
hangs.

Only this module writes a claim's fields.
"""

import enum
import math
from collections.abc import Collection, Sequence
from typing import Any, Final

from aiolocks.arguments import MIN_LEASE
from aiolocks.claims import leases
from aiolocks.claims.leases import LeasePolicy
from aiolocks.claims.ports import Listener, Outcome, Scheduler, Sender
from aiolocks.clock import now
from aiolocks.protocol import claims as protocol
from aiolocks.protocol.claims import Amendment, Busy, Granted, GrantedItem, Parent, Queued, Taken, Verdict
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.tasks import ignore, resolve


class State(enum.Enum):
    ASKING = enum.auto()
    WAITING = enum.auto()
    CONFIRMING = enum.auto()
    HELD = enum.auto()
    LOST = enum.auto()
    ENDED = enum.auto()


ASKING, WAITING, CONFIRMING, HELD, LOST, ENDED = State

_NOBODY: Final = Listener()
_RETRY: Final = 0.1  # seconds after a renewal has failed
_LONGEST_EVICTION_NOTICE: Final = 10.0  # well within what any evicting client allows


class Claim:
    """A request for a resource. Making one sends it."""

    __slots__ = (
        "at_least", "confirmed", "epoch", "granted_at", "id", "lasts_until", "listener", "may_be_duplicated",
        "passes", "policy", "promised_until", "recheck_at", "renewing", "request", "scheduler", "sender",
        "slot", "state", "stop_at", "token", "unanswered", "valid_until",
    )  # fmt: skip

    granted_at: float

    def __init__(
        self,
        claim_id: bytes,
        request: ResourceRequest,
        policy: LeasePolicy,
        sender: Sender[Claim],
        scheduler: Scheduler[Claim],
        listener: Listener,
        waits: bool = True,
        at_least: float = 0.0,
        parent: Parent | None = None,
    ) -> None:
        self.id, self.request, self.policy = claim_id, request, policy
        self.sender, self.scheduler, self.listener = sender, scheduler, listener
        self.state, self.at_least = ASKING, at_least
        self.valid_until = 0.0
        self.promised_until = 0.0  # the end of its lease, if `trust_until` has put `valid_until` sooner
        self.lasts_until = 0.0  # the server may keep it this long, by an amendment that was sent
        self.stop_at = 0.0  # when its holder is to be stopped, unless a renewal gets through first
        self.token: Granted = 0  # until it is held, that of a grant which it has only been told of
        self.recheck_at = math.inf  # when a message has told it to ask again
        self.passes = 0  # between local tasks, each with the next token
        self.confirmed = True  # False from entering on a message until the server has confirmed it
        self.may_be_duplicated = False  # a second copy of one of its requests may still arrive
        self.epoch: object | None = None  # of the connection that queued it
        self.renewing: LeasePolicy | None = None  # of the renewal or refresh in flight
        self.slot: dict[Claim, None] | None = None  # its appointment with the scheduler
        scheduler.add(self)
        self.unanswered: Any = sender.acquire(
            self, scheduler.waiting if waits else None, listener.label(), parent
        )

    # Until it is held.

    def answered(
        self, answer: Granted | Queued | Busy | Verdict | Exception, sent_at: float, resent: bool
    ) -> None:
        """Take the answer to the acquire."""
        self.may_be_duplicated = resent
        if isinstance(answer, Granted):
            self.unanswered = None
            self._enter(answer, sent_at + self.policy.safe_duration)
        elif isinstance(answer, Exception):
            self._end_unentered().on_failed(answer)
        elif isinstance(answer, Queued):
            self.unanswered, self.state = None, WAITING
            # A second copy may have made the claim anew, so an older message would prove nothing.
            self.epoch = None if resent else self.sender.connection(self.request).connection_epoch
            self.refreshed(self.token or answer, sent_at)
            if self.state is not HELD:
                self.listener.on_queued()
        else:
            self.unanswered, listener = None, self.listener
            self.end() if resent else self.forget()
            listener.on_busy(answer) if isinstance(answer, Busy) else listener.on_lapsed(late=False)

    def refreshed(self, answer: Granted | Queued | Verdict | Exception, sent_at: float) -> None:
        """Take the answer to a request that kept the claim waiting."""
        if self.state is not WAITING:
            return
        waiting, self.renewing = self.scheduler.waiting, None
        self.valid_until = sent_at + waiting.safe_duration
        match answer:
            case Queued(recheck_in):
                self.scheduler.watch(self, sent_at + waiting.renew_after, waiting.timer_slack)
                self._recheck_by(now() + recheck_in)
            case Taken():
                self._enter(answer, math.inf)
            case Granted():
                self._offered(answer)
            case Exception():
                self._end_unentered().on_failed(answer)
            case _:
                self._end_unentered().on_lapsed(late=False)

    def _recheck_by(self, at: float) -> None:
        """Bring the next refresh forward. While a request is unanswered, its answer will do that."""
        self.recheck_at, waiting = min(self.recheck_at, at), self.scheduler.waiting
        usual = self.valid_until - waiting.safe_duration + waiting.renew_after
        if self.state is WAITING and self.renewing is None and self.recheck_at < usual:
            self.scheduler.watch(self, self.recheck_at + (0.001 if self.recheck_at > now() else 0), 0.001)

    def retried(
        self, answer: Granted | Queued | Busy | Verdict | Exception, sent_at: float, resent: bool
    ) -> None:
        """Take the answer to another acquire, which is how a claim waits where the server has no queue."""
        assert self.state is WAITING and not isinstance(answer, Busy)
        self.may_be_duplicated = self.may_be_duplicated or resent
        if isinstance(answer, Granted):
            self.renewing = None
            self._enter(answer, sent_at + self.policy.safe_duration)
        else:
            self.refreshed(answer, sent_at)

    def hear(self, news: Granted | Queued | Verdict) -> None:
        """Take a message from the server. It may have overtaken a reply, on the other connection."""
        if self.state is WAITING and isinstance(news, Granted):
            self._offered(news)
        elif isinstance(news, Queued):
            self._recheck_by(now() + news.recheck_in)
        elif self.state is HELD:
            if news is Verdict.EVICTED:
                self._no_longer_held(news)
            elif news is Verdict.EXTENDED:
                self.extend(0, None)
        elif news is Verdict.EVICTED and self.state in (ASKING, WAITING, CONFIRMING):
            self._end_unentered().on_lapsed(late=False)
        elif self.state is ASKING and isinstance(news, Granted):
            self.token = news
        elif self.state is ASKING:
            self.token = 0
        elif self.state is WAITING:  # the refresh that this brings on will say the same, and in order
            self._watch_just_after(now())

    def _offered(self, grant: Granted) -> None:
        """It was granted in its absence, and still has only a waiter's short term."""
        connection, waiting = self.sender.connection(self.request), self.scheduler.waiting
        self.token, self.renewing = grant, self.policy
        if (
            self.listener.can_be_stopped()
            and (self.policy.renews or self.policy.lease > waiting.lease)
            and not self.at_least
            and self.policy.max_hold == math.inf
            and self.epoch is not None
            and self.epoch is connection.connection_epoch
            and self.valid_until - now() > waiting.lease / 2
        ):
            self.sender.confirm(self, before_entry=False)
            self.confirmed = False
            self._enter(grant, self.valid_until)
        else:
            self.state = CONFIRMING
            self.move_to(None)
            self.sender.confirm(self, before_entry=True)

    def _enter(self, token: Granted, valid_until: float) -> None:
        self.granted_at = moment = now()
        if self.request.demand.consumes_permits:
            self.valid_until = math.inf
        elif valid_until > moment:
            self.valid_until = valid_until
            self._schedule(moment, self.policy.timer_slack)
        else:
            self._end_unentered().on_lapsed(late=True)
            return
        self.state, self.token = HELD, token
        self.listener.on_granted()

    def _end_unentered(self) -> Listener:
        listener = self.listener
        self.end()
        return listener

    # While it is held.

    def hand_to(self, listener: Listener) -> None:
        self.listener = listener

    def relay_to(self, listener: Listener) -> None:
        """Pass it to another local caller, with the next token."""
        self.listener, self.passes, self.token = listener, self.passes + 1, self.token + 1

    def follow(self, policy: LeasePolicy) -> None:
        """Begin, or cease, to be renewed."""
        if self.state is HELD:
            self.policy = leases.capped(policy, self.policy.max_hold)
            self._schedule(now(), self.policy.timer_slack)

    @property
    def ends_at(self) -> float:
        """When it reaches its `max_hold`."""
        return self.granted_at + self.policy.max_hold

    def end_by(self, moment: float) -> None:
        """Bring its `max_hold` forward."""
        if moment < self.ends_at:
            self.follow(leases.capped(self.policy, max(moment - self.granted_at, MIN_LEASE)))

    def _within_max_hold(self, term: float) -> float:
        return min(term, max(self.ends_at - now(), MIN_LEASE))

    def trust_until(self, moment: float) -> None:
        """Count on its lease only so far, since others can shorten it. Each later check restores it."""
        if self.state is HELD:
            self.promised_until = max(self.promised_until, self.valid_until)
            self.valid_until = min(self.promised_until, moment)

    @property
    def _needs_renewing(self) -> bool:
        """A fixed lease does too, until it is confirmed: so far it has only a waiter's term."""
        return self.policy.renews or not self.confirmed

    def is_sure(self) -> bool:
        """Whether it is surely held. If it has just stopped being so, its listener is told."""
        if self.state is not HELD:
            return False
        if now() < self.valid_until:
            return True
        self.sender.connection(self.request).drain()  # after a stall, a confirmation may be waiting
        if self.state is HELD and now() >= self.valid_until:
            needed_renewing = self._needs_renewing or self.promised_until > self.valid_until
            self.lose(self._why_not_renewed() if needed_renewing else "its lease ran out")
        return self.state is HELD

    def examine(self, moment: float, out_of_touch: bool = False) -> bool:
        """Do what is due, and say whether it now needs its `renewing` sent.

        Unless it makes another appointment, the scheduler comes back after a usual renewal's time.
        """
        if self.state is WAITING:
            self.move_to(None)
            if self.renewing is None:
                self.recheck_at = math.inf
            return self._begin_renewing(self.scheduler.waiting)
        if self.state is LOST and not out_of_touch:  # by now it has probably lapsed
            if moment >= self.ends_at:  # it may have been extended by its id
                self.end(linger=True)
            else:
                self.scheduler.remove(self)
                self.sender.tidy(self)
        if self.request.demand.consumes_permits or not self.is_sure():
            return False
        if self.policy.renews and not self.listener.is_wanted():
            self.lose(
                f"{self.request.name!r} was never released, and nobody is left who could: it will lapse"
            )
            return False
        if not out_of_touch:
            self._plan(moment)
        left = self.valid_until - moment
        if self.state is not HELD:
            return False
        if self._needs_renewing and left <= self.policy.safe_duration:
            term = self._within_max_hold(self.policy.lease)
            return self._begin_renewing(self.policy if term == self.policy.lease else LeasePolicy(term, True))
        if out_of_touch:
            return self._begin_renewing(leases.restoring(left))
        # A long lease is asked about as often as others are renewed, in case it has been taken away.
        is_long = left > self.scheduler.renewed.renew_after or self.promised_until > self.valid_until
        return is_long and self._begin_renewing(leases.CHECKING)

    def _begin_renewing(self, policy: LeasePolicy) -> bool:
        if self.renewing is not None:
            return False
        self.renewing = policy
        return True

    def _plan(self, moment: float) -> None:
        """Make the next appointment, or stop the holder if its renewals have been failing for too long."""
        usual, left = self.scheduler.renewed, self.valid_until - moment
        if self.policy.max_hold < math.inf and self._plan_for_max_hold(moment):
            return
        if not self._needs_renewing:
            if left <= 0.1:
                self._watch_just_after(self.valid_until)
            elif left <= usual.renew_after:
                self.scheduler.watch(self, self.valid_until, leases.timer_slack(left))
            return
        if left > _worrying(usual):
            self.stop_at = 0.0
            if left <= _worrying(usual) + usual.renew_after:
                self._watch_just_after(self.valid_until - _worrying(usual))
            return
        # One that has merely woken late gets a little while for its renewal to be answered.
        fair_try = moment + min(usual.notice / 2, left / 3)
        self.stop_at = self.stop_at or max(self.valid_until - usual.notice, fair_try)
        self._watch_just_after(self.stop_at)
        if moment >= self.stop_at:
            self.sender.connection(self.request).drain()
            if self.state is HELD and self.stop_at:
                self.lose(self._why_not_renewed(), notice=math.inf)

    def _plan_for_max_hold(self, moment: float) -> bool:
        """Give notice of its end, or make the appointment for that. False if its term runs out sooner."""
        stop_at, usual = self._notice_of_max_hold(), self.scheduler.renewed
        if moment >= stop_at:
            self.lose(f"it reached its max_hold of {self.request.demand.max_hold:g} s", self.ends_at - moment)
        elif self.valid_until <= stop_at:
            return False
        elif stop_at - moment <= usual.renew_after:
            self._watch_just_after(stop_at)
        return True

    def _notice_of_max_hold(self) -> float:
        policy, usual = self.policy, self.scheduler.renewed
        return self.ends_at - (policy.lease - policy.safe_duration) - min(policy.notice, usual.notice)

    def _schedule(self, moment: float, slack: float) -> None:
        policy, usual = self.policy, self.scheduler.renewed
        if not self.confirmed:
            waiting = self.scheduler.waiting
            self.scheduler.watch(self, self.valid_until - waiting.lease / 2, waiting.timer_slack)
        elif policy.max_hold < math.inf and self._notice_of_max_hold() < min(
            self.valid_until, moment + usual.renew_after
        ):
            self._watch_just_after(self._notice_of_max_hold())
        elif (
            at := self.valid_until - policy.safe_duration + policy.renew_after
        ) <= moment + usual.renew_after:
            self.scheduler.watch(self, at, slack)
        else:
            self.scheduler.watch(self, moment + usual.renew_after, usual.timer_slack)

    def _watch_just_after(self, at: float) -> None:
        self.scheduler.watch(self, at + 0.001, 0.001)

    def renewed(self, answer: int | Verdict | Exception, sent_at: float, resent: bool) -> None:
        """Take the answer to the renewal or confirmation in flight: its token, if it is still held."""
        policy, self.renewing = self.renewing, None
        assert policy is not None
        if self.state is HELD:
            if isinstance(answer, int):
                # A fixed lease runs from its entry, however late it is confirmed.
                began = sent_at if self.confirmed or policy.renews else min(sent_at, self.granted_at)
                self.confirmed = True
                self._hold_until(began + policy.safe_duration)
            elif isinstance(answer, Verdict):
                self._no_longer_held(answer)
            else:
                self._watch_just_after(min(now() + _RETRY, self.stop_at or self.valid_until))
        elif self.state is CONFIRMING:
            self.may_be_duplicated = self.may_be_duplicated or resent
            if isinstance(answer, Exception):
                self._end_unentered().on_failed(answer)
            elif answer == self.token:
                self._enter(self.token, sent_at + policy.safe_duration)
            # After a failover it may have been granted afresh, and then perhaps another item than was said.
            elif isinstance(answer, Verdict) or isinstance(self.token, GrantedItem):
                self._end_unentered().on_lapsed(late=False)
            else:
                self._enter(answer, sent_at + policy.safe_duration)

    def _hold_until(self, valid_until: float) -> None:
        if valid_until > self.valid_until:
            self.valid_until, self.stop_at = valid_until, 0.0

    # Changes on the server. Each sets `outcome`, if there is one.

    def extend(self, seconds: float, outcome: Outcome | None) -> None:
        seconds = self._within_max_hold(seconds)
        self._amend(protocol.extension(seconds), seconds, outcome, counts=True)

    def reserve(self, seconds: float, outcome: Outcome) -> None:
        """Keep it taken this long from now, whatever becomes of its holder."""
        self.at_least = max(self.at_least, now() - self.granted_at + seconds)
        self._amend(protocol.extension(seconds), seconds, outcome)

    def detach(self, seconds: float, outcome: Outcome) -> None:
        """Leave it on the server for this long, for another client to adopt."""
        seconds = max(seconds, self.granted_at + self.at_least - now())
        self._amend(protocol.detachment(seconds), seconds, outcome)

    def record_token(self, token: int, outcome: Outcome | None) -> None:
        """Have the server record a token that is in use, and who holds it, so that later ones are greater."""
        self.token = max(self.token, token)
        self._amend(protocol.higher_token(token, self.listener.label()), 0, outcome)

    def _amend(self, change: Amendment, lasts: float, outcome: Outcome | None, counts: bool = False) -> None:
        def answered(left: float | Verdict | Exception, sent_at: float) -> None:
            if self.state is HELD and isinstance(left, Verdict):
                self._no_longer_held(left)
            elif self.state is HELD and counts and isinstance(left, float):
                self._hold_until(sent_at + leases.safe_duration(left))
                self._schedule(now(), leases.timer_slack(left))
            if outcome is not None:
                is_held = isinstance(left, float) and self.state is not LOST
                resolve(outcome, left if isinstance(left, Exception) else is_held)

        self.lasts_until = max(self.lasts_until, now() + lasts)
        self.sender.amend(self, change, answered)

    # Loss, and its end.

    def _why_not_renewed(self) -> str:
        if (problem := self.sender.problem(self.request)) is not None:
            return f"it could not be renewed: {problem}"
        return "it was not renewed in time: the event loop was blocked, or Redis was slow"

    def _no_longer_held(self, why: Verdict) -> None:
        if why is Verdict.GONE:
            reason = "Redis no longer has it (its lease ran out, it was deleted, or data was lost)"
            self.lose(reason, notice=self.sender.connection(self.request).grace_left)
            return
        notice = min(self.scheduler.renewed.notice, _LONGEST_EVICTION_NOTICE)
        reason = "it was force-released" if self.request.is_lock else "it was released by its id"
        self.lose(reason, notice, evicted=True)
        if self.state is LOST:  # its holder is still stopping
            self.sender.amend(self, protocol.eviction_heard(leases.term_covering(notice)), ignore)

    def lose(self, reason: str, notice: float = 0.0, evicted: bool = False) -> None:
        """Stop counting on it. Nobody else can have it for `notice` seconds, or until its lease ends."""
        self.state, self.lasts_until = LOST, max(self.lasts_until, self.valid_until)
        self.valid_until = min(self.valid_until, now() + notice)
        self.scheduler.watch(self, self.valid_until + self.policy.lease / 25 + 0.1, 0.01)
        self.listener.on_lost(reason, self.valid_until + leases.STOPPING_TIME, evicted)

    def end(self, outcome: Outcome | None = None, linger: bool = False) -> None:
        """End it on the server too. With `linger`, it stays taken there until `at_least` is up."""
        self.sender.release(self, outcome, self.at_least if linger else 0.0)
        self.forget()

    def forget(self) -> None:
        """End it here, and leave the server as it is."""
        self.state, self.listener, self.unanswered = ENDED, _NOBODY, None
        self.scheduler.remove(self)

    def move_to(self, slot: dict[Claim, None] | None) -> None:
        """For the scheduler: leave the present appointment, and join another if one is given."""
        if self.slot is not None:
            del self.slot[self]
        if slot is not None:
            slot[self] = None
        self.slot = slot


def _worrying(usual: LeasePolicy) -> float:
    """With this much left, a renewal is overdue: it has half a notice to succeed before notice is given."""
    return 1.5 * usual.notice


# A client may have a million holds. These two do for a batch what `examine` and `renewed` do in the usual
# case, at under half the cost.


def begin_usual_renewals(claims: Collection[Claim], usual: LeasePolicy, moment: float) -> bool:
    """If all these claims need just the usual renewal, note that it is being sent, and say so."""
    soonest, latest = moment + _worrying(usual) + usual.renew_after, moment + usual.safe_duration
    for claim in claims:
        if not (
            claim.policy is usual
            and claim.state is HELD
            and claim.renewing is None
            and soonest < claim.valid_until <= latest
            and claim.listener.is_wanted()
        ):
            return False
    for claim in claims:
        claim.renewing, claim.stop_at = usual, 0.0
    return True


def finish_renewals(
    claims: Sequence[Claim], answers: Sequence[int | Verdict | Exception], sent_at: float, resent: bool
) -> None:
    usual = claims[0].scheduler.renewed
    valid_until = sent_at + usual.safe_duration
    for claim, answer in zip(claims, answers, strict=True):
        if (
            answer.__class__ is int
            and claim.renewing is usual
            and claim.state is HELD
            and claim.valid_until < valid_until
        ):
            claim.renewing, claim.valid_until, claim.stop_at, claim.confirmed = None, valid_until, 0.0, True
        else:
            claim.renewed(answer, sent_at, resent)
