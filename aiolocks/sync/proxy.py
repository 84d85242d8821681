"""What makes a blocking class out of an asynchronous one."""

import functools
import re
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Protocol

from aiolocks.sync.loop import call


class _Named(Protocol):
    @property
    def name(self) -> str: ...


class BlockingProxy[Inner: _Named]:
    """The blocking side of an asynchronous object, whose methods it runs in the background loop."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner

    @property
    def name(self) -> str:
        """The name that it was made with."""
        return self._inner.name

    def __repr__(self) -> str:
        return f"<blocking {repr(self._inner)[1:]}"


def inner_of[Inner: _Named](proxy: BlockingProxy[Inner]) -> Inner:
    return proxy._inner


def blocking[**P, T](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The method of a proxy for that of its inner object, with the same signature.

    It has the same docstring too, with the example rewritten as blocking code.
    """

    @functools.wraps(method, updated=())  # its attributes would declare it a coroutine function
    def block(self: BlockingProxy[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = call(functools.partial(getattr(self._inner, method.__name__), *args, **kwargs))
        return result

    block.__doc__ = method.__doc__ and _without_await(method.__doc__)  # there is none under -OO
    return block


def _without_await(docstring: str) -> str:
    docstring = re.sub(r"\(await ([\w.]+\(\))\)\.", r"\1.", docstring)  # as in (await lock.info()).value
    return re.sub(r"\bawait |\basync (?=with|for)", "", docstring)
