"""What the public locks and semaphores share: `async with`, and knowing who is calling."""

import asyncio
import sys
import weakref
from collections.abc import Coroutine
from types import FrameType, TracebackType
from typing import Any

from aiolocks.awaitables import awaited
from aiolocks.claims.attempt import Owner
from aiolocks.errors import NotOwnerError
from aiolocks.holds import marks, sites
from aiolocks.holds.block import Block
from aiolocks.holds.hold import Hold
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.options import Lease, Wait
from aiolocks.primitives.waits import unless_busy
from aiolocks.tasks import calling_task, running_task


class Guard[H: Holdable]:
    """The public front of a `Holdable`. Tasks may share one.

    Its methods note their caller when they are called, not when they are awaited, so that `gather` and
    `shield` act for that caller.
    """

    __slots__ = ("_blocks", "_holdable")

    def __init__(self, holdable: H) -> None:
        self._holdable = holdable
        self._blocks: sites.OpenBlocks[HoldState] = sites.OpenBlocks()

    @property
    def name(self) -> str:
        """The name that it was made with."""
        return self._holdable.name

    def __repr__(self) -> str:
        return f"<aiolocks {self._holdable.primitive} {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._holdable)

    @awaited
    def __aenter__(self) -> Coroutine[Any, Any, Hold]:
        if (task := calling_task()) is None:
            return self._enter_when_awaited()
        runner = weakref.ref(task)
        site, generator = sites.locate(sys._getframe(1))
        return self._enter(task, runner, marks.leave(runner), site, generator)

    async def _enter_when_awaited(self) -> Hold:
        running_task()
        return await self.__aenter__()

    async def _enter(
        self,
        task: asyncio.Task[Any],
        runner: weakref.ref[Any],
        serial: int,
        site: object,
        generator: FrameType | None,
    ) -> Hold:
        options = self._holdable.options
        stoppable = options.stoppable
        state = await self._holdable.acquire(
            options.owner or task, options.block_wait(), options.lease, stoppable
        )
        block = Block(state, runner, stoppable, serial, site, generator)
        state.open_block(block)
        self._blocks.add(block)
        return state.handle(Hold)

    @awaited
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Coroutine[Any, Any, None]:
        return self._exit(self._blocks.take(sys._getframe(1)), error)

    async def _exit(self, block: Block[HoldState] | None, error: BaseException | None) -> None:
        if block is None:
            message = f"Cannot tell which block of {self.name!r} is ending: this task entered none"
            raise NotOwnerError(message, self.name)
        # As `HoldState.await_outcome` does, less the cost of another coroutine.
        released = block.hold.close_block(block, error)
        if released is not None and (result := await released) is not True:
            raise block.hold.failure(result)


def holdable_of[H: Holdable](guard: Guard[H]) -> H:
    return guard._holdable


def _restore[H: Holdable](kind: type[Guard[H]], holdable: H) -> Guard[H]:
    guard = object.__new__(kind)
    Guard.__init__(guard, holdable)
    return guard


def caller(holdable: Holdable) -> Owner | None:
    """Whom a call acts for. None outside a task: then it is whichever task awaits the call."""
    return holdable.options.owner or calling_task()


def mark_caller(owner: Owner | None) -> Owner | None:
    """Mark the start of an acquisition, and give whom it acts for: `owner`, or else the calling task."""
    if (task := calling_task()) is not None:
        marks.leave(weakref.ref(task))
    return owner or task


async def acquire(holdable: Holdable, owner: Owner | None, wait: Wait, lease: Lease) -> Hold:
    return (await holdable.acquire_as_given(owner or running_task(), wait, lease)).handle(Hold)


async def try_acquire(holdable: Holdable, owner: Owner | None, wait: Wait, lease: Lease) -> Hold | None:
    state = await unless_busy(holdable.try_as_given(owner or running_task(), wait, lease))
    return None if state is False else state.handle(Hold)
