"""How a thread or greenlet makes a call in the process's one event loop behind the blocking API.

All state is read and changed in the loop. A caller only submits a job and waits, so the exception of a
signal, wherever it falls, can leave nothing half done. The loop starts at the first call, and again at
the first call after a fork or a failure.
"""

import asyncio
import atexit
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any, overload

from aiolocks import forks
from aiolocks.errors import LockError
from aiolocks.sessions import any_busy
from aiolocks.sync import green
from aiolocks.sync.background import Background, Post, State

type Undo[T] = Callable[[T], object] | None


_latest = Background(any_busy)
# This also keeps the old ones: collecting one in a child would change a selector that the parent shares.
_successors: dict[Background, Background] = {}


def _background() -> Background:
    """The one that takes this process's jobs now."""
    global _latest
    forks.check()
    while (background := _latest).state is State.FAILED:
        _latest = _successors.setdefault(background, Background(any_busy))  # racing threads agree
    return background


forks.on_fork(lambda: _latest.leave_to_parent())
atexit.register(lambda: _background().exit())


def in_loop() -> bool:
    return (running := asyncio._get_running_loop()) is not None and running is _latest.loop


def post(function: Callable[[], object]) -> None:
    """Have the loop call a function, in a copy of the caller's context."""
    background = _background()
    if background.state is State.EXITED:
        raise background.error()
    background.submit(Post(function))


@overload
def call[T](function: Callable[[], Coroutine[Any, Any, T]], undo: Undo[T] = None) -> T: ...
@overload
def call[T](function: Callable[[], T], undo: Undo[T] = None) -> T: ...
def call(function: Callable[[], Any], undo: Undo[Any] = None) -> Any:
    """Call a function in the loop, await it if need be, and give its result.

    It runs in a copy of the caller's context. If the caller is interrupted it is cancelled, or if it has
    finished, `undo` is called with the result. To be covered, a caller must return the result as it is:
    a signal can strike after any other call.
    """
    if in_loop():
        raise RuntimeError(
            "aiolocks.sync was called from its own event loop (in on_event, perhaps), and would wait for "
            "itself for ever. Pass the work to another thread"
        )
    green.refuse_eventlet()
    background = _background()
    request = _Call(background, function)
    try:
        background.submit(request)
        _wait(request.ready)
    except BaseException:
        if background.started and background.state is State.OPEN:
            call(lambda: request.abandon(undo))
        raise
    if request.errors:
        raise request.errors.pop()  # kept, it would make a cycle with its traceback
    return request.result


def _wait(ready: green.Signal) -> None:
    # A signal does not always break a wait: it may go to another thread, or come just before.
    while not ready.acquire(True, 0.25):
        pass


class _Call:
    """A job whose caller waits on `ready`, and then reads `errors` or `result`."""

    __slots__ = ("_background", "_context", "_function", "_name", "_task", "errors", "ready", "result")

    result: Any  # set if it succeeds

    def __init__(self, background: Background, function: Callable[[], Any]) -> None:
        self._background, self._function = background, function
        self._context, self._name = contextvars.copy_context(), threading.current_thread().name
        self._task: asyncio.Task[None] | None = None
        self.errors: list[BaseException] = []
        self.ready = green.new_signal()

    def start(self) -> None:
        self._background.unfinished.add(self)
        try:
            outcome = self._context.run(self._function)
            if isinstance(outcome, Coroutine):
                self._task = asyncio.Task(
                    self._await(outcome), name=self._name, context=self._context, eager_start=True
                )
                return
            self.result = outcome
        except BaseException as error:
            self.errors.append(error)
        self._finish()

    def fail(self, error: LockError) -> None:
        self.errors.append(error)
        self.ready.release()

    async def _await(self, outcome: Coroutine[Any, Any, Any]) -> None:
        try:
            self.result = await outcome
        except asyncio.CancelledError:
            self.errors.append(self._background.error())
        except BaseException as error:
            self.errors.append(error)
        self._finish()

    def _finish(self) -> None:
        self._task = None
        self._background.unfinished.discard(self)
        self._background.wake(self.ready)

    async def abandon(self, undo: Undo[Any]) -> None:
        # The other task began when it was made, so a release is on its way by now.
        if (task := self._task) is not None:
            task.cancel()
            await asyncio.wait([task])
        if undo is not None and hasattr(self, "result"):
            undo(self.result)
