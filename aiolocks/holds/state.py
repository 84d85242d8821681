"""What every kind of hold does: re-entry, blocks, loss and letting go.

A hold has a `count` of levels. Each acquisition by its owner adds one, each release or block's end takes one
away, and at 0 the hold ends. A loss does not end it. It stops the hold's blocks, and the hold ends when they
have, so that nothing is released under running code.

`ClaimHold` stands on one claim, and `GroupHold` on other holds. Users see a hold through the small public
class in `hold.py`, which is its `handle`.
"""

import asyncio
import enum
import logging
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal

from aiolocks.claims.attempt import Claimant, Owner
from aiolocks.claims.claim import Claim
from aiolocks.claims.ports import Listener, Outcome
from aiolocks.clock import call_later, now
from aiolocks.errors import LockError, LockLostError, NotOwnerError
from aiolocks.events import Reporter
from aiolocks.holds import marks, threads
from aiolocks.holds.block import Block
from aiolocks.holds.extras import NO_EXTRAS, Extras
from aiolocks.holds.garbage import collector
from aiolocks.holds.ownership import Key, OwnershipTable
from aiolocks.lifecycle import ABANDONED, OPEN
from aiolocks.protocol import tickets

log = logging.getLogger("aiolocks")


_GONE: Final = "Redis no longer had it"
_SHORTEST_TIMEOUT: Final = 0.01  # a shorter block that ends well has not given up on a thread
_THREAD_POLL: Final = 0.01


class Ending(enum.Enum):
    RELEASED = enum.auto()
    UNUSED = enum.auto()  # its caller never got in, so `at_least` does not keep it taken
    DETACHED = enum.auto()


RELEASED: Final = Ending.RELEASED


@dataclass(frozen=True, slots=True)
class Scope:
    """What the holds of one client in one event loop share."""

    claimant: Claimant
    table: OwnershipTable[HoldState]
    flush: Callable[[], None]  # writes what has been sent, without waiting for the loop to turn


class HoldState(Listener):
    """A lock or permits, held. The ownership table lists it under `key`."""

    __slots__ = (
        "__weakref__", "_extras", "_handle", "acquirer", "blocks", "count", "key", "reason", "scope",
        "serial", "token",
    )  # fmt: skip

    def __init__(self, scope: Scope, token: int, key: Key, stoppable: bool) -> None:
        self.scope, self.token = scope, token
        self.key: Key | None = key  # None once it is out of the table
        self.count = 1
        self.reason: str | None = None  # why it was lost
        self.blocks: tuple[Block[HoldState], ...] = ()
        self._handle: Any = None  # or a weak reference to it: see `has_handle`
        self._extras: Extras[HoldState] = NO_EXTRAS
        if not stoppable:
            self._own_extras().stoppable = False
        mark = marks.latest()
        self.acquirer: weakref.ref[Any] | None = None if mark is None else mark[0]
        self.serial = 0 if mark is None else mark[1]  # with `acquirer`, the mark of its acquisition

    def _own_extras(self) -> Extras[HoldState]:
        """Its extras, to be changed."""
        if self._extras is NO_EXTRAS:
            self._extras = Extras()
        return self._extras

    @property
    def groups(self) -> tuple[HoldState, ...]:
        return self._extras.groups

    @groups.setter
    def groups(self, groups: tuple[HoldState, ...]) -> None:
        self._own_extras().groups = groups

    @property
    def deadline(self) -> float:
        return self._extras.deadline

    @property
    def stoppable(self) -> bool:
        return self._extras.stoppable

    def report_to(self, reporter: Reporter) -> None:
        self._own_extras().reporter = reporter

    # What each kind of hold supplies.

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def id(self) -> str:
        raise NotImplementedError

    @property
    def tokens(self) -> Mapping[str, int]:
        return {self.name: self.token}

    @property
    def item(self) -> str:
        raise AttributeError(f"Only the hold of a pool has an 'item', and {self.name!r} is not a pool")

    def valid_until(self) -> float:
        raise NotImplementedError

    def verify(self) -> None:
        """Notice now a loss that the clock has brought."""
        raise NotImplementedError

    def renews(self) -> bool:
        raise NotImplementedError

    def keep_renewed(self, more: int) -> None:
        """Add or take away one reason for the watchdog to renew it."""
        raise NotImplementedError

    def begin_extending(self, lease: float) -> Outcome:
        raise NotImplementedError

    def begin_reserving(self, at_least: float) -> Outcome:
        """Keep it taken this long from now, whatever becomes of its holder."""
        raise NotImplementedError

    def _end(self, how: Ending) -> Outcome | None:
        raise NotImplementedError

    def detachable(self) -> list[Claim]:
        """Its claims. Raises if anything else relies on them."""
        if self.count > 1:
            raise LockError(
                f"{self.name!r} is held {self.count} deep, and outer holders rely on it", self.name
            )
        return []

    def has_successor(self) -> bool:
        """Whether it is surely held, and a local caller is next in line. Any thread may ask."""
        return False

    def is_whole(self) -> bool:
        """False if a member has been released by itself, so that re-entry would claim too much."""
        return True

    def part_changed(self, part: HoldState) -> None:
        """A part of this group has been lost, or has ended."""

    # What its handle does.

    def handle[H](self, kind: Callable[[HoldState], H]) -> H:
        """Its handle, which is made if it has none."""
        kept = self._handle
        handle: H | None = kept() if kept.__class__ is weakref.ref else kept
        if handle is None:
            handle = kind(self)
            self._handle = handle if self.key is not None else weakref.ref(handle)
        return handle

    @property
    def lost(self) -> bool:
        self.verify()
        # The clock is for a worker thread, which may look but must leave the loss to the loop.
        return self.reason is not None or (self.count > 0 and now() >= self.valid_until())

    @property
    def remaining(self) -> float:
        return 0.0 if self.lost or not self.count else max(self.valid_until() - now(), 0.0)

    def check(self) -> None:
        if self.lost:
            raise self.lost_error()
        if not self.count:
            raise NotOwnerError(f"{self.name!r} has been released", self.name)

    async def wait_lost(self) -> None:
        while not self.lost:
            await self.changed()

    async def extend(self, lease: float) -> None:
        self._check_loop()
        self.check()
        await self.await_outcome(self.begin_extending(lease))
        self.check()

    async def release(self) -> None:
        self._check_loop()
        if not self.count:
            raise NotOwnerError(f"{self.name!r} has been released already", self.name)
        self.verify()
        released = self.leave()
        if self.reason is not None:
            raise self.lost_error()
        if released is not None:
            await self.await_outcome(released)

    async def detach(self, lease: float) -> str:
        self._check_loop()
        self.check()
        claims = self.detachable()
        outcomes = [self.scope.claimant.loop.create_future() for _ in claims]
        self.leave(Ending.DETACHED)
        try:
            for claim, outcome in zip(claims, outcomes, strict=True):
                claim.detach(lease, outcome)
            for outcome in outcomes:
                await self.await_outcome(outcome)
        except BaseException:  # a ticket that nobody gets must not keep it taken
            for claim in claims:
                claim.end(linger=True)
            raise
        return tickets.write([tickets.Part.of(claim.request, claim.id, claim.at_least) for claim in claims])

    async def check_enterable(self) -> None:
        """Before a block on the handle itself, which would have released it. Raises if it is not held."""
        self._check_loop()
        if self.lost and self.count:
            await self.release()
        self.check()

    def _check_loop(self) -> None:
        claimant = self.scope.claimant
        if asyncio.get_running_loop() is not claimant.loop and claimant.lifecycle.phase is OPEN:
            raise RuntimeError(f"The hold on {self.name!r} belongs to another event loop")

    async def changed(self) -> None:
        """Wait until it is lost, or ends."""
        changed, extras = asyncio.Event(), self._own_extras()
        extras.watchers += (changed,)
        try:
            await changed.wait()
        finally:
            extras.watchers = tuple(other for other in extras.watchers if other is not changed)

    async def await_outcome(self, outcome: Outcome) -> None:
        """Wait for a change on the server, and raise if it failed."""
        if (result := await outcome) is not True:
            raise self.failure(result)

    def failure(self, result: Exception | Literal[False]) -> Exception:
        if result is False:
            self.lose(_GONE, now())
            return self.lost_error()
        if isinstance(result, LockError):
            result.name = self.name
        return result

    # Levels and blocks.

    async def reenter(self, lease: float | None, at_least: float) -> None:
        self.check()
        self.count += 1
        try:
            if not self.renews():
                if lease is None:
                    self._own_extras().renewed_at = self.count
                    lease = self.scope.claimant.scheduler.renewed.lease
                    self.keep_renewed(1)
                if lease > self.remaining:
                    await self.await_outcome(self.begin_extending(lease))
            if at_least:
                await self.await_outcome(self.begin_reserving(at_least))
            self.check()  # a loss in the meantime would stop no block that opens after it
        except BaseException:
            if self.count:
                self.leave()
            raise

    def open_block(self, block: Block[HoldState]) -> None:
        block.renewed = self._extras.renewed_at > 0
        self.blocks += (block,)

    def drop_block(self, block: Block[HoldState]) -> None:
        block.is_open = False
        self.blocks = () if len(self.blocks) == 1 else tuple(b for b in self.blocks if b is not block)

    def close_block(self, block: Block[HoldState], error: BaseException | None) -> Outcome | None:
        """Leave a block. Raises if the hold was lost; else gives the release to wait for, if any."""
        self.verify()
        blocks = self.blocks
        self.drop_block(block)
        if (
            block.serial
            and (error is not None or now() - block.opened_at > _SHORTEST_TIMEOUT)
            and (jobs := threads.abandoned_jobs(block.runner, block.serial, block.site, error))
        ):
            self._own_extras().jobs = (*self._running_jobs(), *jobs)
        released = self.leave() if self.count else None
        if self.reason is None and error is None:
            return released
        # Waiting could let a cancellation replace the error, and there is no need: the release is sent.
        self.scope.flush()
        ours = block.withdraw_cancellations()
        if self.reason is None or any(b.runner is block.runner for b in blocks[: blocks.index(block)]):
            return None  # a loss comes out of the task's outermost block
        if error is None or (ours and isinstance(error, asyncio.CancelledError)):
            raise self.lost_error() from error
        return None

    def leave(self, how: Ending = RELEASED) -> Outcome | None:
        """Undo one level, and at the last give the release to wait for, if any."""
        self.count -= 1
        if self.count:
            # Levels may end in any order, so the depth alone does not say that the renewed one has.
            extras = self._extras
            if (
                self.count < extras.renewed_at
                and not extras.groups
                and not any(b.renewed for b in self.blocks)
            ):
                extras.renewed_at = 0
                self.keep_renewed(-1)
            return None
        self._handle = None  # which spares `unlist` a weak reference
        self.unlist()
        return self._end(how) if self._extras is NO_EXTRAS else self._finish(how)

    def _finish(self, how: Ending) -> Outcome | None:
        """End it once its threads have, and tell whoever is interested."""
        extras = self._extras
        if extras.jobs and how is RELEASED and self._running_jobs():
            self.disown()  # or its owner could enter again, beside its own thread
            call_later(self.scope.claimant.loop, _THREAD_POLL, self._finish, how)
            return None
        extras.jobs = ()
        released = self._end(how)
        if extras.reporter is not None and self.reason is None:
            self._report_release(extras.reporter, released)
        self._announce()
        return released

    def _running_jobs(self) -> list[threads.Job]:
        return [job for job in self._extras.jobs if job.is_running()]

    def _announce(self) -> None:
        for group in self.groups:
            group.part_changed(self)
        for watcher in self._extras.watchers:
            watcher.set()

    def _report_release(self, reporter: Reporter, released: Outcome | None) -> None:
        ended = now()

        def answered(_: object = None) -> None:
            if released is None or released.cancelled() or released.result():
                reporter.end_hold("release", ended)
            else:
                self.lose(_GONE, ended)

        if released is None:
            answered()
        else:
            released.add_done_callback(answered)

    # Who still has a use for it.

    @property
    def owner(self) -> Owner | None:
        return None if self.key is None else self.key[1]

    def unlist(self) -> None:
        key, self.key = self.key, None
        if key is not None:
            self._strike(key)
            if self._handle is not None:
                self._weaken_handle()
            if self.reason is not None:
                self.scope.table.forget_lost(key[1], self)

    def _strike(self, key: Key) -> None:
        listing = self.scope.table.exclusive
        if listing.get(key) is self:
            del listing[key]

    def disown(self) -> None:
        """Take it, and whatever is held only for it, away from its owner."""
        self.unlist()

    def with_groups(self) -> list[HoldState]:
        """It, and every group that it serves."""
        return [self, *(hold for group in self.groups for hold in group.with_groups())]

    def is_guarding(self) -> bool:
        """Whether a block, or a thread that one left, relies on it. A Redlock that can spare it does not."""
        return bool(self.blocks or self._extras.jobs) or any(
            g.reason and g.is_guarding() for g in self.groups
        )

    def outlasts_thread(self) -> bool:
        return any(hold._extras.jobs for hold in self.with_groups())

    def outlasts(self, awaiter: asyncio.Future[Any]) -> bool:
        """Whether it is kept for the thread's job that has this future."""
        return any(job.awaiter is awaiter for hold in self.with_groups() for job in hold._extras.jobs)

    def has_handle(self) -> bool:
        """Whether anybody has kept a handle with which to release it.

        A weak reference tells. That costs more than the handle does, so it is made only when needed.
        """
        return any(hold._weaken_handle() is not None for hold in self.with_groups())

    def _weaken_handle(self) -> object:
        """Refer to its handle only weakly from now on, and give it if it is still alive."""
        kept = self._handle  # read once, since another loop's deadlock detector may be here too
        if kept is not None and kept.__class__ is not weakref.ref:
            kept = self._handle = weakref.ref(kept)
        return kept and kept()

    def is_wanted(self) -> bool:
        key = self.key
        return (key is not None and not key[1].done()) or self._outlives_owner()

    def _outlives_owner(self) -> bool:
        holds = self.with_groups()
        blocks = [block for hold in holds for block in hold.blocks]
        if self.outlasts_thread() or any(block.task is not None for block in blocks):
            return True
        for hold in holds:  # an ended task may keep, in its exception, the very generator that was dropped
            hold.unlist()
        if blocks or self.has_handle():
            collector.run_within(0.9 * self.scope.claimant.scheduler.renewed.lease)
            return True
        return False

    # Loss.

    def lose(self, reason: str, deadline: float) -> None:
        """Stop its blocks, by `deadline`."""
        if self.reason is not None:
            return
        extras = self._own_extras()
        extras.deadline, self.reason = deadline, reason
        if not self.groups:
            log.warning("The hold on %r was lost: %s", self.name, reason)
        if extras.reporter is not None:
            extras.reporter.end_hold("loss", now(), reason)
        if self.key is not None:
            self.scope.table.note_lost(self.key[1], self)
        if (phase := self.scope.claimant.lifecycle.phase) is not ABANDONED:
            outermost = {block.runner: block for block in reversed(self.blocks)}
            for runner in {block.runner for block in self.blocks if block.stoppable}:
                # A task that is being shut down keeps the time that it has to clean up.
                outermost[runner].stop(
                    f"{self.name!r} was lost", deadline, spare_if_cancelled=phase is not OPEN
                )
        self._announce()

    def lost_error(self) -> LockLostError:
        reason = self.reason or "its lease ran out, or its event loop is blocked and cannot tell"
        return LockLostError(f"The hold on {self.name!r} was lost: {reason}", self.name, reason)
