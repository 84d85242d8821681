"""Reading what Redis has: one resource, or the names in a bucket."""

import itertools
from functools import cache, partial
from typing import Any, Final, NamedTuple

from aiolocks.protocol import claims, layout, registry
from aiolocks.protocol.call import UNFINISHED, Call, Effect, Unfinished
from aiolocks.protocol.evictions import Side
from aiolocks.protocol.layout import Command
from aiolocks.records import Info

MOST_LISTED: Final = 100


class Usage(NamedTuple):
    """How much of a resource is granted, and its limit if one is stored."""

    used: int
    limit: int | None

    def is_locked(self, side: Side) -> bool:
        writers, readers = divmod(self.used, layout.ALL)
        return bool({Side.ALL: self.used, Side.READERS: readers, Side.WRITER: writers}[side])


def usage(field: bytes) -> Call[Usage]:
    """Like every inspection, this first drops what has lapsed and grants what fits."""
    return Call(registry.INSPECT, field, Effect.READS, _read_usage, (0,))


def _read_usage(reply: Any) -> Usage | Unfinished:
    if reply == 0:
        return UNFINISHED
    *_, used, limit, _ = reply
    return Usage(used, None if limit is None else int(limit))


@cache
def nothing(bucket: int = 0) -> Call[Usage]:
    """A call that only proves that a bucket's server can run our scripts."""
    fields = (b"%b%d" % (layout.NONE, number) for number in itertools.count())
    return usage(next(field for field in fields if layout.bucket_of(field) == bucket))


def empty_write(bucket: int) -> Call[float | claims.Verdict]:
    """A call that changes nothing, but is answered only if a bucket's server takes writes."""
    return claims.extension(0).on(nothing(bucket).field, layout.NONE)


def info(field: bytes, most: int = MOST_LISTED) -> Call[Info]:
    return Call(registry.INSPECT, field, Effect.READS, partial(_read_info, field), (most,))


def _read_info(field: bytes, reply: Any) -> Info | Unfinished:
    if reply == 0:
        return UNFINISHED
    held, waiting, holders, waiters, used, limit, data = reply
    kind, value = field[:1], None if limit is None else int(limit)
    if kind == layout.LOCK:
        value = None
    elif kind == layout.COUNTING and value is not None:
        value -= used
    elif kind == layout.LATCH:
        state, count, *_ = data.split() or (b"unset", 0)
        value = None if state == b"unset" else int(count)
    elif kind in (layout.LIMITER, layout.PARTITIONS):
        value = int(data.partition(b" ")[0]) if data else None
    elif kind == layout.ONCE:
        value = int(data.partition(b" ")[2]) - 1 if data else None  # less the letter for its type
    return Info(
        name=layout.name_of(field),
        kind=layout.KINDS[kind],
        holders=tuple(layout.read_holder(field, row) for row in holders),
        waiters=tuple(layout.read_holder(field, row) for row in waiters),
        holder_count=held,
        waiter_count=waiting,
        value=value,
    )


def scan(key: bytes, cursor: bytes | None) -> Command:
    return b"HSCAN", key, cursor or b"0", b"COUNT", 64


def read_scan(reply: Any) -> tuple[bytes | None, list[bytes]]:
    """Give the cursor to go on from, if more remains, and the fields of the resources in this page."""
    cursor, page = reply
    return None if cursor == b"0" else cursor, [field for field in page[::2] if field[:1] in layout.KINDS]
