"""What locks and semaphores share: their keywords, `async with`, and reporting."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from types import FrameType, TracebackType
from typing import Any, Literal, TypeVar

from aiolocks import arguments
from aiolocks.arguments import UNSET, Duration, Unset
from aiolocks.clock import now
from aiolocks.engine.block import Block
from aiolocks.engine.events import report
from aiolocks.engine.hold import Hold
from aiolocks.engine.home import Home
from aiolocks.engine.terms import Owner
from aiolocks.errors import LockTimeoutError, NotOwnerError

T = TypeVar("T")
OnLost = Literal["cancel", "finish"]
Wait = Duration | None | Unset
Lease = Duration | None | Unset
Term = float | None | Unset  # a lease that has been checked

_STACK_ENTRY = AsyncExitStack.enter_async_context.__code__


def read_wait(wait: Wait, default: float | None | Unset) -> float | None:
    if wait is UNSET:
        return None if default is UNSET else default
    return None if wait is None else arguments.seconds(wait, "wait")


def read_lease(lease: Lease, default: Term) -> Term:
    if lease is UNSET:
        return default
    return None if lease is None else arguments.term(lease)


async def observe(home: Home, name: str, primitive: str, waiting: Coroutine[Any, Any, T]) -> T:
    """Tell `on_event` how a wait ends."""
    began = now()
    try:
        result = await waiting
    except BaseException as error:
        if isinstance(error, LockTimeoutError):
            report(home.on_event, "timeout", name, primitive, now() - began)
        else:
            report(home.on_event, "abandon", name, primitive, now() - began, reason=type(error).__name__)
        raise
    if not isinstance(result, Hold):
        report(home.on_event, "grant", name, primitive, now() - began)
    elif result.count == 1:
        result._primitive, result._since = primitive, began
        result._report("grant")
        result._since = now()
    return result


async def unless_busy(waiting: Coroutine[Any, Any, T]) -> T | Literal[False]:
    try:
        return await waiting
    except LockTimeoutError:
        return False


class Holdable:
    """A description of something to hold. It owns nothing, so tasks may share it."""

    __slots__ = ("_at_least", "_blocks", "_home", "_lease", "_owner", "_primitive", "_stops", "_wait", "name")

    def __init__(
        self,
        home: Home,
        primitive: str,
        name: str,
        wait: Wait = UNSET,
        lease: Lease = UNSET,
        owner: Owner | None = None,
        on_lost: OnLost = "cancel",
        at_least: Duration | None = None,
    ) -> None:
        if on_lost not in ("cancel", "finish"):
            raise ValueError(f"on_lost must be 'cancel' or 'finish', not {on_lost!r}")
        if owner is not None and not (hasattr(owner, "done") and hasattr(owner, "get_name")):
            raise TypeError(f"owner must be an asyncio.Task, not {type(owner).__name__}")
        self.name = name
        self._home = home
        self._primitive = primitive
        self._wait = wait if wait is UNSET else read_wait(wait, UNSET)
        self._lease = lease if lease is UNSET else read_lease(lease, UNSET)
        self._owner = owner
        self._stops = on_lost == "cancel"
        self._at_least = 0.0 if at_least is None else arguments.seconds(at_least, "at_least")
        self._blocks: dict[object, list[Block]] = {}  # the open ones, by the task that entered

    def __repr__(self) -> str:
        return f"<aiolocks {self._primitive} {self.name!r}>"

    async def _obtain(self, owner: Owner, wait: float | None, lease: Term, at_least: float) -> Hold:
        raise NotImplementedError

    def _acquire(self, owner: Owner, wait: float | None, lease: Term) -> Coroutine[Any, Any, Hold]:
        if self._home.on_event is None:
            return self._obtain(owner, wait, lease, self._at_least)
        return observe(
            self._home, self.name, self._primitive, self._obtain(owner, wait, lease, self._at_least)
        )

    def _caller(self) -> Owner | None:
        return self._owner or caller()

    async def _acquire_for(self, owner: Owner | None, wait: Wait, lease: Lease) -> Hold:
        seconds, term = read_wait(wait, self._wait), read_lease(lease, self._lease)
        return await self._acquire(owner or running_task(), seconds, term)

    def _block_wait(self) -> float | None:
        if self._wait is not UNSET:
            return self._wait
        if self._at_least:
            raise ValueError(
                "With at_least, `async with` needs an explicit wait: 0 to skip a job that has been done "
                "elsewhere, or None to do it again as soon as it may be"
            )
        return None

    async def __aenter__(self) -> Hold:
        task, frame = running_task(), sys._getframe(1)
        site = _wrapper(frame) if frame.f_code is _STACK_ENTRY else frame
        hold = await self._acquire(self._owner or task, self._block_wait(), self._lease)
        block = Block(hold, task, site, self._stops)
        if (blocks := self._blocks.get(task)) is None:
            self._blocks[task] = [block]
        else:
            blocks.append(block)
        return hold

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        frame = sys._getframe(1)
        blocks = self._blocks.get(asyncio.current_task())
        if blocks is not None and blocks[-1].site is frame:
            block = blocks.pop()
        else:
            block = self._find_block(frame, blocks or [])
            blocks = self._blocks[block.task]
            blocks.remove(block)
        if not blocks:
            del self._blocks[block.task]
        # As `Hold._settle` does, less the cost of another coroutine.
        if (released := block.close(error)) is not None and (result := await released) is not True:
            raise block.hold._failure(result)

    def _find_block(self, frame: FrameType, own: list[Block]) -> Block:
        """Tell which block is ending, when it is not plainly the running task's latest.

        A generator's block may end in another task, but in the frame where it began. One entered through
        an exit stack or a wrapper ends in another method of the same object.
        """
        wrapper, in_generator = _wrapper(frame), frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR
        if len(own) == 1 and not in_generator and _wrapper(own[0].site) is wrapper:
            return own[0]  # spares a search of every task's blocks
        everyone = [*(block for blocks in self._blocks.values() for block in blocks), *own][::-1]
        for block in everyone:
            if block.site is frame:
                return block
        if wrapper is not None:
            for block in everyone:
                if _wrapper(block.site) is wrapper:
                    return block
        if own or len(everyone) == 1:
            return everyone[0]
        raise NotOwnerError(
            f"Cannot tell which block of {self.name!r} is ending: this task entered none", self.name
        )


def _wrapper(site: object) -> object:
    """The object whose method a frame is running. An exit stack is known by the part that `pop_all` moves."""
    if not isinstance(site, FrameType):
        return site
    wrapper = site.f_locals.get("self")
    return vars(wrapper).get("_exit_callbacks", wrapper) if isinstance(wrapper, AsyncExitStack) else wrapper


def running_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    if task is None:
        raise RuntimeError("aiolocks must be called from an asyncio task")
    return task


def caller() -> Owner | None:
    """Whom a call acts for. None outside a task: then it is whichever task awaits the call."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None
