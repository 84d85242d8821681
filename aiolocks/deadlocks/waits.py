"""Which callers can do nothing but wait, and which holds they alone could release.

A hold is a step in a deadlock only if it cannot end until some wait does. Where that is in doubt, the
answer here is no: to miss a deadlock is better than to break a wait that would have ended by itself.
"""

import asyncio
import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import AsyncExitStack
from typing import Any

from aiolocks.claims.attempt import Attempt
from aiolocks.clock import now
from aiolocks.holds import awaiting, marks, sites
from aiolocks.holds.block import Block
from aiolocks.holds.claim_hold import ClaimHold
from aiolocks.holds.group_hold import GroupHold
from aiolocks.holds.ownership import lent
from aiolocks.holds.state import HoldState


class CompositeWait:
    """One caller's wait for a MultiLock or a Redlock. It is made in the task that does the waiting."""

    def __init__(self, wait: float | None, future: asyncio.Future[None]) -> None:
        self.future = future  # done when the wait is over
        self.has_queued = False
        self.caller, self.task = marks.latest(), asyncio.current_task()
        self.parts: Collection[HoldState] = ()  # what a MultiLock holds while it waits for a member
        self.lead: asyncio.Future[Any] | None = None  # of the request with which a Redlock queues
        self.quorum = ""  # names a Redlock's set of members, alike in every process
        self.deadlock: str | None = None  # the cycle in which it has given way
        self._deadline = None if wait is None else now() + wait

    def left(self) -> float | None:
        return self._deadline and max(self._deadline - now(), 0)

    def give_way(self, cycle: str) -> None:
        self.deadlock, self._deadline = cycle, now()


class Wait:
    """A caller's wait for one name: by itself, as a member of a `multi`, or as the lead of a `redlock`.

    The caller is a task, or in the blocking API a piece of work with a `thread`.
    """

    __slots__ = ("_caller", "acquirers", "attempt", "multi", "redlock")

    def __init__(
        self, attempt: Attempt, caller: marks.Mark, multi: CompositeWait | None, redlock: CompositeWait | None
    ) -> None:
        self.attempt, self._caller, self.multi, self.redlock = attempt, caller, multi, redlock
        # Its caller first. Every hold that the caller has shares one of these with `acquirers(hold)`.
        self.acquirers = [
            id(mark[0]) for mark in (caller, *(() if asyncio.isfuture(self.caller) else caller[2]))
        ]

    @property
    def caller(self) -> Any:
        return self._caller[0]()

    @property
    def thread_id(self) -> int:
        """The identifier of a blocking caller's thread, and otherwise 0."""
        return int(getattr(self.caller, "ident", 0))

    @property
    def awaited(self) -> asyncio.Future[Any] | None:
        """What its caller awaits, if it does nothing else."""
        return self.attempt.future if self.redlock is None else self.redlock.task

    def left(self) -> float | None:
        """What remains of the wait that its caller asked for."""
        return (self.multi or self.redlock or self.attempt).left()

    @property
    def quorum(self) -> str:
        return "" if self.redlock is None else self.redlock.quorum

    @property
    def can_retry(self) -> bool:
        return self.multi is not None and bool(self.multi.parts)

    def give_way(self, cycle: str, retries: bool) -> None:
        """End it now. If it `retries`, its MultiLock takes that for a member's usual timeout."""
        for composite in None if retries else self.multi, self.redlock:
            if composite is not None:
                composite.give_way(cycle)
        self.attempt.give_way(None if self.multi or self.redlock else cycle)

    def is_member(self, hold: ClaimHold) -> bool:
        """Whether its MultiLock has taken this hold, and would give it back."""
        levels = hold.with_groups()
        return self.multi is not None and hold.count == 1 and any(part in levels for part in self.multi.parts)

    def has(self, hold: ClaimHold) -> bool:
        """Whether its caller took the hold, or is in a block on it."""
        return self.is_member(hold) or any(
            self._took(level) or any(self._entered(level, block) for block in level.blocks)
            for level in hold.with_groups()
        )

    def keeps(self, hold: ClaimHold) -> bool:
        """Whether the hold will last for as long as its caller does nothing."""
        levels, caller, policy = hold.with_groups(), self.caller, hold.claim.policy
        if not policy.renews or policy.max_hold < math.inf:
            return False
        if any(level.lost or not level.count for level in levels):
            return False
        if self.is_member(hold):
            return True
        if blocks := [(level, block) for level in levels for block in level.blocks]:
            # If an inner block has made a fixed lease a renewed one, the lease runs out once that block ends.
            renewing = [(level, block) for level, block in blocks if block.renewed]
            return any(self._entered(*each) and _is_inside(each[1]) for each in renewing or blocks)
        if self.redlock is not None and hold.serial == self._caller[1]:
            return False  # a vote, which it is about to give back
        # With no block, whoever has its `Hold`, or was given its owner as `owner=`, could release it.
        if hold.has_handle() or id(getattr(caller, "thread", caller)) in lent or id(hold.owner) in lent:
            return False
        return self._took(hold) and hold.owner is (caller if asyncio.isfuture(caller) else _acquirer(hold))

    def _took(self, hold: HoldState) -> bool:
        caller = self.caller
        if asyncio.isfuture(caller):
            return hold.acquirer is self._caller[0]
        is_same_thread = getattr(_acquirer(hold), "thread", hold) is getattr(caller, "thread", caller)
        return is_same_thread and marks.covers(self._caller, hold.acquirer, hold.serial)

    def _entered(self, hold: HoldState, block: Block[HoldState]) -> bool:
        if asyncio.isfuture(caller := self.caller):
            return block.task is caller
        return block.runner() is getattr(caller, "thread", caller) and self._took(hold)


def _acquirer(hold: HoldState) -> object:
    return None if hold.acquirer is None else hold.acquirer()


def acquirers(hold: ClaimHold) -> Iterator[int]:
    """Keys for whoever took a hold or is in a block on it. An object has only one plain weak reference."""
    for level in hold.with_groups() if hold.groups else (hold,):
        yield id(level.acquirer)
        for block in level.blocks:
            yield id(block.runner)


def is_vote_of(hold: ClaimHold, quorum: str) -> bool:
    """Whether it is part of a hold on that Redlock. No other hold of one member keeps a Redlock waiting."""
    return any(isinstance(group, GroupHold) and group.quorum == quorum for group in hold.groups)


def of_attempts[T](
    attempts: Iterable[tuple[T, Attempt]], composites: Collection[CompositeWait]
) -> Iterator[tuple[T, Wait]]:
    """The waits among some attempts. One that a held Redlock makes in the background is nobody's wait."""
    redlocks = {each.lead: each for each in composites if each.quorum}
    multis = {each.task: each for each in composites if not each.quorum}
    by_member = {awaited_by(task): each for task, each in multis.items()}
    for tag, attempt in attempts:
        if (redlock := redlocks.get(attempt.future)) is not None and redlock.caller is not None:
            yield tag, Wait(attempt, redlock.caller, multis.get(redlock.task), redlock)
        elif attempt.caller is not None and not attempt.future.done():
            yield tag, Wait(attempt, attempt.caller, by_member.get(attempt.future), None)


def is_stuck(wait: Wait, others: Iterable[Wait]) -> bool:
    """Whether its caller awaits it, and nothing but locks. `others` includes the caller's other waits.

    A task may start an acquisition in another task, and go on with its own work.
    """
    caller = wait.caller
    if caller is None or wait.attempt.future.done():
        return False
    if not asyncio.isfuture(caller):
        return True  # a blocking call
    ends = {other.awaited for other in others if other.caller is caller}
    to_follow, seen = [caller], set()
    while to_follow:
        if (future := to_follow.pop()) in seen:
            continue
        seen.add(future)
        if future in ends:
            continue
        if (inner := awaited_by(future)) is not None:
            to_follow.append(inner)
        elif children := [child for child in getattr(future, "_children", ()) if not child.done()]:
            to_follow += children  # of `gather`
        else:
            return False
    return wait.awaited in seen


def awaited_by(task: object) -> asyncio.Future[Any] | None:
    """What a suspended task is waiting for. Python has no public way to ask, so the tests pin this."""
    return getattr(task, "_fut_waiter", None)


def _is_inside(block: Block[HoldState]) -> bool:
    """False for a block that another task could end: in a suspended generator, or a stack passed on."""
    if (task := block.task) is None:
        return True  # a thread's
    if block.generator is not None:
        return block.generator in awaiting.frames(task)
    if not isinstance(block.site, deque):  # see `sites.stack_site`
        return True
    values = (value for frame in awaiting.frames(task) for value in frame.f_locals.values())
    return any(sites.stack_site(value) is block.site for value in values if isinstance(value, AsyncExitStack))
