"""Which owner has which hold."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol

from aiolocks.engine.terms import Owner

if TYPE_CHECKING:
    from aiolocks.engine.hold import Hold

Key = tuple[Hashable, Owner]  # what is held, and by whom

_MOST_LAPSED = 10_000  # that are remembered for one owner


class Asking(Protocol):
    """A request for a lock that has not been granted yet."""

    has_queued: bool  # it has found the lock busy

    @property
    def future(self) -> asyncio.Future[Any]: ...


class Ledger:
    """A hold is listed from its grant until it is released, or until its owner has ended."""

    def __init__(self) -> None:
        self.asking: dict[Key, Asking] = {}
        self.exclusive: dict[Key, Hold] = {}
        self.shared: dict[Key, Hold] = {}
        self.permits: dict[Key, dict[Hold, None]] = {}  # oldest first
        self._lost: dict[Owner, OrderedDict[Hold, None]] = {}  # the watchdog no longer visits these

    def note_lost(self, owner: Owner, hold: Hold) -> None:
        holds = self._lost.setdefault(owner, OrderedDict())
        holds[hold] = None
        # A task that lives for ever may take ever new names on fixed leases, and leave them to lapse.
        if len(holds) > _MOST_LAPSED and not (oldest := next(iter(holds)))._renews():
            oldest._unlist()

    def forget_lost(self, owner: Owner, hold: Hold) -> None:
        if (holds := self._lost.get(owner)) is not None:
            holds.pop(hold, None)
            if not holds:
                del self._lost[owner]

    def prune(self) -> None:
        for owner in [owner for owner in self._lost if owner.done()]:
            for hold in self._lost.pop(owner):
                hold._unlist()
