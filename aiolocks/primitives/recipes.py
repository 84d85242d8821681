"""Two common uses of a lock: around a function, and to elect a leader."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import re
import string
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

from aiolocks import arguments
from aiolocks.errors import ClosedError, LockError, LockLostError, UnavailableError
from aiolocks.primitives.lock import Lock

log = logging.getLogger("aiolocks")

P = ParamSpec("P")
T = TypeVar("T")
Name = str | Callable[..., str]

CAMPAIGN_PAUSE = 0.5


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
    signature = inspect.signature(function)
    for field in _fields(name):
        if field not in signature.parameters:
            raise ValueError(
                f"{name!r} uses {{{field}}}, but the parameters are {', '.join(signature.parameters)}"
            )

    def fill(*args: object, **kwargs: object) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return name.format_map(bound.arguments)

    return fill


def guard(
    function: Callable[P, Awaitable[T]], name: Name, make_lock: Callable[[str], Lock]
) -> Callable[P, Coroutine[Any, Any, T]]:
    name_for = namer(name, function)
    if not inspect.iscoroutinefunction(function):
        raise TypeError(
            "with_lock needs an `async def`. For a plain `def`, use aiolocks.sync.Client.with_lock"
        )

    @functools.wraps(function)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        async with make_lock(name_for(*args, **kwargs)):
            result: T = await function(*args, **kwargs)
        return result

    return guarded


def campaigns_again(name: str, error: LockError, still_leads: bool, finished: bool) -> bool:
    """Whether a leader that met `error` starts over. Raises the error if that is how it ends."""
    if isinstance(error, ClosedError) or still_leads:
        raise error
    if not finished:
        log.warning("Campaigning again for %r: %s", name, error)
    return not finished


async def lead(lock: Lock, run: Callable[[], Awaitable[T]]) -> T:
    while True:
        hold, results = None, []
        try:
            async with lock as hold:
                results.append(await run())
        except (LockLostError, UnavailableError) as error:
            if campaigns_again(lock.name, error, hold is not None and not hold.lost, bool(results)):
                await asyncio.sleep(CAMPAIGN_PAUSE)
                continue
        return results[0]
