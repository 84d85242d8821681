"""How a wait ends: as `on_event` hears it, and as the `try_` methods give it."""

from collections.abc import Coroutine
from typing import Any, Literal

from aiolocks.errors import LockTimeoutError
from aiolocks.events import Hook, Reporter, Stage, reporting
from aiolocks.holds import marks
from aiolocks.holds.state import HoldState


def observed[T](
    hook: Hook, name: str, primitive: str, waiting: Coroutine[Any, Any, T]
) -> Coroutine[Any, Any, T]:
    """The same wait, reported to `on_event` if there is one. `waiting` must make its own attempts."""
    return waiting if hook is None else _observe(hook, name, primitive, waiting)


async def _observe[T](hook: Hook, name: str, primitive: str, waiting: Coroutine[Any, Any, T]) -> T:
    reporter, outer = Reporter(hook, marks.context_without_marks(), name, primitive), reporting.get()
    reporting.set(reporter)
    try:
        result = await waiting
    except LockTimeoutError:
        reporter.end_wait("timeout")
        raise
    except BaseException as error:
        reporter.end_wait("abandon", type(error).__name__)
        raise
    finally:
        reporting.set(outer)  # not `reset`: the garbage collector may close this in another context
    if not isinstance(result, HoldState):
        reporter.end_wait("grant")
    elif result.count == 1:
        reporter.begin_hold(result.name, result.token, marks.context_without_marks)
        result.report_to(reporter)
    else:
        reporter.stage = Stage.ENDED  # re-entry is not reported
    return result


async def unless_busy[T](waiting: Coroutine[Any, Any, T]) -> T | Literal[False]:
    try:
        return await waiting
    except LockTimeoutError:
        return False
