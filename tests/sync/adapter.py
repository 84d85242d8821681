"""The blocking API presented as the asynchronous one, so that one suite can test both.

Each task has a thread, which ends when the task does. Cancelling a task that is in a call is Ctrl-C in its
thread. A block polls `hold.lost`, as a thread would, and on a loss stops its task and leaves normally.
"""

import asyncio
import contextvars
import copy
import dataclasses
import functools
import queue
import threading
import weakref
from concurrent.futures import Future

from aiolocks import sync
from aiolocks.awaitables import Answer
from aiolocks.sync import loop, owners
from aiolocks.sync.proxy import BlockingProxy

POLL = 0.005
IMMEDIATE = {
    *("lock", "fair_lock", "read_write_lock", "semaphore", "counting_semaphore", "latch", "atomic_long"),
    *("redisson_lock", "redisson_read_write_lock", "redis_py_lock"),
    *("pool", "using", "owned", "check"),
}

_threads = weakref.WeakKeyDictionary()
_adapters = weakref.WeakValueDictionary()


class TaskThread(threading.Thread):
    def __init__(self, task):
        super().__init__(name=task.get_name(), daemon=True)
        self.jobs, self.interrupt = queue.SimpleQueue(), False
        self.context = contextvars.copy_context()
        task.add_done_callback(lambda _: self.jobs.put(None))
        self.start()

    def run(self):
        for job in iter(self.jobs.get, None):
            job()
            del job


def _interruptible_wait(ready, wait=loop._wait):
    thread = threading.current_thread()
    if not isinstance(thread, TaskThread):
        return wait(ready)
    while True:
        if thread.interrupt:
            thread.interrupt = False
            raise KeyboardInterrupt
        if ready.acquire(timeout=4 * POLL):
            return None


loop._wait = _interruptible_wait


def thread_of(task):
    if task not in _threads:
        _threads[task] = TaskThread(task)
    return _threads[task]


async def _in_thread(function, caller=None):
    task, outcome, woken = asyncio.current_task(), Future(), asyncio.Event()
    thread = thread_of(task if caller is None or caller.done() else caller)

    def job():
        try:
            outcome.set_result(thread.context.run(function))
        except BaseException as error:
            outcome.set_exception(error)
        task.get_loop().call_soon_threadsafe(woken.set)

    thread.jobs.put(job)
    try:
        await woken.wait()
    except asyncio.CancelledError:
        thread.interrupt = True
        failed, thread.interrupt = outcome.exception(), False
        if failed:
            raise
        task.uncancel()  # it came after the call, so it strikes in the code that follows
        task.cancel()
    return _adapted(outcome.result())


def _adapted(value):
    if not isinstance(value, BlockingProxy | sync.Hold):
        return value
    return _adapters.setdefault(id(value), Adapter(value))


def _for_threads(keywords):
    if isinstance(keywords.get("owner"), asyncio.Task):
        return {**keywords, "owner": thread_of(keywords["owner"])}
    return keywords


class Adapter:
    def __init__(self, face, stops=True):
        self._face, self._stops, self._blocks = face, stops, []

    def __repr__(self):
        return repr(self._face)

    def _acting_for(self, task):
        """The same face, for use outside the task's thread."""
        holdable = getattr(self._face, "_holdable", None)
        if task is None or holdable is None or holdable.options.owner:
            return self._face
        face = copy.copy(self._face)
        face._holdable = copy.copy(holdable)
        face._holdable.options = dataclasses.replace(holdable.options, owner=owners.named(thread_of(task)))
        return face

    def __getattr__(self, name):
        if name in IMMEDIATE:
            return functools.partial(self._make, name)
        if callable(getattr(type(self._face), name, None)):
            return lambda *args, **keywords: Answer(self._call(_caller(), name, args, keywords))
        return self._inherit(_adapted(getattr(self._acting_for(_caller()), name)), self._stops)

    def _inherit(self, value, stops):
        if isinstance(value, Adapter):
            value._stops = stops
        return value

    def _make(self, method, /, *args, **keywords):
        made = getattr(self._acting_for(_caller()) if method == "owned" else self._face, method)
        stops = self._stops and keywords.get("on_lost") != "finish"
        return self._inherit(_adapted(made(*args, **_for_threads(keywords))), stops)

    async def _call(self, caller, name, args, keywords):
        face = self._face if caller is asyncio.current_task() else self._acting_for(caller)
        if name == "adopt" and caller is not None:
            keywords = {"owner": caller, **keywords}
        result = await _in_thread(functools.partial(getattr(face, name), *args, **_for_threads(keywords)))
        return self._inherit(result, self._stops and keywords.get("on_lost") != "finish")

    async def __aenter__(self):
        hold = await _in_thread(self._face.__enter__)
        self._blocks.append(Watch(hold, self._stops))
        return hold

    async def __aexit__(self, kind, error, trace):
        own = [watch for watch in self._blocks if watch.task is asyncio.current_task()]
        self._blocks.remove(watch := (own or self._blocks)[-1])
        if watch.end() and kind is asyncio.CancelledError:
            kind = error = trace = None
        await _in_thread(lambda: self._face.__exit__(kind, error, trace))


class Watch:
    """Stops a task when the hold of its outermost block is lost."""

    def __init__(self, hold, stops):
        self.hold, self.task, self.timer, self.fired = hold, asyncio.current_task(), None, False
        self.watches = vars(hold).setdefault("_watches", {})
        if stops and self.watches.setdefault(self.task, self) is self:
            self.cancelling = self.task.cancelling()
            self.timer = self.task.get_loop().call_later(POLL, self.poll)

    def poll(self):
        if self.hold._face.lost:
            self.fired = self.task.cancel()
        else:
            self.timer = self.task.get_loop().call_later(2 * POLL, self.poll)

    def end(self):
        """Say whether the task was cancelled by this alone."""
        if self.timer is not None:
            self.timer.cancel()
            del self.watches[self.task]
        return self.fired and self.task.uncancel() <= self.cancelling


def _caller():
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


class Client(Adapter):
    def __init__(self, target, **keywords):
        super().__init__(sync.Client(target, **keywords))

    async def __aenter__(self):
        await _in_thread(self._face.__enter__)
        return self

    async def __aexit__(self, *outcome):
        await self.aclose()

    def aclose(self):
        return _in_thread(self._face.close, _caller())

    async def scan(self, *pattern):
        for info in await _in_thread(lambda: list(self._face.scan(*pattern))):
            yield info


def _composite(kind, *locks, **keywords):
    face = kind(*(getattr(lock, "_face", lock) for lock in locks), **_for_threads(keywords))
    return Adapter(face, keywords.get("on_lost") != "finish")


MultiLock = functools.partial(_composite, sync.MultiLock)
RedLock = functools.partial(_composite, sync.RedLock)
