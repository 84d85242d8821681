"""A `with` statement that a hold guards, and how a loss stops it.

The task is cancelled once, as `asyncio.timeout` does it, and is then left alone to clean up. If it is still
inside shortly before somebody else may enter, it is cancelled again and again, since a cancellation can be
swallowed, as by a retry loop with a bare `except`.
"""

import asyncio
import weakref
from types import FrameType
from typing import Any

from aiolocks.clock import call_later, now
from aiolocks.holds import awaiting

_LAST_CALL = 0.25  # seconds before the deadline
_SOONEST_AGAIN, _LATEST_AGAIN = 0.001, 1.0


class Block[H]:
    """One open `with` statement on `hold`.

    `runner` refers to the task or thread that entered it, and `serial` is the number of its mark. `site`
    is where it was entered, and `generator` the frame of an asynchronous generator that can yield inside it.
    """

    __slots__ = (
        "_cancellations", "_cancelling", "generator", "hold", "is_open", "opened_at", "renewed", "runner",
        "serial", "site", "stoppable",
    )  # fmt: skip

    def __init__(
        self,
        hold: H,
        runner: weakref.ref[Any],
        stoppable: bool = False,
        serial: int = 0,
        site: object = None,
        generator: FrameType | None = None,
    ) -> None:
        self.hold, self.runner, self.stoppable = hold, runner, stoppable
        self.serial, self.site, self.generator = serial, site, generator
        self.is_open, self.opened_at = True, now()
        self.renewed = False  # it counts on a fixed lease being renewed
        self._cancellations = 0
        self._cancelling: int = runner().cancelling() if serial else 0  # type: ignore[union-attr]

    @property
    def task(self) -> asyncio.Task[Any] | None:
        """The task that entered it, if that is still running."""
        runner = self.runner()
        return runner if self.serial and runner is not None and not runner.done() else None

    def stop(self, message: str, deadline: float, spare_if_cancelled: bool) -> None:
        """Cancel its task now, and see to it that the block has ended by `deadline`."""
        if (task := self.task) is None:
            return
        loop = task.get_loop()
        if task is asyncio.current_task(loop):  # it may leave the block before it next waits
            loop.call_soon(self._cancel, message)
        elif not (spare_if_cancelled and task.cancelling()):
            self._cancel(message)
        left = deadline - now()
        call_later(loop, left - min(left / 2, _LAST_CALL), self._insist, message, deadline)

    def _cancel(self, message: str) -> None:
        if self.is_open and (task := self.task) is not None:
            self._cancellations += task.cancel(message)

    def _insist(self, message: str, deadline: float) -> None:
        if self.is_open and (task := self.task) is not None:
            # While a generator is suspended, its consumer is outside the block.
            if self.generator is None or self.generator in awaiting.frames(task):
                for subtask in awaiting.subtasks(task):
                    subtask.cancel(message)
                self._cancel(message)
            pause = min(max((now() - deadline) / 4, _SOONEST_AGAIN), _LATEST_AGAIN)
            call_later(task.get_loop(), pause, self._insist, message, deadline)

    def withdraw_cancellations(self) -> bool:
        """Say whether the task was cancelled by this block alone."""
        if not self._cancellations or (task := self.task) is None:
            return False
        for _ in range(self._cancellations):
            task.uncancel()
        return task.cancelling() <= self._cancelling
