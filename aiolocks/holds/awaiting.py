"""Finds what a suspended task is awaiting, so that a block which has outstayed its notice can be stopped.

Cancelling a task is not always enough: its children may swallow a cancellation, and a `TaskGroup` passes
only the first one on to them. asyncio has no interface for reaching those children, so this reads its frames,
and the tests pin each case.
"""

import asyncio
import gc
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """The frames of the coroutines and asynchronous generators that a suspended task is running."""
    awaited: Any = task.get_coro()
    while awaited is not None:
        if type(awaited).__name__ == "async_generator_asend":  # it has no attribute for its generator
            generator = gc.get_referents(awaited)[0]
            frame, awaited = generator.ag_frame, generator.ag_await
        else:
            frame, awaited = getattr(awaited, "cr_frame", None), getattr(awaited, "cr_await", None)
        if frame is not None:
            yield frame


def subtasks(task: asyncio.Task[Any]) -> list[asyncio.Task[Any]]:
    """Every task that it awaits directly or through `gather` or a `TaskGroup`, and theirs."""
    waiter = getattr(task, "_fut_waiter", None)
    found = [waiter, *getattr(waiter, "_children", ())]
    for frame in frames(task):
        if frame.f_globals is asyncio.TaskGroup.__aexit__.__globals__:
            found += getattr(frame.f_locals.get("self"), "_tasks", ())
    tasks = [each for each in dict.fromkeys(found) if isinstance(each, asyncio.Task)]
    return [*tasks, *(inner for each in tasks for inner in subtasks(each))]
