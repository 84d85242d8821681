"""A Redlock's standing with each of its members, and the hold that a majority of them makes."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from aiolocks.engine.claim import Claim
from aiolocks.engine.claim_hold import ClaimHold
from aiolocks.engine.engine import Engine
from aiolocks.engine.group_hold import GroupHold, give_back
from aiolocks.engine.hold import Ending, Hold, Outcome
from aiolocks.engine.ledger import Key
from aiolocks.errors import ConfigError, LockError
from aiolocks.primitives.holdable import Term
from aiolocks.primitives.lock import Bid
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.tasks import ignore

log = logging.getLogger("aiolocks")

_WIDEN_AFTER = 0.2
_WIDEN_WAIT = 5.0


class Seats:
    """Each member is in `bids`, `parts` or `errors`, or has not been asked."""

    def __init__(self, members: Sequence[NamedLock], key: Key) -> None:
        self.members, self._owner = members, key[1]
        self.quorum = len(members) // 2 + 1
        self.bids: dict[NamedLock, Bid] = {}
        self.parts: dict[NamedLock, Hold] = {}
        self.errors: dict[NamedLock, Exception] = {}
        self.token = 0
        self.warns = True  # not while a hold keeps asking
        self.agreed: dict[NamedLock, bool] = {}  # has it recorded `token`? False while it is being asked to
        self.on_change: Callable[[NamedLock], None] = ignore

    def bid(self, member: NamedLock, wait: float | None, lease: Term) -> None:
        self.errors.pop(member, None)
        try:
            bid = self.bids[member] = member._bid(self._owner, wait, lease)
        except LockError as error:
            self.errors[member] = error
        else:
            bid.future.add_done_callback(partial(self._landed, member, bid))

    def _landed(self, member: NamedLock, bid: Bid, _: object) -> None:
        if self.bids.get(member) is not bid:
            return
        del self.bids[member]
        try:
            if (part := bid.take()) is not None:
                self.parts[member] = part
        except Exception as error:
            self.errors[member] = error.with_traceback(None)
            if isinstance(error, ConfigError) and self.warns:
                log.warning("A member of the Redlock %r cannot be used: %s", member.name, error)
        self.on_change(member)

    def agree(self) -> bool:
        """With a majority, have its greatest token recorded by a majority. Says whether that is done.

        Any later majority shares a server with that one, so its token will be greater.
        """
        for member in [member for member, part in self.parts.items() if part.lost]:
            self._unseat(member, None)
        if len(self.parts) < self.quorum:
            return False
        self.token = self.token or max(part.token for part in self.parts.values())
        for member, part in self.parts.items():
            if member not in self.agreed:
                self.agreed[member] = part.token >= self.token
                if not self.agreed[member]:
                    assert isinstance(part, ClaimHold)
                    outcome = part._raise_token(self.token)
                    outcome.add_done_callback(partial(self._recorded, member, self.agreed))
        return sum(self.agreed.values()) >= self.quorum

    def _recorded(self, member: NamedLock, agreed: dict[NamedLock, bool], outcome: Outcome) -> None:
        if agreed is self.agreed:
            if outcome.result() is True:
                self.agreed[member] = True
            else:
                self._unseat(member, outcome.result() or None)
            self.on_change(member)

    def _unseat(self, member: NamedLock, error: Exception | None) -> None:
        give_back([self.parts.pop(member)])
        self.token, self.agreed = 0, {}  # it must be the greatest of a majority held at one time
        if error is not None:
            self.errors[member] = error

    def let_go(self, keep: NamedLock | None = None) -> None:
        """Give back every part, and withdraw every bid but that for `keep`."""
        for member in [member for member in self.bids if member is not keep]:
            self.bids.pop(member).abandon()
        give_back(self.parts.values())
        self.parts, self.agreed, self.token = {}, {}, 0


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
