"""A lock around a function, named from its arguments."""

import functools
import inspect
import re
import string
from annotationlib import Format
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Literal

from aiolocks import arguments
from aiolocks.errors import LockTimeoutError
from aiolocks.primitives.lock import Lock

type Name = str | Callable[..., str]
OnBusy = Literal["raise", "skip"]


_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


class _NameFormatter(string.Formatter):
    """Refuses a value whose text is its address in memory: each call would then take a different lock."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        value, used = super().get_field(field_name, args, kwargs)
        if not isinstance(value, str | bytes | int) and _ADDRESS.search(format(value)):
            raise TypeError(
                f"{{{field_name}}} cannot name a lock: the text of this {type(value).__name__} has an "
                "address in memory, which differs for each copy of it. "
                f"Use an attribute, as in {{{field_name}.id}}"
            )
        return value, used


_FORMATTER = _NameFormatter()


def _fields(template: str) -> Iterator[str]:
    for _, field, spec, _ in string.Formatter().parse(template):
        if field is not None:
            yield re.split(r"[.\[]", field)[0]
            yield from _fields(spec or "")


def namer(name: Name, function: Callable[..., object]) -> Callable[..., str]:
    """Give what makes a lock's name from the arguments of a call to `function`."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("with_lock cannot guard a generator: its body runs after the call has returned")
    if callable(name):
        return name
    arguments.text(name)
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    for field in _fields(name):
        if field not in signature.parameters:
            raise ValueError(
                f"{name!r} uses {{{field}}}, but the parameters are {', '.join(signature.parameters)}"
            )

    def fill(*args: object, **kwargs: object) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _FORMATTER.vformat(name, (), bound.arguments)

    return fill


def skips(on_busy: OnBusy, wait: float | None) -> bool:
    """Check `on_busy`, and say whether a call that finds the lock busy is skipped."""
    if on_busy not in ("raise", "skip"):
        raise ValueError(f"on_busy must be 'raise' or 'skip', not {on_busy!r}")
    if on_busy == "skip" and wait is None:
        raise ValueError(
            "on_busy='skip' needs a wait, such as wait=0: a call that waits for ever never skips"
        )
    return on_busy == "skip"


def guard[**P, T](
    function: Callable[P, Awaitable[T]], name: Name, make_lock: Callable[[str], Lock], skips: bool
) -> Callable[P, Coroutine[Any, Any, T | None]]:
    name_for = namer(name, function)
    if not inspect.iscoroutinefunction(function):
        raise TypeError(
            "with_lock needs an `async def`. For a plain `def`, use aiolocks.sync.Client.with_lock"
        )

    @functools.wraps(function)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        lock, hold = make_lock(name_for(*args, **kwargs)), None
        try:
            async with lock as hold:
                return await function(*args, **kwargs)
        except LockTimeoutError:
            if hold is not None or not skips:
                raise
        return None

    return guarded
