"""One caller's wait for a resource. This is the only place where anything waits for one.

An attempt takes a place in the local queue, makes a claim, and listens to it. If the claim lapses before
the caller gets in, it makes another. When `wait` runs out it withdraws its claim and tries once more
without queueing, which tells a busy resource from an unreachable server, and finds out who has it.
"""

import asyncio
import copy
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final, Protocol

from aiolocks.claims.claim import CONFIRMING, ENDED, WAITING, Claim
from aiolocks.claims.leases import LeasePolicy, capped
from aiolocks.claims.local_queue import LocalQueue, RelayQueue, Waiter
from aiolocks.claims.ports import Scheduler, Sender
from aiolocks.clock import Timer, call_later, now
from aiolocks.errors import DeadlockError, LockError, LockLostError, LockTimeoutError, UnavailableError
from aiolocks.events import Hook, reporting
from aiolocks.lifecycle import Lifecycle
from aiolocks.protocol import layout
from aiolocks.protocol.claims import Busy, Parent
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import Holder
from aiolocks.tasks import describe


class _NoWait(float):
    """The type of `JUST_TRY`, so that no user's 0 is taken for it."""


JUST_TRY: Final = _NoWait(0)  # a `wait` of 0, for a caller who needs only yes or no


class Owner(Protocol):
    """Whom a request or a hold belongs to: a task, or a piece of work in a thread."""

    def done(self) -> bool: ...
    def get_name(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Claimant:
    """What one client makes its claims with, in one event loop."""

    loop: asyncio.AbstractEventLoop
    lifecycle: Lifecycle
    new_id: Callable[[], bytes]
    origin: str  # its host and process, as each claim's label gives them
    sender: Sender[Claim]
    foreign_sender: Sender[Claim]  # for the locks that are stored as another library stores them
    scheduler: Scheduler[Claim]
    relay_queue: RelayQueue  # for plain locks
    queue: LocalQueue  # for everything else
    outage_timeout: float
    on_event: Hook
    queued: dict[Attempt, float]  # those that are waiting, and since when; oldest first


class Attempt(Waiter):
    """Starts at once. `future` gets None when there is a claim to `take`, or the error as its result.

    Whoever made it either takes the claim or calls `abandon`. Neither needs an await, so no cancellation can
    come between the server's grant and its being owned or given back.
    """

    __slots__ = (
        "_at_least", "_check", "_claim", "_claimant", "_cycle", "_deadline", "_late_since", "_owner",
        "_parent", "_policy", "_queue", "_reporter", "_stoppable", "_timer", "_wait", "caller", "future",
        "has_place", "has_queued", "request", "waits",
    )  # fmt: skip

    def __init__(
        self,
        claimant: Claimant,
        request: ResourceRequest,
        policy: LeasePolicy,
        wait: float | None,
        owner: Owner,
        stoppable: bool = False,
        at_least: float = 0.0,
        parent: Parent | None = None,
        check: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`check` is awaited before it joins the queue again, and raises if there is no point."""
        if request.demand.max_hold < math.inf:
            policy = capped(policy, request.demand.max_hold)
        self._claimant, self.request, self._policy, self._owner = claimant, request, policy, owner
        self._stoppable, self._at_least, self._parent, self._check = stoppable, at_least, parent, check
        self._wait = wait
        self.waits = wait != 0
        self._deadline = now() + wait if wait else 0.0
        self._late_since = 0.0
        self._reporter = reporting.get()
        self.has_queued = self.has_place = False
        self._timer: Timer | None = None
        self._claim: Claim | None = None
        self._cycle: str | None = None  # the deadlock in which it has given way
        self.caller: Any = None  # the mark of whoever awaits it, if it is for a lock
        self.future: asyncio.Future[Exception | None] = asyncio.Future(loop=claimant.loop)
        self._queue = claimant.relay_queue if request.demand.relayed else claimant.queue
        if parent is None:
            self._queue.join(self)
        else:
            self.ask(False)

    async def claimed(self) -> Claim:
        """Wait, and give a claim that is surely held."""
        try:
            while True:
                await self.future
                if (claim := self.take()) is not None:
                    return claim
                await self._start_over()
        except BaseException:
            self.abandon()
            raise

    def take(self) -> Claim | None:
        """Once `future` is done: raise its error, or give the claim if it is still surely held."""
        if (error := self.future.result()) is not None:
            raise copy.copy(error)  # the original, in a frame of its own traceback, would be a cycle
        claim = self._claim
        return claim if claim is not None and claim.is_sure() else None

    def abandon(self) -> None:
        """Give back whatever it has or may yet be given."""
        self._withdraw()
        self._stop_timer()
        self.future.cancel()

    @property
    def claim(self) -> Claim | None:
        """None while it stands in its client's own line."""
        return self._claim

    @property
    def owner(self) -> Owner:
        return self._owner

    @property
    def has_parent(self) -> bool:
        """Whether it asked on the strength of another claim."""
        return self._parent is not None

    def left(self) -> float | None:
        """What remains of its wait, if that is limited."""
        return None if self._wait is None else max(self._deadline - now(), 0)

    def give_way(self, cycle: str | None) -> None:
        """End its wait now, as if that had run out. Its error will name the `cycle`, if one is given."""
        self._cycle = cycle
        self._stop_timer()
        self._expire()

    async def _start_over(self) -> None:
        """The claim was gone by the time that the caller woke."""
        self.abandon()
        if self._check is not None:
            await self._check()
        self._claimant.lifecycle.check_open(self.request.name)
        self.future = self._claimant.loop.create_future()
        if self._timer is not None:
            self._start_timer()
        self._ask_again(late=True)

    def _withdraw(self) -> None:
        claim, self._claim = self._claim, None
        self._claimant.queued.pop(self, None)
        if claim is not None and claim.state is not ENDED:
            claim.end()
        if self.has_place:
            self._vacate()
        else:
            self._queue.leave(self)

    def _vacate(self) -> None:
        self.has_place = False
        self._queue.vacate(self.request.field)

    def _start_timer(self) -> None:
        self._timer = call_later(self._claimant.loop, self._deadline - now(), self._expire)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _expire(self) -> None:
        self.waits = False
        if self._claim is None or self._claim.state is WAITING:
            self._withdraw()
            self.ask(False)

    def _ask_again(self, late: bool) -> None:
        """Join again at the back, under a new id that no old message can admit."""
        if late:
            self._late_since = self._late_since or now()
        if late and now() - self._late_since > self._claimant.outage_timeout:
            name = self.request.name
            self.on_failed(UnavailableError(f"Every grant of {name!r} came after its lease had run out"))
        else:
            self.ask(self.has_place)

    # What the local queue asks of it.

    def ask(self, has_place: bool) -> None:
        self.has_place, claimant = has_place, self._claimant
        sender = claimant.foreign_sender if self.request.is_foreign else claimant.sender
        self._claim = Claim(
            claimant.new_id(), self.request, self._policy, sender, claimant.scheduler, self,
            self.waits, self._at_least, self._parent,
        )  # fmt: skip

    def accepts(self, policy: LeasePolicy, confirmed: bool) -> bool:
        fits = policy is self._policy and not self._at_least and (confirmed or self._stoppable)
        return fits and not self.future.done()

    def inherit(self, claim: Claim) -> None:
        self._claim, self.has_place = claim, True
        self.on_granted()

    # What its claim reports.

    def label(self) -> bytes:
        return layout.label(self._claimant.origin, describe(self._owner), self.request.demand.label)

    def can_be_stopped(self) -> bool:
        return self._stoppable

    def wants_holders(self) -> bool:
        return self._wait is not JUST_TRY

    def on_queued(self) -> None:
        self._late_since = 0.0
        if not self.waits and self._claim is not None and self._claim.state is not CONFIRMING:
            self._expire()
            return
        if not self.request.demand.patient:
            self._claimant.queued.setdefault(self, now())
        if not self.has_queued:
            if self._wait:
                self._start_timer()
            self.has_queued = True
            if self._reporter is not None:
                self._reporter.queued()

    def on_granted(self) -> None:
        if self.has_queued:
            self._claimant.queued.pop(self, None)
        if self._timer is not None:
            self._timer.cancel()
        if not self.request.demand.relayed and self.has_place:
            self._vacate()
        if not self.future.done():
            self.future.set_result(None)

    def on_busy(self, busy: Busy) -> None:
        if self._cycle is not None:
            self.on_failed(deadlock_error(self.request.name, self._wait, self._cycle, busy.holders))
        else:
            self.on_failed(_timeout_error(self.request.name, self._wait or 0, busy))

    def on_lapsed(self, late: bool) -> None:
        if self._parent is not None and self._parent.is_required and not late:
            reason = "it has lapsed, or was taken over"
            self.on_failed(LockLostError(f"{self.request.name!r} is no longer held", reason=reason))
        elif self._check is not None:
            self._claim = None
            self.on_granted()  # its caller wakes, finds no claim, and checks before it starts over
        else:
            self._ask_again(late)

    def on_failed(self, error: Exception) -> None:
        if self.has_place and isinstance(error, UnavailableError):
            self._queue.fail(self.request.field, error)
        self._withdraw()
        self._stop_timer()
        if isinstance(error, LockError):
            error.name = self.request.name
        if not self.future.done():
            self.future.set_result(error)


def deadlock_error(name: str, wait: float | None, cycle: str, holders: tuple[Holder, ...]) -> LockError:
    """The error of a waiter that has given way."""
    if wait is None:
        return DeadlockError(f"Gave up waiting for {name!r}, to end a deadlock: {cycle}", name)
    message = f"The wait of {wait:g} s for {name!r} was cut short, to end a deadlock: {cycle}"
    return LockTimeoutError(message, name, holders)


def _timeout_error(name: str, wait: float, busy: Busy) -> LockTimeoutError:
    message = f"{name!r} was {'still ' if wait else ''}{'held' if busy.holders else 'not available'}"
    if wait:
        message += f" after {wait:g} s"
    if busy.holders:
        first = busy.holders[0]
        message += f", by {first.describe()}" + (f" for {first.age:.1f} s" if first.pid else "")
        message += f" and {busy.holder_count - 1} more" if busy.holder_count > 1 else ""
    if busy.waiter_count:
        message += f"; {busy.waiter_count} {'is' if busy.waiter_count == 1 else 'are'} waiting"
    return LockTimeoutError(message, name, busy.holders)
