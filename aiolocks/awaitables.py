"""Public methods that are awaited, but must do something when they are called.

One may need to note which task called it, since `gather` and `shield` await it in another. Or it may
return a bool, which a forgotten `await` would turn into "yes".
"""

import functools
import inspect
from collections.abc import Callable, Coroutine, Generator
from typing import Any

# Declares that a plain function returns a coroutine, so that mocks of it are awaitable too.
awaited = inspect.markcoroutinefunction


class Answer[T](Coroutine[Any, Any, T]):
    """A coroutine that raises when tested for truth: a forgotten `await` would otherwise read as "yes"."""

    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __bool__(self) -> bool:
        asker = (frame := inspect.currentframe()) and frame.f_back
        if asker and asker.f_globals.get("__package__") == "asyncio":  # as the repr of a task does
            return True
        self._coroutine.close()
        raise TypeError("This call has not been made yet: put `await` before it")


def answer[**P, T](function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Have an `async def` return an `Answer`."""

    @awaited
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return Answer(function(*args, **kwargs))

    return call
