"""Holds made of other holds."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from aiolocks.claims.claim import Claim
from aiolocks.claims.ports import Outcome
from aiolocks.errors import LockError
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import Ending, HoldState, Scope


def tally(outcomes: Sequence[Outcome], spare: int) -> Outcome:
    """True once all but `spare` of the outcomes are; else the result of the one too many that is not."""
    combined: Outcome = asyncio.get_running_loop().create_future()
    needed = len(outcomes) - spare

    def count(outcome: Outcome) -> None:
        nonlocal needed, spare
        result = outcome.result()
        needed, spare = (needed - 1, spare) if result is True else (needed, spare - 1)
        if not combined.done() and (needed <= 0 or spare < 0):
            combined.set_result(needed <= 0 or result)

    for outcome in outcomes:
        outcome.add_done_callback(count)
    return combined


class GroupHold(HoldState):
    """Held while all of its parts are. It has one level of re-entry in each."""

    __slots__ = ("_id", "_name", "_parts", "quorum")

    def __init__(
        self, scope: Scope, name: str, parts: Sequence[HoldState], key: Key, stoppable: bool
    ) -> None:
        listing = scope.table.exclusive
        HoldState.__init__(self, scope, 0, key, stoppable)
        self._name = name
        self.quorum = ""  # names a Redlock's set of members
        self._id = scope.claimant.new_id()
        self._parts: dict[HoldState, None] = {}
        for part in parts:
            self._add(part)
        if (earlier := listing.get(key)) is not None and earlier.reason is not None:
            earlier.unlist()
        listing[key] = self

    @property
    def name(self) -> str:
        return self._name

    @property
    def id(self) -> str:
        return self._id.decode()

    def _add(self, part: HoldState) -> None:
        self._parts[part] = None
        part.groups += (self,)

    def _remove(self, part: HoldState) -> None:
        del self._parts[part]
        part.groups = tuple(group for group in part.groups if group is not self)

    def _spare(self) -> int:
        """How many parts it could do without."""
        return 0

    def valid_until(self) -> float:
        return sorted(part.valid_until() for part in tuple(self._parts))[self._spare()]

    def verify(self) -> None:
        for part in tuple(self._parts):
            part.verify()

    def renews(self) -> bool:
        return sum(not part.renews() for part in self._parts) <= self._spare()

    def keep_renewed(self, more: int) -> None:
        for part in self._parts:
            part.keep_renewed(more)

    def begin_extending(self, lease: float) -> Outcome:
        return tally([part.begin_extending(lease) for part in self._parts], self._spare())

    def begin_reserving(self, at_least: float) -> Outcome:
        return tally([part.begin_reserving(at_least) for part in self._parts], self._spare())

    def disown(self) -> None:
        super().disown()
        for part in self._parts:
            if part.count == 1:
                part.disown()

    def _may_linger(self) -> int:
        """How many parts may still be taken when others can have the whole."""
        return 0

    def _end(self, how: Ending) -> Outcome | None:
        parts, spare = tuple(self._parts), self._may_linger()
        for part in parts:
            self._remove(part)
        outcomes = [outcome for part in parts if part.count and (outcome := part.leave(how)) is not None]
        return tally(outcomes, spare) if len(outcomes) > spare else None

    def part_changed(self, part: HoldState) -> None:
        if not part.count:  # released by itself
            self._remove(part)
            if not self._parts and self.count:
                self.count = 1
                self.leave()
        elif part.reason is not None:
            self.lose(f"{part.name!r} was lost: {part.reason}", part.deadline)


class MultiHold(GroupHold):
    """The hold of a MultiLock. Each name has its own token, and the whole has none."""

    __slots__ = ("_outer", "_size", "_tokens")

    def __init__(
        self, scope: Scope, name: str, parts: Sequence[HoldState], key: Key, stoppable: bool
    ) -> None:
        # One that is no longer whole is the owner's again after this.
        earlier = scope.table.exclusive.get(key)
        self._outer = None if earlier is None or earlier.reason else earlier
        self._size = len(parts)
        super().__init__(scope, name, parts, key, stoppable)
        self._tokens = dict(sorted(item for part in parts for item in part.tokens.items()))

    @property
    def tokens(self) -> Mapping[str, int]:
        return dict(self._tokens)

    def is_whole(self) -> bool:
        return len(self._parts) == self._size

    def _strike(self, key: Key) -> None:
        super()._strike(key)
        if self._outer is not None and self._outer.key is not None:
            self.scope.table.exclusive.setdefault(key, self._outer)

    def detachable(self) -> list[Claim]:
        super().detachable()
        if any(part.scope is not self.scope for part in self._parts):
            raise LockError(
                "A hold that spans several clients cannot be detached: one client adopts", self.name
            )
        return [claim for part in self._parts for claim in part.detachable()]


def give_back(holds: Iterable[HoldState]) -> None:
    """Undo acquisitions whose caller never got in."""
    for hold in holds:
        if hold.count:
            hold.leave(Ending.UNUSED)
