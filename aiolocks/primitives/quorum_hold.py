"""The hold of a Redlock."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from aiolocks.engine.claim import Claim
from aiolocks.engine.engine import Engine
from aiolocks.engine.group_hold import GroupHold, give_back
from aiolocks.engine.hold import Ending, Hold, Outcome
from aiolocks.engine.ledger import Key
from aiolocks.errors import LockError
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.seats import Seats
from aiolocks.tasks import ignore

_WIDEN_AFTER = 0.2
_WIDEN_WAIT = 5.0


class QuorumHold(GroupHold):
    """Held while a majority of its members are. It keeps asking for the others."""

    __slots__ = ("_seats",)

    def __init__(
        self, engine: Engine, name: str, seats: Seats, key: Key, table: dict[Key, Any], stops: bool
    ) -> None:
        super().__init__(engine, name, list(seats.parts.values()), key, table, stops)
        self.token, self._seats = seats.token, seats
        seats.agreed, seats.warns = {}, False
        seats.on_change = _weakly(self._seat_changed)
        for member in seats.members:
            if member not in seats.parts and member not in seats.bids:
                self._seat_changed(member)

    def _spare(self) -> int:
        return len(self._parts) - self._seats.quorum

    def _may_linger(self) -> int:
        return len(self._seats.members) - self._seats.quorum

    def _seat_changed(self, member: NamedLock) -> None:
        if (part := self._seats.parts.get(member)) is None:
            self._engine.loop.call_later(_WIDEN_AFTER, _weakly(self._widen), member)
        else:
            self._add(part)
            if part.lost:
                self._part_changed(part)

    def _widen(self, member: NamedLock) -> None:
        if remaining := self.remaining:
            self._seats.bid(member, _WIDEN_WAIT, None if self._renews() else remaining)

    def _part_changed(self, part: Hold) -> None:
        if part not in self._parts:
            return
        if self._reason is None and self._spare() == 0:
            self._lose(f"it no longer has a majority: {part._reason or 'a member was released'}")
        elif self._reason is None or not part.count:
            (member,) = (member for member, seated in self._seats.parts.items() if seated is part)
            del self._seats.parts[member]
            self._remove(part)
            give_back([part])
            self._seat_changed(member)

    def _end(self, how: Ending) -> Outcome | None:
        self._seats.parts = {}
        self._seats.let_go()
        return super()._end(how)

    def _detachable(self) -> list[Claim]:
        raise LockError("The hold of a RedLock cannot be detached: one client adopts", self.name)


def _weakly(method: Callable[[NamedLock], None]) -> Callable[[NamedLock], None]:
    """A callback must not keep alive a hold that its users have deserted."""
    reference = weakref.WeakMethod(method)
    return lambda member: (reference() or ignore)(member)
