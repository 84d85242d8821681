"""Logs who is in the way, once for each caller that has waited a minute for one holder."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Final

from aiolocks.claims.attempt import Attempt
from aiolocks.clock import now
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import Info
from aiolocks.tasks import describe

log = logging.getLogger("aiolocks")

LONG: Final = 60.0  # seconds

type Inspect = Callable[[ResourceRequest, Callable[[Info | Exception, float], None]], None]


class LongWaits:
    """Goes over one client's `queued` attempts. Those that it has logged, it takes out."""

    def __init__(self, queued: dict[Attempt, float], inspect: Inspect) -> None:
        self._queued, self._inspect = queued, inspect
        self._not_before: dict[bytes, float] = {}  # by field: till then, no holder can be old enough

    def check(self) -> None:
        moment, overdue = now(), dict[bytes, list[Attempt]]()
        self._not_before = {field: at for field, at in self._not_before.items() if at > moment}
        for attempt, since in self._queued.items():
            if moment - since < LONG:
                break
            if attempt.request.field not in self._not_before:
                overdue.setdefault(attempt.request.field, []).append(attempt)
        for field, attempts in overdue.items():
            self._not_before[field] = moment + LONG
            self._inspect(attempts[0].request, partial(self._inspected, attempts))

    def _inspected(self, attempts: list[Attempt], info: Info | Exception, _: float) -> None:
        if isinstance(info, Exception) or not info.holders:
            return
        holder = max(info.holders, key=lambda each: each.age)
        self._not_before[attempts[0].request.field] = now() + LONG - holder.age
        waiting = [attempt for attempt in attempts if attempt in self._queued]
        # A young holder means that it is changing hands. The age of another library's holder is unknown.
        if (holder.pid and holder.age < LONG) or not waiting:
            return
        log.warning(
            "%r%s waited %.0f s for %r, which %s by %s%s",
            describe(waiting[0].owner),
            f" and {len(waiting) - 1} more have" if len(waiting) > 1 else " has",
            now() - self._queued[waiting[0]],
            info.name,
            f"has been held for {holder.age:.0f} s" if holder.pid else "is held",
            holder.describe(),
            f" and {info.holder_count - 1} more" if info.holder_count > 1 else "",
        )
        for attempt in waiting:
            del self._queued[attempt]
