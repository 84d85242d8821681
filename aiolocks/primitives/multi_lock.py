"""All of several locks, or none."""

from __future__ import annotations

import asyncio
from typing import Unpack

from aiolocks.arguments import UNSET
from aiolocks.engine.group_hold import MultiHold, give_back
from aiolocks.engine.hold import Hold
from aiolocks.engine.ledger import Key
from aiolocks.errors import LockTimeoutError
from aiolocks.primitives.composite import Composite, Patience, check_members, place_of
from aiolocks.primitives.holdable import Term
from aiolocks.primitives.lock import Bid, Lock, LockOptions
from aiolocks.records import Info


class MultiLock(Composite):
    """Holds all of these locks or none, in any order without deadlock. Losing one loses all.

    Duplicates collapse. `hold.tokens[name]` replaces `hold.token`. A member can be released by itself.
    """

    __slots__ = ()

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        check_members(locks, Lock, "MultiLock")
        flat = [
            member for lock in locks for member in (lock._members if isinstance(lock, MultiLock) else (lock,))
        ]
        members: dict[tuple[str, ...], Lock] = {}
        for lock in flat:
            place = place_of(lock)
            if place not in members or members[place]._primitive == "read_lock":  # writing covers reading
                members[place] = lock
        super().__init__("multi_lock", [members[place] for place in sorted(members)], **options)

    async def info(self) -> Info:
        """The holders and waiters of all its members."""
        infos = await asyncio.gather(*(member.info() for member in self._members))
        return Info(
            self.name,
            "lock",
            holders=tuple(holder for info in infos for holder in info.holders),
            waiters=tuple(waiter for info in infos for waiter in info.waiters),
            holder_count=sum(info.holder_count for info in infos),
            waiter_count=sum(info.waiter_count for info in infos),
        )

    async def _locked(self) -> bool:
        return any(await asyncio.gather(*(member._locked() for member in self._members)))

    async def _force_release(self) -> bool:
        return any(await asyncio.gather(*(member._force_release() for member in self._members)))

    async def _assemble(self, key: Key, patience: Patience, lease: Term) -> Hold:
        lead = None
        while True:
            parts: list[Hold] = []
            try:
                if lead is None:
                    await self._take_together(parts, key, lease)
                else:
                    await self._take_in_turn(parts, lead, key, patience, lease)
                if len(parts) == len(self._members) and not any(part.lost for part in parts):
                    engine = self._home.engine(self.name)
                    hold = MultiHold(engine, self.name, parts, key, self._table(engine), self._stops)
                    parts = []
                    return hold
                self._note_stale(patience)
            except LockTimeoutError as error:
                if patience.left() == 0:
                    raise self._busy(error) from None
                # Start in the order that everyone uses, which cannot deadlock. If a member proves to be
                # held for long, wait for that one with empty hands.
                lead = self._members[0] if lead is None else self._order(lead)[len(parts)]
                patience.grow()
                patience.found_busy()
            finally:
                give_back(parts)

    def _order(self, lead: Lock) -> list[Lock]:
        return [lead, *(member for member in self._members if member is not lead)]

    async def _take_together(self, parts: list[Hold], key: Key, lease: Term) -> None:
        bids: list[Bid] = []
        try:
            bids.extend(member._bid(key[1], 0, lease) for member in self._members)
            while bids:  # the last to be asked is the last to be answered, so this waits once
                await bids[-1].future
                if (part := bids.pop().take()) is not None:
                    parts.insert(0, part)
        finally:
            for bid in bids:
                bid.abandon()

    async def _take_in_turn(
        self, parts: list[Hold], lead: Lock, key: Key, patience: Patience, lease: Term
    ) -> None:
        members = self._order(lead)
        for member in members:
            wait = patience.brief() if parts else patience.left()
            parts.append(await member._obtain(key[1], wait, lease, 0))
        # A fixed lease starts when the caller gets in.
        leases = [member._lease if lease is UNSET else lease for member in members]
        pairs = zip(parts[:-1], leases, strict=False)
        for outcome in [part._extend(term) for part, term in pairs if isinstance(term, float)]:
            if isinstance(error := await outcome, Exception):
                raise error
