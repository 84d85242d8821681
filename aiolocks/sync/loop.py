"""The process's one event loop behind the blocking API, and how a thread makes a call in it.

All state is read and changed in the loop. A caller only posts and waits, so the exception of a signal,
wherever it falls, can leave nothing half done.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, overload

import anyio
from anyio.from_thread import BlockingPortal

from aiolocks.errors import ClosedError

T = TypeVar("T")
Undo = Callable[[T], object] | None

_EXITING = "The process is exiting, and its clients are closed"


class _Loop:
    """A portal in a daemon thread. Stopping it closes every client, as the end of `asyncio.run` does."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None
        self.stopped = False
        self._portal: Future[BlockingPortal] = Future()
        self._elected = threading.Lock()

    def start(self) -> asyncio.AbstractEventLoop:
        # Callers may race, or be interrupted here: each starts a thread, and all but one end at once.
        started: Future[asyncio.AbstractEventLoop] = Future()
        threading.Thread(target=self._run, args=(started,), name="aiolocks", daemon=True).start()
        return started.result()

    def _run(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        async def serve() -> None:
            with self._elected:
                if self.loop is not None:
                    started.set_result(self.loop)
                    return
                self.thread, self.loop = threading.current_thread(), asyncio.get_running_loop()
            async with BlockingPortal() as portal:
                self._portal.set_result(portal)
                started.set_result(self.loop)
                await portal.sleep_until_stopped()

        try:
            anyio.run(serve)
        except OSError as error:  # no descriptors are left
            started.set_exception(error)

    def stop(self) -> None:
        if self.thread is not None:
            portal = self._portal.result()
            portal.call(portal.stop)
            self.thread.join()
        self.stopped = True


_shared = _Loop()
_inherited: list[_Loop] = []  # collecting one would change a selector that the parent shares


def _after_fork() -> None:
    global _shared
    _inherited.append(_shared)
    _shared = _Loop()


atexit.register(lambda: _shared.stop())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def in_loop() -> bool:
    return threading.current_thread() is _shared.thread


def post(function: Callable[[], object]) -> None:
    """Have the loop call a function, in a copy of the caller's context."""
    if _shared.stopped or (loop := _shared.loop or _shared.start()).is_closed():
        raise ClosedError(_EXITING)
    loop.call_soon_threadsafe(function)


@overload
def call(function: Callable[[], Coroutine[Any, Any, T]], undo: Undo[T] = None) -> T: ...
@overload
def call(function: Callable[[], T], undo: Undo[T] = None) -> T: ...
def call(function: Callable[[], Any], undo: Undo[Any] = None) -> Any:
    """Call a function in the loop, await it if need be, and give its result.

    If the caller is interrupted it is cancelled, or if it has finished, `undo` is called with the result.
    To be covered, a caller must return the result as it is: a signal can strike after any other call.
    """
    if in_loop():
        raise RuntimeError(
            "aiolocks.sync was called from its own event loop (in on_event, perhaps), and would wait for "
            "itself for ever. Pass the work to another thread"
        )
    request = _Call(function)
    try:
        post(request.start)
        _wait(request.ready)
    except BaseException:
        if _shared.loop is not None and not _shared.loop.is_closed():
            call(lambda: request.abandon(undo))
        raise
    if request.errors:
        raise request.errors.pop()  # kept, it would make a cycle with its traceback
    return request.result


def _wait(ready: threading.Lock) -> None:
    # A signal does not always break a wait: it may go to another thread, or come just before.
    while not ready.acquire(True, 0.25):
        pass


class _Call:
    """Does the work of `portal.call`, at a third of its cost."""

    __slots__ = ("_function", "_task", "_thread", "errors", "ready", "result")

    result: Any  # set if it succeeds

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function, self._thread = function, threading.current_thread()
        self._task: asyncio.Task[None] | None = None
        self.errors: list[BaseException] = []
        self.ready = threading.Lock()
        self.ready.acquire()

    def start(self) -> None:
        try:
            outcome = self._function()
            if isinstance(outcome, Coroutine):
                self._task = asyncio.Task(self._finish(outcome), name=self._thread.name)
                return
            self.result = outcome
        except BaseException as error:
            self.errors.append(error)
        self.ready.release()

    async def _finish(self, outcome: Coroutine[Any, Any, Any]) -> None:
        try:
            self.result = await outcome
        except asyncio.CancelledError:
            self.errors.append(ClosedError(_EXITING))
        except BaseException as error:
            self.errors.append(error)
        self._task = None
        self.ready.release()

    async def abandon(self, undo: Undo[Any]) -> None:
        # This task is the younger, so the other has begun: a release is on its way by now.
        if (task := self._task) is not None:
            task.cancel()
            await asyncio.wait([task])
        if undo is not None and hasattr(self, "result"):
            undo(self.result)
