"""Who owns a blocking hold.

A thread will not do as the owner, since a pool gives one thread to one request after another, and a request
may still hold a lock when its thread moves on. So the owner is a `Work`: a thread, together with the marks
that its acquisitions left in the caller's context (see `holds/marks.py`). Frameworks run each job in a copy
of a context, so a later job on the same thread lacks an earlier one's marks, and is another owner. A bare
executor copies no context, so there each job is a work of its own, and the work ends with the job.

A context goes on with the same work for as long as it has the mark of that work's latest acquisition.
Otherwise it begins a new one, and can still re-enter and release what it does have the marks of.
"""

import asyncio
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator

from aiolocks.claims.attempt import Owner
from aiolocks.errors import DeadlockError
from aiolocks.holds import marks, threads
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import Holdable
from aiolocks.sync import generators


class _WeakSet[T]:
    """Unlike `weakref.WeakSet`, it runs no Python code when a member dies, where Ctrl-C would be ignored."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, member: T) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def __bool__(self) -> bool:
        return bool(self._references)

    def __iter__(self) -> Iterator[T]:
        return (member for reference in list(self._references) if (member := reference()) is not None)


class NamedThread:
    """A thread that was given as `owner=`. What is acquired for it belongs to any work in that thread."""

    def __init__(self, thread: threading.Thread) -> None:
        self._thread = weakref.ref(thread)
        self.works = _WeakSet[Work]()  # used only in the loop

    @property
    def thread(self) -> threading.Thread | None:
        return self._thread()

    def done(self) -> bool:
        return (thread := self._thread()) is None or not thread.is_alive()

    def get_name(self) -> str:
        return "" if (thread := self._thread()) is None else thread.name


_threads: weakref.WeakKeyDictionary[threading.Thread, NamedThread] = weakref.WeakKeyDictionary()


def named(thread: threading.Thread) -> NamedThread:
    if not hasattr(thread, "is_alive"):  # gevent replaces the class, but not the threads made before that
        raise TypeError(f"owner must be a threading.Thread, not {type(thread).__name__}")
    return _threads.get(thread) or _threads.setdefault(thread, NamedThread(thread))


def calling_thread() -> NamedThread:
    return named(threading.current_thread())


class _Anchor:
    """Only marks refer to it, so it lives as long as some context could prove that it is the work."""

    def __init__(self, thread: NamedThread) -> None:
        self.work = Work(thread, self)


class Work:
    """One piece of work in one thread."""

    def __init__(self, thread: NamedThread, anchor: _Anchor) -> None:
        self.thread, self.ident = thread, threading.get_ident()
        self.job: weakref.ref[object] | None = None  # in an executor that copies no context
        self.latest = 0  # the serial number of its latest acquisition
        self.in_event_loop = False  # its thread was running an event loop at that acquisition
        self.holds: _WeakSet[HoldState] = _WeakSet()
        self._anchor = weakref.ref(anchor)

    def done(self) -> bool:
        return self._anchor() is None or (self.job is not None and self.job() is None) or self.thread.done()

    def get_name(self) -> str:
        return self.thread.get_name()


def _has_nothing_to_pass_on(acquirer: Owner) -> bool:
    return acquirer.done() or (isinstance(acquirer, Work) and not acquirer.holds)


class Caller:
    """One call on a holdable. It is made in the calling thread, and used in the loop."""

    __slots__ = ("_holdable", "_in_generator", "_job", "_work", "thread")

    def __init__(self, holdable: Holdable, acquires: bool = False) -> None:
        self._holdable, frame = holdable, sys._getframe(1)
        self._job = None if (job := threads.job_sharing_a_context(frame)) is None else weakref.ref(job)
        self.thread = calling_thread()
        self._work = self._leave_mark() if acquires else None
        self._in_generator = acquires and generators.is_inside_one(frame)

    def _leave_mark(self) -> Work:
        for _, serial, _, anchor in marks.present():
            if (
                isinstance(anchor, _Anchor)
                and anchor.work.thread is self.thread
                and anchor.work.job is self._job
                and serial >= anchor.work.latest
            ):
                break
        else:
            anchor = _Anchor(self.thread)
        work = anchor.work
        work.latest = marks.leave(weakref.ref(work), anchor, _has_nothing_to_pass_on)
        work.job = self._job
        work.in_event_loop = asyncio._get_running_loop() is not None
        return work

    def owner(self) -> Owner:
        """Whom the call acts for: whoever it can speak for that already has a part in the holdable."""
        given, work = self._holdable.options.owner, self._work
        if work is not None:
            self.thread.works.add(work)
        if isinstance(given, NamedThread):
            return next((each for each in given.works if self._has_a_part(each, False)), given)
        for each in self._works_in_context():
            if each.job is self._job and self._has_a_part(each, needs_mark=True):
                return each
        return self.thread if work is None or self._has_a_part(self.thread, False) else work

    def acquirer(self, wait: float | None) -> Owner:
        """The owner for an acquisition. Raises if its wait would stop the holder's event loop for ever."""
        owner = self.owner()
        if wait is None and self._work is not None and self._work.in_event_loop:
            for other in self.thread.works:
                if other is not owner and other.in_event_loop and self._is_shut_out_by(other):
                    raise DeadlockError(
                        f"{self._holdable.name!r} is held by another task of this thread's event loop, which "
                        "cannot run while a blocking call waits. In `async def` code, use aiolocks.Client",
                        self._holdable.name,
                    )
        return owner

    def _is_shut_out_by(self, work: Work) -> bool:
        for sessions, subject in self._holdable.subjects():
            session = sessions.existing()
            hold = session and session.table.exclusive.get((subject, work))
            # A fixed lease will end, and a Hold outside a block may be released by another thread.
            if hold and hold.renews() and not hold.lost and any(h.blocks for h in hold.with_groups()):
                return True
        return False

    def acquired(self, hold: HoldState) -> HoldState:
        if self._work is not None:
            self._work.holds.add(hold)
        if self._in_generator:
            generators.watch(hold)
        return hold

    def _works_in_context(self) -> Iterator[Work]:
        for _, _, _, anchor in marks.present():
            if isinstance(anchor, _Anchor) and anchor.work.thread is self.thread:
                yield anchor.work

    def _has_a_part(self, owner: Owner, needs_mark: bool) -> bool:
        for sessions, subject in self._holdable.subjects():
            if (session := sessions.existing()) is not None:
                holds = session.table.holds_of((subject, owner))
                if (
                    _any_marked(holds)
                    if needs_mark
                    else (subject, owner) in session.table.asking or any(holds)
                ):
                    return True
        return False


def _any_marked(holds: Iterable[HoldState]) -> bool:
    return any(marks.descends_from(hold.acquirer, hold.serial) for hold in holds)


def is_in_thread(thread: NamedThread, owner: Owner) -> bool:
    return owner is thread or (isinstance(owner, Work) and owner.thread is thread)
