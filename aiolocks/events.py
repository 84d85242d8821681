"""Tells the user's `on_event` hook, which can never affect a lock."""

import enum
import logging
from collections.abc import Callable
from contextvars import Context, ContextVar

from aiolocks.clock import now
from aiolocks.records import Event, EventKind

log = logging.getLogger("aiolocks")

type Hook = Callable[[Event], object] | None


def report(
    hook: Hook,
    kind: EventKind,
    name: str,
    primitive: str = "",
    seconds: float = 0,
    token: int = 0,
    reason: str = "",
) -> None:
    if hook is not None:
        try:
            hook(Event(kind, name, primitive, seconds, token or None, reason))
        except KeyboardInterrupt:
            raise
        except BaseException:
            log.exception("on_event raised, and was ignored")


class Stage(enum.Enum):
    """How far a request has got."""

    ASKING = enum.auto()
    WAITING = enum.auto()  # it has found the resource busy
    HOLDING = enum.auto()
    ENDED = enum.auto()


class Reporter:
    """Follows one request, and then its hold, and reports what happens to them in their caller's context.

    `since` is when it began to ask, or once it is held, to hold.
    """

    __slots__ = ("__weakref__", "_context", "_hook", "_token", "name", "primitive", "since", "stage")

    def __init__(self, hook: Hook, context: Context, name: str, primitive: str) -> None:
        self._hook, self._context, self.name, self.primitive = hook, context, name, primitive
        self.stage, self.since, self._token = Stage.ASKING, now(), 0

    def queued(self) -> None:
        """A claim of the request has joined a queue. A composite's may do so many times."""
        if self.stage is Stage.ASKING:
            self.stage = Stage.WAITING
            self._context.copy().run(self._tell, "wait", 0)

    def end_wait(self, kind: EventKind, reason: str = "") -> None:
        """In the caller's context: the wait has ended, and nothing is held."""
        self.stage = Stage.ENDED
        self._tell(kind, now() - self.since, reason)

    def begin_hold(self, name: str, token: int, copy_context: Callable[[], Context]) -> None:
        """In the caller's context: it has got in."""
        asked_at, self.since = self.since, now()
        self.stage, self.name, self._token = Stage.HOLDING, name, token
        self._tell("grant", self.since - asked_at)
        self._context = copy_context()  # with whatever the hook has just set

    def end_hold(self, kind: EventKind, at: float, reason: str = "") -> None:
        self.stage = Stage.ENDED
        self._context.copy().run(self._tell, kind, at - self.since, reason)

    def _tell(self, kind: EventKind, seconds: float, reason: str = "") -> None:
        earlier = reporting.set(self)
        try:
            report(self._hook, kind, self.name, self.primitive, seconds, self._token, reason)
        finally:
            reporting.reset(earlier)


# That of the request which the running code is making, or whose event it is being told of.
reporting: ContextVar[Reporter | None] = ContextVar("aiolocks request", default=None)
