"""A majority of several locks, each on a server of its own."""

from __future__ import annotations

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar, Unpack, cast

from aiolocks.clock import now
from aiolocks.engine.hold import Hold
from aiolocks.engine.ledger import Key
from aiolocks.errors import ConfigError, LockTimeoutError, UnavailableError
from aiolocks.link.link import Link
from aiolocks.primitives.composite import Composite, Patience, check_members, place_of
from aiolocks.primitives.holdable import Term
from aiolocks.primitives.lock import Lock, LockOptions
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.quorum_hold import QuorumHold
from aiolocks.primitives.seats import Seats
from aiolocks.records import Info
from aiolocks.tasks import resolve, spawn

T = TypeVar("T")

_LOOK_AGAIN = 0.1  # at whether a member that has not answered is still worth waiting for
_STRAGGLERS_GET = 0.002  # after a majority has granted: a few more answers can save a round trip
_TRY_AGAIN = 0.5  # the other members, while waiting for one


def _link(member: NamedLock) -> Link | None:
    engine = member._home.latest
    return None if engine is None else engine.router.links[member._want.bucket]


def _reachable(member: NamedLock) -> bool:
    link = _link(member)
    return link is None or not link.failing


async def _next_change(seats: Seats, timeout: float) -> None:
    loop = asyncio.get_running_loop()
    changed = loop.create_future()

    def wake(_: object = None) -> None:
        resolve(changed, None)

    seats.on_change, timer = wake, loop.call_later(timeout, wake)
    try:
        await changed
    finally:
        timer.cancel()


class RedLock(Composite):
    """Holds a majority of these locks, so it outlives the loss of a minority of their servers."""

    __slots__ = ()
    _members: Sequence[NamedLock]

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        check_members(locks, NamedLock, "RedLock")
        for (address, _), count in Counter(server for lock in locks for server in lock._home.servers).items():
            if count > 1:
                raise ValueError(
                    f"RedLock needs a server for each member, but {count} are on {address[0]}:{address[1]}"
                )
        super().__init__("red_lock", sorted(locks, key=place_of), **options)

    async def info(self) -> Info:
        """The holders on the member with the middle token, and the longest queue."""
        infos = await self._poll(NamedLock.info, lambda info: info.holder_count > 0)
        by_token = sorted(infos, key=lambda info: [holder.token or 0 for holder in info.holders])
        agreed = by_token[len(infos) // 2]
        queue = max(infos, key=lambda info: info.waiter_count)
        return dataclasses.replace(agreed, waiters=queue.waiters, waiter_count=queue.waiter_count)

    async def _locked(self) -> bool:
        return (await self._poll(NamedLock._locked, bool))[0]

    async def _force_release(self) -> bool:
        return (await self._poll(NamedLock._force_release, bool))[0]

    async def _poll(
        self, ask: Callable[[NamedLock], Coroutine[Any, Any, T]], says_held: Callable[[T], bool]
    ) -> list[T]:
        """Ask every member, and give the answers that say "held" if a majority may, else the others."""
        tasks = {spawn(ask(member), "poll"): member for member in self._members}
        quorum = len(tasks) // 2 + 1
        try:
            while True:
                done = [task for task in tasks if task.done()]
                answers = [task.result() for task in done if task.exception() is None]
                errors = [error for task in done if (error := task.exception()) is not None]
                self._check_majority_left(errors)
                waiting = [task for task in tasks if not task.done()]
                if len(answers) >= quorum and not any(_reachable(tasks[task]) for task in waiting):
                    break
                await asyncio.wait(waiting, timeout=_LOOK_AGAIN, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        free = [answer for answer in answers if not says_held(answer)]
        return free if len(free) >= quorum else [answer for answer in answers if says_held(answer)]

    def _check_majority_left(self, errors: Sequence[BaseException]) -> None:
        for error in errors:
            if not isinstance(error, UnavailableError | ConfigError):
                raise error
        if len(errors) * 2 >= len(self._members):
            message = f"{len(errors)} of {len(self._members)} servers failed for {self.name!r}: {errors[0]}"
            raise cast(type[UnavailableError], type(errors[0]))(message, self.name)

    def _check_servers_differ(self) -> None:
        links = [link for member in self._members if (link := _link(member)) and link.run_id]
        if len({link.run_id for link in links}) < len(links):
            raise ConfigError(
                f"Two members of the RedLock {self.name!r} are one server under two names", self.name
            )

    async def _assemble(self, key: Key, patience: Patience, lease: Term) -> Hold:
        seats = Seats(self._members, key)
        lead: NamedLock | None = None  # the member that it queues for
        try:
            while True:
                # Whoever has got to the front of the lead's queue is owed a little wait for the others.
                wait = patience.brief() if lead in seats.parts else 0
                for member in self._members:
                    if member not in seats.bids and member not in seats.parts:
                        seats.bid(member, wait, lease)
                busy = await self._count_votes(seats, lead, patience, lease)
                self._check_servers_differ()
                if busy is None:
                    engine = self._home.existing()
                    assert engine is not None
                    return QuorumHold(engine, self.name, seats, key, self._table(engine), self._stops)
                if patience.left() == 0 and lead not in seats.bids:
                    raise self._busy(cast(LockTimeoutError, seats.errors[busy[0]]))
                patience.found_busy()
                if wait:
                    patience.grow()
                answered = [member for member in self._members if member in busy or member in seats.parts]
                seats.let_go(keep=lead if lead is not None and _reachable(lead) else None)
                if lead not in seats.bids:
                    # Everyone queues on the same server, or each could keep holding what the others need.
                    lead = next(filter(_reachable, answered), self._members[0])
                    seats.bid(lead, patience.left(), lease)
                if lead in seats.bids:
                    await _next_change(seats, _TRY_AGAIN)
        except BaseException:
            seats.let_go()
            raise

    async def _count_votes(
        self, seats: Seats, lead: NamedLock | None, patience: Patience, lease: Term
    ) -> list[NamedLock] | None:
        """Give None once a majority is held, or the busy members once none can be."""
        while not seats.agree():
            busy = [m for m in self._members if isinstance(seats.errors.get(m), LockTimeoutError)]
            self._check_majority_left([error for member, error in seats.errors.items() if member not in busy])
            queued = int(lead is not None and lead in seats.bids and _reachable(lead))
            hopeful = sum(member is not lead and _reachable(member) for member in seats.bids)
            usable = sum(seats.agreed.get(member) or _reachable(member) for member in seats.parts)
            if usable + hopeful < seats.quorum <= usable + len(busy) + queued:
                return busy
            for member in self._members:  # its grant went bad before it could be used
                if member not in seats.bids and member not in seats.parts and member not in seats.errors:
                    self._note_stale(patience)
                    seats.bid(member, 0, lease)
            await _next_change(seats, _LOOK_AGAIN)
            until = now() + _STRAGGLERS_GET
            while seats.awaits_the_rest() and all(map(_reachable, seats.bids)) and now() < until:
                await _next_change(seats, until - now())
        return None
