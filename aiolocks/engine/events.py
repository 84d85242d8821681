"""Tells the user's `on_event` hook, which can never affect a lock."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from aiolocks.records import Event, EventKind

log = logging.getLogger("aiolocks")

Hook = Callable[[Event], object] | None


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
        except (Exception, asyncio.CancelledError):
            log.exception("on_event raised, and was ignored")
