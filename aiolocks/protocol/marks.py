"""The mark that each bucket carries, which shows whether its data is what clients last wrote there.

A mark is `=server since lost`: the start of the server's `run_id`, the time of marking, and 1 if holds may
have been lost then. During a grace it starts with `!` and the time at which that ends. A flush or an eviction
removes the mark; a restart or a failover leaves one that names another server.
"""

import re
from typing import Any, Final, NamedTuple

import hiredis

from aiolocks.protocol import layout, registry
from aiolocks.protocol.layout import Command

EVERYONE: Final = b"all"  # in a channel's name, in place of a client's id
UNKNOWN_SERVER: Final = b"-"

_MARK = re.compile(rb"(?:!(\d+))?=(\S+) (\d+) ([01])")
_NOTICE = re.compile(rb"lost (\d+) (\d+)")


class Mark(NamedTuple):
    """Times are the server's, in microseconds."""

    server: bytes
    since: int
    lost: bool
    grace_ends: int = 0


class Reading(NamedTuple):
    """A bucket's mark, if it has one, and the server's time."""

    mark: Mark | None
    time: int
    alone: bool  # there is no mark, and the reader is surely the namespace's only subscriber


class Notice(NamedTuple):
    """The message that tells a namespace's clients to check their holds."""

    since: int
    grace: float


class Channels(NamedTuple):
    """Where all of a namespace's clients listen, and where this one alone does."""

    everyone: bytes
    own: bytes
    sharded: bool


def channels(namespace: str, key: bytes, client: bytes, sharded: bool) -> Channels:
    if sharded:
        return Channels(layout.shard_channel(key, EVERYONE), layout.shard_channel(key, client), True)
    return Channels(layout.channel(namespace, EVERYONE), layout.channel(namespace, client), False)


def server_name(run_id: str | None) -> bytes:
    return re.sub(rb"\W", b"", (run_id or "").encode())[:16] or UNKNOWN_SERVER


def read(key: bytes, to: Channels) -> Command:
    count = b"SHARDNUMSUB" if to.sharded else b"NUMSUB"
    return b"EVALSHA", registry.READ_MARK, 1, key, layout.NONE, layout.NONE, count, to.everyone, to.own


def read_reading(reply: list[Any]) -> Reading:
    text, time, everyone, own = reply
    mark = None
    if text is not None:
        parts = _MARK.fullmatch(text)
        mark = (
            Mark(parts[2], int(parts[3]), parts[4] == b"1", int(parts[1] or 0))
            if parts
            else Mark(b"", 0, True)
        )
    return Reading(mark, int(time), 0 < own == everyone)


def write(key: bytes, mark: Mark) -> Command:
    """Mark a bucket, if it has no mark or another server's."""
    grace = b"!%d" % mark.grace_ends if mark.grace_ends > mark.since else b""
    text = b"%s=%s %d %d" % (grace, mark.server, mark.since, mark.lost)
    return b"EVALSHA", registry.WRITE_MARK, 1, key, layout.NONE, layout.NONE, mark.server, text


def announce(key: bytes, mark: Mark, to: Channels) -> Command:
    """Send everyone a Notice."""
    message = b"lost %d %d" % (mark.since, max(mark.grace_ends - mark.since, 0))
    return b"EVALSHA", registry.ANNOUNCE, 1, key, to.everyone, message, int(to.sharded)


def needing_no_mark(command: Command | bytes) -> Command:
    """The same call, for a server whose buckets are never marked. A second key is the sign of that."""
    if isinstance(command, bytes):
        reader = hiredis.Reader()
        reader.feed(command)
        command = tuple(reader.gets())
    if command[1:2] and command[1] in registry.NEED_A_MARK and command[2] != 2:
        return (*command[:2], 2, command[3], *command[3:])
    return command


def read_notice(message: bytes) -> Notice | None:
    """None for any other message."""
    parts = _NOTICE.fullmatch(message)
    return None if parts is None else Notice(int(parts[1]), int(parts[2]) / 1e6)


def is_unmarked(error: str) -> bool:
    """Whether a script refused to run, since its bucket has no mark."""
    return error.startswith("UNMARKED ")


def read_grace(error: str) -> float | None:
    """If a script refused to run because of a grace, the seconds that are left of it."""
    left = re.match(r"GRACE (\d+)", error)
    return None if left is None else int(left[1]) / 1e6


def is_sweep(command: Command | bytes) -> bool:
    return command[1:2] == (registry.SWEEP,)
