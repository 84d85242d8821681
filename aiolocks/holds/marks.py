"""The marks that acquisitions leave in their caller's context.

A context is copied into each child task, and into each job that a framework gives to a pooled thread. So
its marks tell which acquisitions the running code descends from. A thread alone cannot tell that, since
it serves one request after another.

A mark is a weak reference to whoever acquired, and a serial number. It stands for all that they had
acquired up to that number, so a context needs only one mark for its own work, and one for each ancestor's.
"""

import itertools
import weakref
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any

# Who acquired; the serial number; their ancestors' marks; something to keep alive as long as the mark is.
# It is a plain tuple because every acquisition makes one.
type Mark = tuple[weakref.ref[Any], int, tuple[Mark, ...], object]

_marks: ContextVar[Mark | None] = ContextVar("aiolocks", default=None)
_serials = itertools.count(1)

latest = _marks.get


def _has_ended(acquirer: Any) -> bool:
    return bool(acquirer.done())


def leave(
    acquirer: weakref.ref[Any], keeps: object = None, forget: Callable[[Any], bool] = _has_ended
) -> int:
    """Mark an acquisition that is about to begin, and give its serial number.

    Ancestors whom `forget` picks are dropped, so that a chain of tasks does not pile up marks.
    """
    earlier, serial = _marks.get(), next(_serials)
    if earlier is None:
        ancestors: tuple[Mark, ...] = ()
    elif earlier[0] is acquirer:
        ancestors = earlier[2]
    else:
        ancestors = tuple(
            (who, number, (), kept)
            for who, number, _, kept in (earlier, *earlier[2])
            if who is not acquirer and (alive := who()) is not None and not forget(alive)
        )
    _marks.set((acquirer, serial, ancestors, keeps))
    return serial


def present(context: Context | None = None) -> tuple[Mark, ...]:
    """The marks in a context, by default the running one, the latest first."""
    mark = _marks.get() if context is None else context.get(_marks)
    return () if mark is None else (mark, *mark[2])


def descends_from(acquirer: weakref.ref[Any] | None, serial: int, context: Context | None = None) -> bool:
    """Whether a context has the mark of a certain acquisition."""
    mark = _marks.get() if context is None else context.get(_marks)
    return mark is not None and covers(mark, acquirer, serial)


def covers(mark: Mark, acquirer: weakref.ref[Any] | None, serial: int) -> bool:
    """Whether a mark, with its ancestors, stands for a certain acquisition."""
    return any(who is acquirer and number >= serial for who, number, _, _ in (mark, *mark[2]))


def context_without_marks() -> Context:
    """A copy of the running context that can be kept without keeping its acquisitions reachable."""
    context = copy_context()
    context.run(_marks.set, None)
    return context
