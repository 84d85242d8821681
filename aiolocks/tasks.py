"""Background tasks and futures, as every layer uses them."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any


def spawn[T](coroutine: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start a background task: never eagerly, and without the context of whoever happened to cause it."""
    return asyncio.Task(coroutine, name=f"aiolocks {name}", context=contextvars.Context())


def ignore(*_: object) -> None:
    """A callback for outcomes that nobody needs."""


def resolve[T](future: asyncio.Future[T], result: T) -> None:
    """Set a future's result, unless whoever waited for it has been cancelled."""
    if not future.done():
        future.set_result(result)


def describe(owner: Any) -> str:
    """A task's or a thread's name. One that asyncio made up says nothing, so its coroutine's goes first."""
    name: str = owner.get_name()
    if name.startswith("Task-") and isinstance(owner, asyncio.Task):
        function = getattr(owner.get_coro(), "__qualname__", "")
        if function:
            return f"{function.rpartition('>.')[2]} ({name})"
    return name


def running_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    if task is None:
        raise RuntimeError("aiolocks must be called from an asyncio task")
    return task


def calling_task() -> asyncio.Task[Any] | None:
    """The task that a call acts for. None outside a task: then it is whichever task awaits the call."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None
