"""One client's waiters for the locks that it shares with other libraries, and what wakes them.

Such a lock has no queue. So the waiters for one side of one lock form a room here, which listens for the
lock's releases. Only the first in a room tries when one is announced, and only it polls quickly.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Final

from aiolocks import clock
from aiolocks.claims.claim import Claim
from aiolocks.clock import now
from aiolocks.link.inbox import Inbox
from aiolocks.protocol.foreign import ForeignRequest

_LINGER: Final = 1.0  # seconds for which an empty room goes on listening, since more waiters tend to come


class Room[T]:
    """Waiting claims, oldest first, each with its latest try. `wake` is given the try to repeat."""

    def __init__(self, channels: list[bytes], wake: Callable[[T], None]) -> None:
        self.tries: dict[Claim, T] = {}
        self.heard_at = -math.inf  # a try that was sent before this may have just missed a release
        self.closing: clock.Timer | None = None
        self._channels, self._wake = channels, wake
        self._inbox: Inbox | None = None

    def is_first(self, claim: Claim) -> bool:
        return next(iter(self.tries), None) is claim

    def wake_first(self) -> None:
        self.heard_at = now()
        if self.tries:
            self._wake(next(iter(self.tries.values())))

    def wake_all(self) -> None:
        self.heard_at = now()
        for each in list(self.tries.values()):
            self._wake(each)

    def listen_at(self, inbox: Inbox | None) -> None:
        if inbox is not self._inbox:
            if self._inbox is not None:
                self._inbox.topics.remove(self._channels, self.wake_first)
            if inbox is not None:
                inbox.topics.add(self._channels, self.wake_first)
            self._inbox = inbox


class Rooms[T]:
    """Opens a room for its first waiter, and closes it a little after its last has left."""

    def __init__(self, wake: Callable[[T], None]) -> None:
        self._wake = wake
        self._rooms: dict[tuple[bytes, bool], Room[T]] = {}
        self.of: dict[Claim, Room[T]] = {}

    def join(self, claim: Claim, request: ForeignRequest, latest: T) -> Room[T]:
        key = request.field, request.is_shared
        if (room := self._rooms.get(key)) is None:
            room = self._rooms[key] = Room(request.channels, self._wake)
        self.of[claim], room.tries[claim] = room, latest
        return room

    def leave(self, claim: Claim, request: ForeignRequest) -> Room[T]:
        room = self.of.pop(claim)
        del room.tries[claim]
        if not room.tries and room.closing is None:
            key = request.field, request.is_shared
            room.closing = clock.call_later(asyncio.get_running_loop(), _LINGER, self._close_if_empty, key)
        return room

    def _close_if_empty(self, key: tuple[bytes, bool]) -> None:
        room = self._rooms[key]
        room.closing = None
        if not room.tries:
            del self._rooms[key]
            room.listen_at(None)
