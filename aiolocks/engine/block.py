"""A `with` statement that a hold guards: how a loss stops it, and comes out of it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiolocks.engine.hold import Hold, Outcome


class Block:
    """One open `with` statement, entered at `site`. `task` is None in a thread, which cannot be cancelled."""

    __slots__ = ("cancelling", "hold", "interrupted", "renewed", "site", "stops", "task")

    def __init__(self, hold: Hold, task: asyncio.Task[Any] | None, site: object, stops: bool) -> None:
        self.hold, self.task, self.site, self.stops = hold, task, site, stops
        self.cancelling = task.cancelling() if task is not None else 0
        self.interrupted = False
        self.renewed = hold._renewed_at > 0  # it counts on a fixed lease being renewed
        hold._blocks += (self,)

    def interrupt(self) -> None:
        if self.task is not None and self in self.hold._blocks:
            self.interrupted = self.task.cancel(f"{self.hold.name!r} was lost")

    def close(self, error: BaseException | None) -> Outcome | None:
        """Leave the block. Raises if the hold was lost; else gives the release to wait for, if any."""
        hold = self.hold
        hold._verify()
        blocks = hold._blocks
        hold._blocks = () if len(blocks) == 1 else tuple(block for block in blocks if block is not self)
        released = hold._leave() if hold.count else None
        if hold._reason is None and error is None:
            return released
        # Waiting could let a cancellation replace the error, and there is no need: the release is sent.
        hold._engine.router.flush()
        if hold._reason is None or any(b.task is self.task for b in blocks[: blocks.index(self)]):
            return None  # a loss comes out of the task's outermost block
        ours = self.interrupted and self.task is not None and self.task.uncancel() <= self.cancelling
        if error is None or (ours and isinstance(error, asyncio.CancelledError)):
            raise hold._lost_error() from error
        return None


def stop_blocks(blocks: tuple[Block, ...], closing: bool) -> None:
    """Cancel each task that is in a block of a lost hold."""
    outermost = {block.task: block for block in reversed(blocks)}
    for task in {block.task for block in blocks if block.stops}:
        if task is None or (closing and task.cancelling()):
            continue  # a task that is being shut down keeps the time it has to clean up
        if task is asyncio.current_task(task.get_loop()):  # it may leave the block before it next waits
            task.get_loop().call_soon(outermost[task].interrupt)
        else:
            outermost[task].interrupt()
