"""What makes a blocking class out of an asynchronous one."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from aiolocks.sync.loop import call


class _Named(Protocol):
    @property
    def name(self) -> str: ...


P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner", bound=_Named)


class Face(Generic[Inner]):
    """The blocking side of an object that lives in the loop."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner
        self.name = inner.name

    def __repr__(self) -> str:
        return f"<blocking {repr(self._inner)[1:]}"


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The method of a face for that of its inner object, with the same signature and docstring."""

    @functools.wraps(method)
    def block(self: Face[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = call(functools.partial(getattr(self._inner, method.__name__), *args, **kwargs))
        return result

    return block


class ThreadOwner(NamedTuple):
    """A thread, as the owner of holds."""

    thread: threading.Thread

    def done(self) -> bool:
        # `is_alive` turns false on a running thread once a `join` of it is interrupted, before Python 3.13.
        return self.thread not in threading.enumerate()

    def get_name(self) -> str:
        return self.thread.name


def acting_for(owner: threading.Thread | None) -> ThreadOwner:
    """Whom a call acts for: the `owner` keyword, or else the calling thread."""
    if owner is not None and not isinstance(owner, threading.Thread):
        raise TypeError(f"owner must be a threading.Thread, not {type(owner).__name__}")
    return ThreadOwner(owner or threading.current_thread())
