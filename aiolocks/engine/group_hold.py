"""Holds made of other holds."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiolocks.engine.claim import Claim
from aiolocks.engine.engine import Engine
from aiolocks.engine.hold import Ending, Hold, Membership, Outcome
from aiolocks.engine.ledger import Key
from aiolocks.errors import LockError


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


class GroupHold(Hold):
    """Held while all of its parts are. It has one level of re-entry in each."""

    __slots__ = ("_id", "_membership", "_name", "_parts")

    def __init__(
        self, engine: Engine, name: str, parts: Sequence[Hold], key: Key, table: dict[Key, Any], stops: bool
    ) -> None:
        Hold.__init__(self, engine, 0, key, table, stops)
        self._name = name
        self._id = self._engine.new_id()
        self._membership = Membership(self)
        self._parts: list[Hold] = []
        for part in parts:
            self._add(part)
        if (earlier := table.get(key)) is not None and earlier._reason is not None:
            earlier._unlist()
        table[key] = self

    @property
    def name(self) -> str:
        return self._name

    @property
    def id(self) -> str:
        return self._id.decode()

    def _add(self, part: Hold) -> None:
        self._parts.append(part)
        part._watchers += (self._membership,)

    def _remove(self, part: Hold) -> None:
        self._parts.remove(part)
        part._watchers = tuple(watcher for watcher in part._watchers if watcher is not self._membership)

    def _spare(self) -> int:
        """How many parts it could do without."""
        return 0

    def _valid_until(self) -> float:
        return sorted(part._valid_until() for part in self._parts)[self._spare()]

    def _verify(self) -> None:
        for part in tuple(self._parts):
            part._verify()

    def _renews(self) -> bool:
        return sum(not part._renews() for part in self._parts) <= self._spare()

    def _keep_renewed(self, more: int) -> None:
        for part in self._parts:
            part._keep_renewed(more)

    def _extend(self, lease: float) -> Outcome:
        return tally([part._extend(lease) for part in self._parts], self._spare())

    def _reserve(self, at_least: float) -> Outcome:
        return tally([part._reserve(at_least) for part in self._parts], self._spare())

    def _may_linger(self) -> int:
        """How many parts may still be taken when others can have the whole."""
        return 0

    def _end(self, how: Ending) -> Outcome | None:
        parts, spare = tuple(self._parts), self._may_linger()
        for part in parts:
            self._remove(part)
        outcomes = [outcome for part in parts if part.count and (outcome := part._leave(how)) is not None]
        return tally(outcomes, spare) if len(outcomes) > spare else None

    def _part_changed(self, part: Hold) -> None:
        if not part.count:  # released by itself
            self._remove(part)
            if not self._parts:
                self.count = 1
                self._leave()
        elif part._reason is not None:
            self._lose(f"{part.name!r} was lost: {part._reason}")


class MultiHold(GroupHold):
    """The hold of a MultiLock. Each name has its own token."""

    __slots__ = ("_outer", "_size", "_tokens")

    _outer: Hold | None

    def __init__(
        self, engine: Engine, name: str, parts: Sequence[Hold], key: Key, table: dict[Key, Any], stops: bool
    ) -> None:
        # One that is no longer whole is the owner's again after this.
        earlier = table.get(key)
        self._outer = None if earlier is None or earlier._reason else earlier
        self._size = len(parts)
        super().__init__(engine, name, parts, key, table, stops)
        self._tokens = dict(sorted(item for part in parts for item in part.tokens.items()))
        del self.token

    def __getattr__(self, name: str) -> Any:
        hint = ": each name has its own, in `tokens`" if name == "token" else ""
        raise AttributeError(f"The hold of a MultiLock has no {name!r}{hint}")

    @property
    def tokens(self) -> Mapping[str, int]:
        return dict(self._tokens)

    def _is_whole(self) -> bool:
        return len(self._parts) == self._size

    def _strike(self, key: Key) -> None:
        super()._strike(key)
        if self._outer is not None and self._outer._key is not None:
            self._table.setdefault(key, self._outer)

    def _detachable(self) -> list[Claim]:
        super()._detachable()
        if any(part._engine is not self._engine for part in self._parts):
            raise LockError(
                "A hold that spans several clients cannot be detached: one client adopts", self.name
            )
        return [claim for part in self._parts for claim in part._detachable()]


def give_back(parts: Iterable[Hold]) -> None:
    """Undo holds that were taken for a composite that its caller never entered."""
    for part in parts:
        if part.count:
            part._leave("unused")
