"""What the blocking API does differently where gevent or eventlet has replaced threads with greenlets.

The event loop always gets a thread of the operating system's. In a greenlet it would renew nothing while
another greenlet computed, and every greenlet would see a running loop, which makes Django refuse its ORM.
Neither library is touched unless the program has imported it.
"""

import _thread
import contextlib
import importlib
import selectors
import sys
from collections.abc import Callable
from typing import Any, Protocol

from aiolocks.errors import ConfigError


def _unpatched(module: str, name: str) -> Any:
    if (monkey := sys.modules.get("gevent.monkey")) is not None:
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


native_lock: Callable[[], _thread.LockType] = _unpatched("_thread", "allocate_lock")
native_select = _unpatched("select", "select")
_start_native_thread = _unpatched("_thread", "start_new_thread")


class Signal(Protocol):
    """A lock that starts out taken. One caller waits to acquire it, and any thread releases it, once."""

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool: ...
    def release(self) -> None: ...


def start_thread(function: Callable[[], object]) -> None:
    """Start a daemon thread that is never a greenlet."""
    _start_native_thread(function, ())


def new_signal() -> Signal:
    """A signal for the caller to wait on. If it is a greenlet, the others of its thread run meanwhile."""
    if (hub := _gevent_hub()) is not None and sys.modules["greenlet"].getcurrent() is not hub:
        return _GreenletSignal(hub)
    lock = native_lock()
    lock.acquire()
    return lock


def select(selector: selectors.BaseSelector, timeout: float) -> list[Any]:
    """`selector.select`, while the greenlets of this thread run.

    After patching, a thread that the loop starts is such a greenlet. gevent's own selector lets it run,
    but the loop may have started with a native one, which has a descriptor to wait on.
    """
    if timeout != 0 and _gevent_hub() is not None and hasattr(selector, "fileno"):
        with contextlib.suppress(TimeoutError):
            importlib.import_module("gevent.socket").wait_read(selector.fileno(), timeout)
        timeout = 0
    return selector.select(timeout)


def refuse_eventlet() -> None:
    patcher = sys.modules.get("eventlet.patcher")
    if patcher is not None and any(map(patcher.is_monkey_patched, ("thread", "socket", "select"))):
        raise ConfigError(
            "aiolocks.sync does not work in a process that eventlet has monkey-patched. "
            "Use gevent, threads or processes instead"
        )


def _gevent_hub() -> Any:
    # The public `get_hub` would make one in every thread that asked.
    hubs = sys.modules.get("gevent._hub_local")
    return hubs and hubs.get_hub_if_exists()


class _GreenletSignal:
    """A signal whose release is passed to the waiter's hub, since only that may wake a greenlet."""

    def __init__(self, hub: Any) -> None:
        self._hub, self._event = hub, sys.modules["gevent.event"].Event()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        return bool(self._event.wait(None if timeout < 0 else timeout))

    def release(self) -> None:
        if (loop := self._hub.loop) is not None:  # else its thread has ended
            loop.run_callback_threadsafe(self._event.set)
