"""Deletes what nobody else will: the claims of dead clients, and receipts that have served."""

import random
from collections import defaultdict
from typing import Any

from aiolocks.link.request import READ, Request
from aiolocks.protocol import layout, sweeping
from aiolocks.tasks import ignore
from aiolocks.topology.router import Router

_MOST_AT_ONCE = 16
_PARTING_SWEEPS = 8
_RECEIPTS_PER_COMMAND = 100


class Sweeper:
    """Sweeps one piece of one bucket at a time, and ever more while the pieces are rich in garbage."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._receipts: dict[int, list[bytes]] = defaultdict(list)
        self._bucket = random.randrange(layout.BUCKETS)  # short-lived clients cover them all between them
        self._unfinished: dict[int, bytes] = {}  # bucket -> cursor
        self._running = 0
        self._most_at_once = _MOST_AT_ONCE

    def acknowledge(self, bucket: int, request_id: bytes) -> None:
        """No copy of this request can arrive any more, so its receipt may go."""
        (ids := self._receipts[bucket]).append(request_id)
        if len(ids) >= _RECEIPTS_PER_COMMAND:  # however busy a name is, its receipts take little room
            self._delete(bucket, self._receipts.pop(bucket))

    def delete_receipts(self) -> None:
        while self._receipts:
            self._delete(*self._receipts.popitem())

    def _delete(self, bucket: int, ids: list[bytes]) -> None:
        command = sweeping.delete_receipts(self._router.keys[bucket], ids)
        self._router.send(Request(bucket, command, READ, ignore))

    def sweep_on_closing(self) -> None:
        """A client may have left garbage without living long enough to sweep any, so each does its share."""
        for _ in range(_PARTING_SWEEPS):
            self.sweep()

    def stop(self) -> None:
        """Sweep no more, even on closing."""
        self._most_at_once = 0

    def sweep(self) -> None:
        if self._running >= self._most_at_once:
            return
        cursor: bytes | None = None
        if self._unfinished:
            bucket, cursor = self._unfinished.popitem()
        else:
            bucket = self._bucket = (self._bucket + 1) % layout.BUCKETS
        if self._router.links[bucket].wire is not None:
            self._running += 1
            self._router.send(
                Request(bucket, sweeping.sweep(self._router.keys[bucket], cursor), READ, self._swept)
            )

    def _swept(self, request: Request, reply: Any) -> None:
        self._running -= 1
        if isinstance(reply, Exception):
            return
        swept = sweeping.read_sweep(reply)
        if swept.cursor is not None:
            self._unfinished[request.bucket] = swept.cursor
        if swept.deleted and swept.deleted * 5 >= swept.read:
            self.sweep()
            self.sweep()
