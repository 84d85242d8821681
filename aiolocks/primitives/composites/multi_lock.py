"""All of several locks, or none.

Every multi-lock puts its members in the same order, and waits for a member only while it holds none that
come after it. So multi-locks cannot deadlock with each other.

1. It tries at once all the members that it lacks. If they are free, that is one round trip.
2. Otherwise it keeps those before the first busy one, gives back the rest, and waits for that one.
3. It waits only a while if it holds anything, since others may need what it holds. At first that is
   about 0.1 s, or ten round trips if they take longer, and it doubles each time that it runs out. It then
   gives everything back, and waits with empty hands.
4. When it gets the member that it waited for, it goes back to 1.
"""

import asyncio
from collections.abc import Sequence
from typing import Self, Unpack

from aiolocks.arguments import UNSET
from aiolocks.claims.attempt import Owner
from aiolocks.clock import now
from aiolocks.errors import LockTimeoutError
from aiolocks.holds.group_hold import MultiHold, give_back
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import HoldState
from aiolocks.primitives.composites.composite import Backoff, Composite, read_members
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.lockable import Lockable, PendingAcquire
from aiolocks.primitives.options import LockOptions, Options, Term, read_options
from aiolocks.records import Info

Parts = dict[int, HoldState]  # by the member's position


class MultiLock(Lock):
    """Holds all of these locks or none, in any order without deadlock. Losing one loses all.

    The locks may be of different clients, and the keywords and errors are those of `Client.lock`.
    Duplicates collapse. `hold.tokens[name]` replaces `hold.token`. A member can be released by itself.

    >>> async with aiolocks.MultiLock(client.lock("account:7"), client.lock("account:3"), wait=5) as hold:
    ...     sorted(hold.tokens)
    ['account:3', 'account:7']
    """

    __slots__ = ()

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        super().__init__(AllOf(read_members(locks, Lockable, "MultiLock"), read_options(options)))


class AllOf(Composite[Lockable]):
    """The working side of a MultiLock."""

    __slots__ = ()

    def __init__(self, locks: Sequence[Lockable], options: Options) -> None:
        members: dict[tuple[str, ...], Lockable] = {}
        for lock in locks:
            for member in lock.members if isinstance(lock, AllOf) else (lock,):
                place = member.place()
                if place not in members or members[place].is_shared:  # writing covers reading
                    members[place] = member
        super().__init__("multi_lock", [members[place] for place in sorted(members)], options)

    def with_options(self, options: Options) -> Self:
        return type(self)(self.members, options)

    async def info(self) -> Info:
        infos = await asyncio.gather(*(member.info() for member in self.members))
        return Info(
            self.name,
            "lock",
            holders=tuple(holder for info in infos for holder in info.holders),
            waiters=tuple(waiter for info in infos for waiter in info.waiters),
            holder_count=sum(info.holder_count for info in infos),
            waiter_count=sum(info.waiter_count for info in infos),
        )

    async def is_locked(self) -> bool:
        return any(await asyncio.gather(*(member.is_locked() for member in self.members)))

    async def force_release(self, caller: Owner | None) -> bool:
        return any(await asyncio.gather(*(member.force_release(caller) for member in self.members)))

    async def _assemble(self, key: Key, backoff: Backoff, lease: Term, stoppable: bool) -> HoldState:
        owner, parts = key[1], Parts()
        backoff.parts = parts.values()
        try:
            while True:
                earlier, began = dict(parts), now()
                busy = await self._try_the_rest(parts, owner, lease)
                if len(parts) == len(self.members):
                    await self._restart_leases(earlier, lease)
                if any(part.lost for part in parts.values()) or (
                    busy is None and len(parts) < len(self.members)
                ):
                    _give_back_from(parts, 0)
                    self._note_stale(backoff)
                elif busy is None:
                    scope = self.sessions.current(self.name).scope
                    held = [parts[position] for position in range(len(parts))]
                    hold, parts = MultiHold(scope, self.name, held, key, self.options.stoppable), {}
                    return hold
                elif backoff.left() == 0:
                    raise self._busy(busy)
                else:
                    backoff.allow_for(now() - began)
                    await self._wait_for_first_missing(parts, owner, backoff, lease, stoppable)
        finally:
            give_back(parts.values())

    async def _try_the_rest(self, parts: Parts, owner: Owner, lease: Term) -> LockTimeoutError | None:
        """Take each missing member that is free, and give the error of the first that is busy."""
        pending: dict[int, PendingAcquire] = {}
        busy = None
        try:
            for position, member in enumerate(self.members):
                if position not in parts:
                    pending[position] = member.begin_acquiring(owner, 0, lease)
            for position in reversed(
                list(pending)
            ):  # the last asked is the last answered, so this waits once
                try:
                    await pending[position].future
                    if (part := pending.pop(position).take()) is not None:
                        parts[position] = part
                except LockTimeoutError as error:
                    busy = error.with_traceback(None)
        finally:
            for request in pending.values():
                request.abandon()
        return busy

    async def _wait_for_first_missing(
        self, parts: Parts, owner: Owner, backoff: Backoff, lease: Term, stoppable: bool
    ) -> None:
        position = next(position for position in range(len(self.members)) if position not in parts)
        _give_back_from(parts, position)
        backoff.found_busy()
        while True:
            wait = backoff.brief() if parts else backoff.left()
            try:
                parts[position] = await self.members[position].obtain(owner, wait, lease, 0, stoppable)
                return
            except LockTimeoutError as error:
                if not parts or backoff.left() == 0:
                    raise self._busy(error) from None
            _give_back_from(parts, 0)
            backoff.grow()

    async def _restart_leases(self, parts: Parts, lease: Term) -> None:
        """A fixed lease starts when the caller gets in, not when an earlier member was granted."""
        terms = {
            position: self.members[position].options.lease if lease is UNSET else lease for position in parts
        }
        fixed = [(parts[position], term) for position, term in terms.items() if isinstance(term, float)]
        for outcome in [part.begin_extending(term) for part, term in fixed]:
            if isinstance(error := await outcome, Exception):
                raise error


def _give_back_from(parts: Parts, first: int) -> None:
    give_back([parts.pop(position) for position in list(parts) if position >= first])
