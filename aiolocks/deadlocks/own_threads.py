"""Finds a thread that waits for a lock whose holder, a task of this process, is waiting for that thread.

That is `await asyncio.to_thread(helper)` inside a block, where `helper` takes the same lock. Not even a
cancellation would end it, since a hold outlasts the thread that its block was awaiting. No probe is needed.
The task's loop is another thread's, so its claims are only read here.
"""

import asyncio
import inspect
import math
from collections.abc import Iterable, Iterator

from aiolocks.claims.claim import HELD, Claim
from aiolocks.deadlocks import waits
from aiolocks.deadlocks.waits import Wait
from aiolocks.holds.claim_hold import ClaimHold


def is_shut_out(wait: Wait, job: asyncio.Future[object], claims: Iterable[Claim]) -> bool:
    """Whether one of `claims` is in the way of a thread, and lasts until the thread's `job` is done."""
    request = wait.attempt.request
    for claim in claims:
        if (
            claim.request.field == request.field
            and not (claim.request.is_shared and request.is_shared)
            and claim.state is HELD
            and claim.policy.renews
            and claim.policy.max_hold == math.inf
            and isinstance(hold := claim.listener, ClaimHold)
            and (wait.redlock is None or waits.is_vote_of(hold, wait.quorum))
            and _lasts_until(hold, job)
        ):
            return True
    return False


def _lasts_until(hold: ClaimHold, job: asyncio.Future[object]) -> bool:
    for block in (block for level in hold.with_groups() for block in level.blocks):
        awaited: object = block.task if block.generator is None else None
        seen = set()  # tasks can await each other
        while isinstance(awaited, asyncio.Task) and awaited not in seen:
            seen.add(awaited)
            awaited = waits.awaited_by(awaited)
        if awaited is job or awaited in _waiters_for_only(job):
            return True
    return hold.outlasts(job)


def _waiters_for_only(job: asyncio.Future[object]) -> Iterator[object]:
    """The futures behind each unlimited `asyncio.wait` for just this job, which is how anyio awaits one."""
    for callback, _ in list(job._callbacks or ()):
        if getattr(callback, "__qualname__", "") == "_wait.<locals>._on_completion":
            names = inspect.getclosurevars(callback).nonlocals
            if names["counter"] == 1 and names["timeout_handle"] is None:
                yield names["waiter"]
