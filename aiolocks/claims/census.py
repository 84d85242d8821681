"""Tells Redis the length of each local line, so that `Info.waiter_count` includes those who stand in it.

A line is first reported when it has stood for a second, so brief contention costs nothing. From then on it
is reported when its length has changed, and each second, since a report soon lapses.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from aiolocks.claims.local_queue import LocalQueue
from aiolocks.clock import now
from aiolocks.link.request import READ, Request
from aiolocks.protocol import layout, lines
from aiolocks.topology.router import Router

_EVERY: Final = 1.0  # seconds
_PER_SCRIPT: Final = 100


@dataclass(slots=True)
class _Line:
    due: float
    share: lines.Share | None = None  # None until it has been reported


class Census:
    """Counts one client's local queues."""

    def __init__(self, router: Router, queues: Sequence[LocalQueue]) -> None:
        self._router, self._queues = router, queues
        self._lines: dict[bytes, _Line] = {}  # by field
        self._unanswered: set[int] = set()  # buckets; a report needs the reply to the one before

    def tick(self) -> None:
        moment, counts = now(), Counter[bytes]()
        for queue in self._queues:
            counts.update({f: len(line) for f, line in queue.lines.items() if f[:1] in layout.KINDS})
        for field in counts.keys() - self._lines.keys():
            self._lines[field] = _Line(moment + _EVERY)

        due = defaultdict[int, list[tuple[bytes, lines.Share, int]]](list)
        for field, line in list(self._lines.items()):
            bucket, count = layout.bucket_of(field), counts[field]
            if bucket in self._unanswered:
                continue
            if not count and (line.share is None or not line.share.callers):
                del self._lines[field]
            elif moment >= line.due or (line.share is not None and line.share.callers != count):
                due[bucket].append((field, line.share or lines.Share(), count))
        for bucket, changes in due.items():
            if self._router.links[bucket].wire is not None:
                self._report(bucket, changes)

    def _report(self, bucket: int, changes: list[tuple[bytes, lines.Share, int]]) -> None:
        self._unanswered.add(bucket)
        batch, rest = changes[:_PER_SCRIPT], changes[_PER_SCRIPT:]
        command = lines.recount(self._router.keys[bucket], batch)
        self._router.send(Request(bucket, command, READ, partial(self._reported, batch, rest)))

    def _reported(
        self,
        batch: list[tuple[bytes, lines.Share, int]],
        rest: list[tuple[bytes, lines.Share, int]],
        request: Request,
        reply: Any,
    ) -> None:
        self._unanswered.remove(request.bucket)
        failed = isinstance(reply, Exception)
        for field, _, count in batch:
            self._lines[field] = _Line(now() + _EVERY, None if failed else lines.Share(count, reply))
        if rest and not failed:
            self._report(request.bucket, rest)
