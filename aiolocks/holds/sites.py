"""Pairs each `__aexit__` with its `__aenter__`.

Tasks share a lock or a semaphore, and Python tells `__aexit__` nothing about which block is ending. Nearly
always it is the running task's latest. But a generator's block, or one in an exit stack or a wrapper of the
user's, may end out of order or in another task, and ending the wrong one would release a hold that is still
in use. So each block remembers its site, the frame that entered it. This is the only module that looks
into the frames of a caller.
"""

import inspect
import weakref
from contextlib import AsyncExitStack
from types import FrameType
from typing import Any

from aiolocks.holds import marks
from aiolocks.holds.block import Block
from aiolocks.tasks import calling_task

_IN_GENERATOR = inspect.CO_ASYNC_GENERATOR
_ON_BEHALF = ("__aenter__", "enter_async_context")  # functions that enter a block for their caller


def locate(frame: FrameType) -> tuple[object, FrameType | None]:
    """Give the site of a block that `frame` is entering, and the generator that can yield inside it."""
    code = frame.f_code
    if not code.co_flags & _IN_GENERATOR and code.co_name not in _ON_BEHALF:
        return frame, None
    site = _wrapper(frame) if code.co_name == "enter_async_context" else frame
    outer: FrameType | None = frame
    while outer is not None and not _yields_to_a_consumer(outer):
        outer = outer.f_back
    return site, outer


def _yields_to_a_consumer(frame: FrameType) -> bool:
    """An `asynccontextmanager` is a generator too, but its task is inside the block while it is suspended."""
    is_generator = bool(frame.f_code.co_flags & _IN_GENERATOR)
    return is_generator and (frame.f_back is None or frame.f_back.f_code.co_name != "__aenter__")


class OpenBlocks[H](dict[weakref.ref[Any], list[Block[H]]]):
    """The open blocks of one object, by the task that entered them, oldest first."""

    __slots__ = ()

    def add(self, block: Block[H]) -> None:
        if (blocks := self.get(block.runner)) is None:
            self[block.runner] = [block]
        else:
            blocks.append(block)

    def take(self, frame: FrameType) -> Block[H] | None:
        """Remove and give the block that the calling task is leaving in `frame`, if that can be told."""
        # The context's latest mark is nearly always this task's, and is quicker to get than the task.
        blocks = None if (mark := marks.latest()) is None else self.get(mark[0])
        if blocks is not None and blocks[-1].site is frame:
            block = blocks.pop()
        else:
            own = [] if (task := calling_task()) is None else self.get(weakref.ref(task), [])
            if (found := self._search(frame, own)) is None:
                return None
            block, blocks = found, self[found.runner]
            blocks.remove(block)
        if not blocks:
            del self[block.runner]
        return block

    def _search(self, frame: FrameType, own: list[Block[H]]) -> Block[H] | None:
        """A generator's block ends in the frame where it began, and a wrapper's in the same object."""
        wrapper, in_generator = _wrapper(frame), frame.f_code.co_flags & _IN_GENERATOR
        if len(own) == 1 and not in_generator and _wrapper(own[0].site) is wrapper:
            return own[0]  # spares a search of every task's blocks
        everyone = [*(block for blocks in list(self.values()) for block in blocks), *own][::-1]
        for block in everyone:
            if block.site is frame:
                return block
        if wrapper is not None:
            for block in everyone:
                if _wrapper(block.site) is wrapper:
                    return block
        return everyone[0] if own or len(everyone) == 1 else None


def _wrapper(site: object) -> object:
    """The object whose method a frame is running. An exit stack is known by the part that `pop_all` moves."""
    if not isinstance(site, FrameType):
        return site
    wrapper = site.f_locals.get("self")
    return stack_site(wrapper) if isinstance(wrapper, AsyncExitStack) else wrapper


def stack_site(stack: AsyncExitStack[Any]) -> object:
    """The site of the blocks in an exit stack: its deque of callbacks."""
    return vars(stack).get("_exit_callbacks", stack)
