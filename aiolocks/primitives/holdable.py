"""The working side of everything that can be held.

Each public class, such as `Lock` or `Semaphore`, is a thin front for a `Holdable`, and so is its twin in the
blocking API. The front finds out who is calling, and the `Holdable` does the rest for that owner.
"""

import asyncio
import logging
from collections.abc import Coroutine, Hashable, Iterable
from typing import Any

from aiolocks import clock
from aiolocks.claims.attempt import JUST_TRY, Attempt, Owner
from aiolocks.holds import marks
from aiolocks.holds.claim_hold import ClaimHold
from aiolocks.holds.state import HoldState
from aiolocks.primitives.options import Lease, Options, Term, Wait, read_lease, read_wait
from aiolocks.primitives.waits import observed
from aiolocks.protocol import evictions
from aiolocks.protocol.evictions import Progress, Side
from aiolocks.session import Session
from aiolocks.sessions import Sessions
from aiolocks.tasks import describe

log = logging.getLogger("aiolocks")

_WARN_AFTER = 1.5  # seconds behind an ancestor
_LEAST_EVICTION_TIME = 30.0  # a holder with default settings checks in three times within this


class Holdable:
    """A description of something to hold. It owns nothing. Those with one `subject` share their holds."""

    __slots__ = ("name", "options", "primitive", "sessions", "subject")

    def __init__(
        self, sessions: Sessions, primitive: str, name: str, subject: Hashable, options: Options
    ) -> None:
        self.sessions, self.primitive, self.name = sessions, primitive, name
        self.subject, self.options = subject, options

    async def obtain(
        self, owner: Owner, wait: float | None, lease: Term, at_least: float, stoppable: bool
    ) -> HoldState:
        """Take it. If `stoppable`, the caller will be in a block that a loss can cancel."""
        raise NotImplementedError

    def subjects(self) -> Iterable[tuple[Sessions, Hashable]]:
        """Everything that an acquisition of it would hold."""
        return [(self.sessions, self.subject)]

    def acquire(
        self, owner: Owner, wait: float | None, lease: Term, stoppable: bool = False
    ) -> Coroutine[Any, Any, HoldState]:
        obtaining = self.obtain(owner, wait, lease, self.options.at_least, stoppable)
        hook = self.sessions.on_event
        return obtaining if hook is None else observed(hook, self.name, self.primitive, obtaining)

    def acquire_as_given(self, owner: Owner, wait: Wait, lease: Lease) -> Coroutine[Any, Any, HoldState]:
        """Like `acquire`, with a user's arguments."""
        return self.acquire(owner, read_wait(wait, self.options.wait), read_lease(lease, self.options.lease))

    def try_as_given(self, owner: Owner, wait: Wait, lease: Lease) -> Coroutine[Any, Any, HoldState]:
        """The same, for a caller who will not look at the error if it is busy."""
        seconds = read_wait(wait, self.options.wait)
        return self.acquire(
            owner, JUST_TRY if seconds == 0 else seconds, read_lease(lease, self.options.lease)
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.options.owner is not None:
            raise TypeError(f"{self.name!r} has an owner=, which means nothing in another process")
        return super().__reduce_ex__(protocol)


def ancestors_holds(session: Session, subject: Hashable, owner: Owner) -> list[HoldState]:
    """The holds of a subject that the tasks which started the caller had when they did."""
    return [
        hold
        for mark in marks.present()
        if (ancestor := mark[0]()) is not None and ancestor is not owner
        for hold in session.table.holds_of((subject, ancestor))
        if hold.reason is None and marks.descends_from(hold.acquirer, hold.serial)
    ]


def warn_if_stuck(attempt: Attempt, owner: Owner, ancestors_hold: HoldState) -> None:
    """A child that waits for its ancestor's hold hangs if the ancestor is awaiting it, and only then."""

    def warn() -> None:
        if not attempt.future.done() and (holder := ancestors_hold.owner) is not None:
            log.warning(
                "%r is waiting for %r, which is held by %r, which started it. If that waits for it in turn, "
                "neither will ever go on. For a lock, pass owner= to let the child share its parent's hold",
                describe(owner),
                ancestors_hold.name,
                describe(holder),
            )

    timer = clock.call_later(asyncio.get_running_loop(), _WARN_AFTER, warn)
    attempt.future.add_done_callback(lambda _: timer.cancel())


def eviction_time(session: Session) -> float:
    """How long an evicted holder that does not answer is given."""
    return max(session.config.watchdog_lease, _LEAST_EVICTION_TIME)


def surrender(own: Iterable[HoldState], reason: str) -> None:
    """An evicting caller's `own` holds pass on at once, since it could not end its block while it waits."""
    for hold in own:
        if isinstance(hold, ClaimHold):
            hold.surrender(reason)


async def evict(
    session: Session, field: bytes, whom: Side | bytes, own: Iterable[HoldState], reason: str
) -> bool:
    """Evict holders, wait until they have let go or run out of time, and say whether there were any."""
    longest = eviction_time(session)
    step: Progress | None = None
    found, waiting, pause = False, False, 0.001
    while True:
        step = await session.calls.run(evictions.evict(field, whom, longest, step))
        found, waiting = found or step.found, waiting or step.waiting
        if step.is_at_end:
            if not waiting:
                return found
            surrender(own, reason)
            await clock.sleep(pause)
            waiting, pause = False, min(pause * 2, 0.1)
