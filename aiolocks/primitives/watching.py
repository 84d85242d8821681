"""Following who holds a lock. Redis announces a grant only to its claimant, so this polls."""

from typing import Final

from aiolocks import clock
from aiolocks.primitives.lockable import Lockable
from aiolocks.records import Holder

_EVERY: Final = 0.4  # seconds


class Watch:
    """One caller's view of a lock's exclusive holder. It keeps nothing open between its readings."""

    def __init__(self, lock: Lockable) -> None:
        self._lock = lock
        self._seen: tuple[object, ...] | None = None

    async def next_holder(self) -> Holder | None:
        """Give the present holder the first time, and after that the first one that differs from the last."""
        while True:
            holder = next((each for each in await self._lock.first_holders() if not each.shared), None)
            # A claim keeps its id as it passes between one client's tasks.
            identity = () if holder is None else (holder.id, holder.token)
            if identity != self._seen:
                self._seen = identity
                return holder
            await clock.sleep(_EVERY)
