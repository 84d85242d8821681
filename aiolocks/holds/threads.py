"""Finds the threads that a block was waiting for when it was cancelled.

Cancelling `await asyncio.to_thread(work)` ends the block but not `work`, so the hold must outlast it.
Python has no interface for asking which jobs those are. This module reads them from the stacks of the
threads of `concurrent.futures` (which asyncio and asgiref use) and of anyio. Those frames are private to
their libraries, so the tests pin each kind.
"""

import asyncio
import contextlib
import gc
import inspect
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from aiolocks import forks
from aiolocks.holds import marks

_JOB_FRAMES = ("_WorkItem.run", "WorkerThread.run", "WorkerThread._run_job")
_top_frames = sys._current_frames  # by thread


_adopted: weakref.WeakSet[asyncio.Future[Any]] = weakref.WeakSet()  # by a block that ended with an error


class Job(NamedTuple):
    """A function that a thread is running for an event loop."""

    awaiter: asyncio.Future[Any]
    is_abandoned: bool
    context: Context | None  # None under `run_in_executor`, which copies none
    function: object
    is_running: Callable[[], bool]


def abandoned_jobs(
    acquirer: weakref.ref[Any], serial: int, site: object, error: BaseException | None
) -> list[Job]:
    """The running jobs that were started after this acquisition, and whose awaiting has been cancelled."""
    if threading.active_count() == 1:
        return []
    loop, found = asyncio.get_running_loop(), []
    for job in running_jobs().values():
        if not job.is_abandoned or job.awaiter.get_loop() is not loop:
            continue
        if job.context is not None:
            is_ours = marks.descends_from(acquirer, serial, job.context)
        elif error is None and job.awaiter in _adopted:
            is_ours = False
        else:
            is_ours = any(_could_start(frame, job.function) for frame in _frames_of(site, error))
        if is_ours:
            found.append(job)
            if error is not None:
                _adopted.add(job.awaiter)
    return found


def _could_start(frame: FrameType, function: object) -> bool:
    """Nothing ties a job of `run_in_executor` to its caller, so go by what the caller's code refers to."""
    codes, values = [frame.f_code, *_children_of(frame)], frame.f_locals.values()
    if not any(name in code.co_names for code in codes for name in ("run_in_executor", "wrap_future")):
        return False
    while not any(value is function for value in values):
        if not isinstance(function, partial):
            body, name = getattr(function, "__code__", frame), getattr(function, "__name__", None)
            return any(body in code.co_consts or name in code.co_names for code in codes)
        function = function.func
    return True


def _children_of(frame: FrameType) -> Iterator[CodeType]:
    """The coroutine functions that a frame with a `TaskGroup` refers to. Their frames are in no traceback."""
    names, values = frame.f_code.co_names, list(frame.f_locals.values())
    if any(type(value) is asyncio.TaskGroup for value in values):
        values += [frame.f_globals.get(name) for name in names]
        values += [getattr(type(frame.f_locals.get("self")), name, None) for name in names]
        for value in values:
            if type(value) is FunctionType and inspect.iscoroutinefunction(value):
                yield value.__code__


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A finalizer that ran in the middle of reading a thread's frame could let that thread free the frame."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# After a fork that runs no hooks, as uWSGI's does, Python still lists the frames of the parent's threads.
# They lead into stacks that new threads reuse, so following them crashes. They never move, whereas any job
# of interest begins after the child's first use of a client. So note where every thread is at that time,
# without keeping a live one's frame and its locals.
_from_parent: set[tuple[int, CodeType, int]] = set()


def _position(frame: FrameType) -> tuple[int, CodeType, int]:
    return id(frame), frame.f_code, frame.f_lasti


forks.on_fork(lambda: _from_parent.update(map(_position, _top_frames().values())))


def running_jobs() -> dict[int, Job]:
    """By the thread's identifier."""
    forks.check()
    with _collector_paused():
        return dict(_running_jobs())


def _running_jobs() -> Iterator[tuple[int, Job]]:
    tops = _top_frames()
    tops.pop(threading.get_ident(), None)
    for thread, top in tops.items():
        frame = None if _position(top) in _from_parent else top
        while frame is not None and frame.f_code.co_qualname not in _JOB_FRAMES:
            frame = frame.f_back
        if frame is not None and (job := _job_in(thread, frame)) is not None:
            yield thread, job


def _job_in(thread: int, frame: FrameType) -> Job | None:
    names = frame.f_locals
    if isinstance(awaiter := names.get("future"), asyncio.Future):  # anyio's
        is_abandoned = awaiter.cancelled() or not getattr(names.get("cancel_scope"), "_active", True)
        is_running = partial(_is_at_work, thread, frame, awaiter)
        return Job(awaiter, is_abandoned, names.get("context"), names.get("func"), is_running)
    item = names.get("self")
    if not isinstance(future := getattr(item, "future", None), Future):
        return None
    # `asyncio.wrap_future` ties the two futures with a closure.
    closures = [getattr(callback, "__closure__", None) or () for callback in vars(future)["_done_callbacks"]]
    awaiters = [value for cells in closures for value in gc.get_referents(*cells) if asyncio.isfuture(value)]
    if not awaiters:
        return None
    function, context = _function_and_context(item)
    return Job(awaiters[0], awaiters[0].cancelled(), context, function, future.running)


def job_sharing_a_context(frame: FrameType | None) -> object:
    """The executor's job that a frame is running in, if it has no context but the thread's own."""
    while frame is not None and frame.f_code.co_qualname != _JOB_FRAMES[0]:
        frame = frame.f_back
    item = None if frame is None else frame.f_locals.get("self")
    return item if item is not None and _function_and_context(item)[1] is None else None


def _function_and_context(item: object) -> tuple[object, Context | None]:
    names = vars(item)  # the standard library's has a task, and asgiref's own has its parts
    function, arguments, *_ = names.get("task") or (names["fn"], names["args"])
    return function, _context_in(function, *arguments)


def _context_in(*values: object) -> Context | None:
    """Find `context.run` among a job's function and arguments."""
    for value in values:
        if isinstance(value, partial):
            context = _context_in(value.func, *value.args)
        elif isinstance(value, FunctionType):  # asgiref keeps it in a closure
            enclosed = gc.get_referents(*value.__closure__ or ())
            context = next((each for each in enclosed if isinstance(each, Context)), None)
        else:
            context = getattr(value, "__self__", None)
        if isinstance(context, Context):
            return context
    return None


def _is_at_work(thread: int, frame: FrameType, awaiter: asyncio.Future[Any]) -> bool:
    with _collector_paused():
        return thread in _top_frames() and frame.f_locals.get("future") is awaiter


def _frames_of(site: object, error: BaseException | None) -> Iterator[FrameType]:
    """The frame where a block was entered, and those that its error and that error's causes came through."""
    if isinstance(site, FrameType):
        yield site
    errors, seen = [error], set()
    while errors:
        if (error := errors.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            yield from (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            errors += [error.__cause__, error.__context__, *getattr(error, "exceptions", ())]
