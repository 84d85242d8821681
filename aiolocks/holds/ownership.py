"""Which owner has which hold."""

import asyncio
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any, Protocol

from aiolocks.claims.attempt import Owner

type Key = tuple[Hashable, Owner]  # what is held, and by whom

MOST_LAPSED = 10_000  # that are remembered for one owner

# Every owner that has been given as `owner=`, by its id. Others may release what it holds.
lent: weakref.WeakValueDictionary[int, Owner] = weakref.WeakValueDictionary()


class Asking(Protocol):
    """A request for a lock that has not been granted yet."""

    has_queued: bool  # it has found the lock busy

    @property
    def future(self) -> asyncio.Future[Any]: ...


class _Listed(Protocol):
    def unlist(self) -> None: ...
    def renews(self) -> bool: ...


class OwnershipTable[H: _Listed]:
    """Lists each hold from its grant until it is released, or until its owner has ended."""

    def __init__(self) -> None:
        self.asking: dict[Key, Asking] = {}
        self.exclusive: dict[Key, H] = {}
        self.shared: dict[Key, H] = {}
        self.permits: dict[Key, dict[H, None]] = {}  # oldest first
        self._lost: dict[Owner, OrderedDict[H, None]] = {}  # the watchdog no longer visits these

    def holds_of(self, key: Key) -> Iterator[H]:
        if key in self.exclusive:
            yield self.exclusive[key]
        if key in self.shared:
            yield self.shared[key]
        yield from self.permits.get(key, ())

    def note_lost(self, owner: Owner, hold: H) -> None:
        holds = self._lost.setdefault(owner, OrderedDict())
        holds[hold] = None
        # A task that lives for ever may take ever new names on fixed leases, and leave them to lapse.
        if len(holds) > MOST_LAPSED and not (oldest := next(iter(holds))).renews():
            oldest.unlist()

    def forget_lost(self, owner: Owner, hold: H) -> None:
        if (holds := self._lost.get(owner)) is not None:
            holds.pop(hold, None)
            if not holds:
                del self._lost[owner]

    def prune(self) -> None:
        """Forget the lost holds of owners that have ended."""
        for owner in [owner for owner in self._lost if owner.done()]:
            for hold in self._lost.pop(owner):
                hold.unlist()
