"""The thread behind the blocking API, and its event loop.

Callers append jobs to a queue, and ring a bell (a socket) if the loop is polling. Each turn starts the jobs.
The queue exists before the thread does, so nobody waits for the thread to start. However the thread ends,
it first closes every client, as the end of `asyncio.run` does, and then fails the jobs that remain.

Most of a call's cost is in passing the GIL between two threads, which happens at each system call. So the
loop skips polls that could find nothing new, and wakes callers only when it is about to poll.
"""

import asyncio
import contextlib
import contextvars
import enum
import logging
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from aiolocks import clock
from aiolocks.errors import ClosedError, LockError, UnavailableError
from aiolocks.sync import green, uwsgi

log = logging.getLogger("aiolocks")

_POLL_EVERY = 0.0005  # seconds, while the loop has other work
_LONGEST_POLL = 1.0  # a poll that is under way does not notice that the program has closed its descriptors


class Job(Protocol):
    def start(self) -> None:
        """In the loop: begin the work."""

    def fail(self, error: LockError) -> None:
        """The loop has gone, and will never finish the work."""


class Post:
    """A job that nobody waits for."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self._context = function, contextvars.copy_context()

    def start(self) -> None:
        try:
            self._context.run(self._function)
        except Exception as error:
            asyncio.get_running_loop().call_exception_handler(
                {"message": f"Exception in {self._function!r}", "exception": error}
            )

    def fail(self, error: LockError) -> None:
        pass


class State(enum.Enum):
    OPEN = enum.auto()
    EXITED = enum.auto()  # for good: the process is exiting
    FAILED = enum.auto()  # another may take its place


class Background:
    """One thread and its loop, from the first job to the end of the process or a failure."""

    _doorbell: socket.socket  # from before the first poll

    def __init__(self, has_work: Callable[[asyncio.AbstractEventLoop], bool]) -> None:
        """`has_work` says whether a client of the loop holds or awaits anything."""
        self.state = State.OPEN
        self.started = False  # whether a thread has been started for it
        self.loop: asyncio.AbstractEventLoop | None = None
        self.unfinished: set[Job] = set()  # a job with a caller is here from its start to its end
        self._has_work = has_work
        self._queue: deque[Job] = deque()
        self._signals: list[green.Signal] = []
        self._is_polling = self._has_rung = False
        self._polled_at = 0.0
        self._failure = ""
        self._stopping = asyncio.Event()
        self._elected, self._ended = green.native_lock(), green.native_lock()
        self._ended.acquire()

    def submit(self, job: Job) -> None:
        """From any thread: have the loop start a job. If the loop ends first, the job is failed."""
        if not self.started and self.state is State.OPEN:
            self._start()
        self._queue.append(job)
        if self.state is not State.OPEN:
            self._fail_queued()
        elif self._is_polling:
            self._ring()

    def wake(self, signal: green.Signal) -> None:
        """In the loop: release a signal before the next poll."""
        self._signals.append(signal)

    def error(self) -> LockError:
        """What to tell a caller whose job was ended by the end of the loop."""
        if self._failure:
            return UnavailableError(self._failure)
        return ClosedError("The process is exiting, and its clients are closed")

    def exit(self) -> None:
        """Close every client and end the thread, for good."""
        if self._elected.acquire(False):
            self._end(State.EXITED)
        elif self.state is State.OPEN:
            self.submit(Post(self._stopping.set))
            self._ended.acquire()
            self.state = State.EXITED

    def leave_to_parent(self) -> None:
        """In a forked child, where the thread does not exist: fail the callers that were copied."""
        if self.state is State.OPEN:
            self._failure = "The process forked during this call, which goes on in the parent"
            self._end(State.FAILED)

    def _start(self) -> None:
        # Callers may race, or be interrupted here: each starts a thread, and all but one end at once.
        uwsgi.refuse_without_threads()
        try:
            green.start_thread(self._run)
        except RuntimeError as error:
            raise UnavailableError(f"The background thread of aiolocks.sync cannot start: {error}") from None
        self.started = True

    def _ring(self) -> None:
        try:  # noqa: SIM105 - `suppress` costs as much as the system call
            self._doorbell.send(b"\0")
        except OSError:  # if it is full the loop will wake anyway, and if it is closed the loop is ending
            pass

    # In the thread.

    def _run(self) -> None:
        if not self._elected.acquire(False):
            return
        try:
            threading.current_thread().name = "aiolocks"
            with contextlib.ExitStack() as stack:
                self._serve(stack)
        except BaseException as error:
            self._note_failure(error)
        finally:
            self._end(State.FAILED if self._failure else State.EXITED)
            self._ended.release()

    def _serve(self, stack: contextlib.ExitStack) -> None:
        bell, doorbell = map(stack.enter_context, socket.socketpair())
        bell.setblocking(False)
        doorbell.setblocking(False)
        selector = stack.enter_context(_Selector(partial(self._turn, bell)))
        selector.register(bell, selectors.EVENT_READ)
        # Debug mode would refuse every call once a late patch by gevent had changed the thread's id.
        runner = stack.enter_context(asyncio.Runner(debug=False, loop_factory=lambda: _Loop(selector)))
        self.loop, self._doorbell = runner.get_loop(), doorbell
        try:
            runner.run(self._stopping.wait())
        except BaseException as error:  # noted now, since closing the runner cancels the calls
            self._note_failure(error)
            self._stopping.set()

    def _note_failure(self, error: BaseException) -> None:
        if not self._failure:
            self._failure = f"The background thread of aiolocks.sync failed: {error!r}"
            log.error("%s", self._failure, exc_info=error)

    def _turn(
        self, bell: socket.socket, selector: selectors.BaseSelector, timeout: float | None
    ) -> list[Any]:
        """Begin a turn of the loop: poll, unless that could find nothing new, and start the jobs."""
        events = []
        if not (timeout == 0 or self._queue) or clock.now() - self._polled_at >= _POLL_EVERY:
            if self._has_rung:  # it is silenced only now, when the jobs have been seen to
                bell.recv(4096)
            ready = self._poll(bell, selector, timeout)
            events = [event for event in ready if event[0].fileobj is not bell]
            self._has_rung, self._polled_at = len(events) < len(ready), clock.now()
        if self._queue and events:  # a timer runs after them, so the jobs see the news that came first
            clock.call_later(asyncio.get_running_loop(), 0, self._start_jobs)
        elif self._queue:
            self._start_jobs()
        return events

    def _start_jobs(self) -> None:
        # Jobs that come meanwhile must not keep the loop from its other work.
        for _ in range(len(self._queue)):
            self._queue.popleft().start()

    def _poll(
        self, bell: socket.socket, selector: selectors.BaseSelector, timeout: float | None
    ) -> list[Any]:
        """Wake the callers that have their answers, and wait for an event or a job."""
        self._is_polling = True  # before the queue is looked at, so a job is either seen or rings
        if self._queue:
            timeout = 0
        elif timeout != 0 and uwsgi.may_fork() and self._is_idle():
            # Keep away from the GIL from when a caller wakes until the next job. To a client that is a stall.
            self._release_signals()
            green.native_select([bell], [], [])
            timeout = 0
        elif timeout is None or timeout > _LONGEST_POLL:
            timeout = _LONGEST_POLL
        if self._signals:
            self._release_signals()
        ready = green.select(selector, timeout)
        self._is_polling = False
        return ready

    def _is_idle(self) -> bool:
        return not (self.unfinished or self._stopping.is_set() or self._has_work(asyncio.get_running_loop()))

    def _release_signals(self) -> None:
        signals, self._signals = self._signals, []
        for signal in signals:
            signal.release()

    def _end(self, state: State) -> None:
        self.state = state
        for job in list(self.unfinished):
            job.fail(self.error())
        self._fail_queued()
        self._release_signals()

    def _fail_queued(self) -> None:
        with contextlib.suppress(IndexError):  # other threads may be emptying it too
            while True:
                self._queue.popleft().fail(self.error())


class _Loop(asyncio.SelectorEventLoop):
    """A loop that keeps real time, even while a test has frozen Python's clocks."""

    time = staticmethod(clock.now)


class _Selector(selectors.BaseSelector):
    """The system's selector, or gevent's, whose polls are left to a function."""

    def __init__(self, poll: Callable[[selectors.BaseSelector, float | None], list[Any]]) -> None:
        self._inner, self._poll = selectors.DefaultSelector(), poll

    def select(self, timeout: float | None = None) -> list[Any]:
        return self._poll(self._inner, timeout)

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        return self._inner.register(fileobj, events, data)

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        return self._inner.unregister(fileobj)

    def get_map(self) -> Mapping[Any, selectors.SelectorKey]:
        return self._inner.get_map()

    def close(self) -> None:
        self._inner.close()
