"""Locks that are stored as another library stores them: Java's Redisson, or redis-py.

Such a lock is the key that has its name, with a TTL, and there is no queue: a waiter tries again when it
hears of a release. Beside the key we keep a hash of notes, which the other library never reads.
`lua/foreign.lua` has the steps, and `lua/redisson.lua` and `lua/redis_py.lua` the two layouts.
"""

import dataclasses
import enum
import math
import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from redis.crc import key_slot

from aiolocks.protocol import claims, layout, registry
from aiolocks.protocol.claims import Amendment, Busy, Granted, Parent, Verdict
from aiolocks.protocol.evictions import Side
from aiolocks.protocol.layout import Command
from aiolocks.protocol.resources import ResourceRequest, lock_demand
from aiolocks.records import Holder, Info

_HAS_HASH_TAG: Final = re.compile(rb"[^{]*\{[^}]+\}")


class Format(enum.Enum):
    """How a lock is stored. The value stands for it in a ticket."""

    REDISSON = b"<"
    FENCED = b"="  # Redisson's, with tokens from the counter of Java's fenced lock
    REDIS_PY = b">"


KINDS: Final = frozenset(each.value for each in Format)


class ForeignRequest(ResourceRequest):
    """A request for such a lock. Its `bucket` stands for its key's cluster slot, and comes after our own."""

    __slots__ = ("channels", "format", "keys", "prefix")

    is_foreign = True

    def __init__(self, primitive: str, format: Format, name: str, shared: bool) -> None:
        field = layout.field_of((Format.REDISSON if format is Format.FENCED else format).value, name)
        relayed = not shared and format is not Format.FENCED  # only the server can count Java's tokens
        super().__init__(field, lock_demand(primitive, shared, relayed))
        key = field[1:]
        self.format, self.bucket = format, layout.BUCKETS + key_slot(key)
        if format is Format.REDIS_PY:
            notes = (key if _HAS_HASH_TAG.match(key) else b"{%b}" % key) + b":aiolocks"
            script, keys, self.channels = registry.REDIS_PY, [key, notes], [notes]
        else:
            tag = key if b"{" in key else b"{%b}" % key  # Java's rule, even where that is no hash tag
            script, keys = registry.REDISSON, [key, tag + b":aiolocks", b"redisson_lock_queue:" + tag]
            self.channels = [b"redisson_lock__channel:" + tag, b"redisson_rwlock:" + tag]
            if format is Format.FENCED:
                keys.append(b"redisson_lock_token:" + tag)
        self.keys = keys
        self.prefix: Command = b"EVALSHA", script, b"%d" % len(keys), *keys, b"r" if shared else b"w"

    @property
    def kind(self) -> bytes:
        return self.format.value

    @property
    def is_lock(self) -> bool:
        return True


def _command(request: ForeignRequest, cluster: bool, *words: bytes | str | int) -> Command:
    return request.prefix + (b"1" if cluster else b"0",) + words


# A claim's steps.


class Occupied(NamedTuple):
    """The claim must wait. The key expires in `left` seconds, and perhaps its release will be announced."""

    left: float
    will_announce: bool


def acquire(
    request: ForeignRequest,
    cluster: bool,
    claim_id: bytes,
    term: bytes,
    queue_ttl: bytes | None,
    label: bytes,
    parent: Parent | None,
    checks_rights: bool,
) -> Command:
    """Hold for `term` if it fits now. Otherwise be listed as a waiter for `queue_ttl`, if there is one."""
    verb = b"check" if checks_rights else b"acquire"
    command = _command(request, cluster, verb, claim_id, term, queue_ttl or b"0", label)
    return command + parent if parent is not None and parent.is_required else command


def read_acquire(request: ForeignRequest, reply: Any) -> Granted | Occupied | Busy | Verdict:
    if reply.__class__ is int:
        return reply
    if reply == b"gone":
        return Verdict.GONE
    if len(reply) == 2:
        return Occupied(math.inf if reply[0] < 0 else reply[0] / 1000, bool(reply[1]))
    info = read_info(request, reply)
    return Busy(info.holder_count, info.waiter_count, info.holders)


def renew(request: ForeignRequest, cluster: bool, claim_id: bytes, term: bytes) -> Command:
    """The reply is that of `claims.renew`, for one claim."""
    return _command(request, cluster, b"renew", claim_id, term)


def amend(request: ForeignRequest, cluster: bool, claim_id: bytes, change: Amendment) -> Command:
    return _command(request, cluster, change.verb, claim_id, *change.values)


def read_amend(reply: int) -> float | Verdict:
    (left,) = claims.read_renew([reply])
    return left if isinstance(left, Verdict) else left / 1e6


def release(
    request: ForeignRequest,
    cluster: bool,
    claim_id: bytes,
    last_token: int = 0,
    at_least: float = 0,
    bars: bool = False,
) -> Command:
    """The arguments and the reply are those of `claims.release`."""
    command = _command(request, cluster, b"release", claim_id)
    return (
        command + (last_token, layout.micros(at_least), int(bars))
        if last_token or at_least or bars
        else command
    )


# Looking, and evicting.


def inspect(request: ForeignRequest, most: int) -> Command:
    """Count the holders and waiters, and list up to `most` of each."""
    return _command(request, False, b"inspect", layout.NONE, most)


def read_info(request: ForeignRequest, reply: Any) -> Info:
    readers, writers, waiting, holders, waiters = reply
    queue = sorted((_read_holder(request, row) for row in waiters), key=lambda waiter: -waiter.age)
    held = tuple(_read_holder(request, row) for row in holders)
    return Info(request.name, "lock", held, tuple(queue), readers + writers, waiting)


def _read_holder(request: ForeignRequest, row: list[Any]) -> Holder:
    owner, token, shared, age, left, *label = row
    weight = 1 if shared else layout.ALL
    if label:
        return layout.read_holder(layout.LOCK, [owner, token, weight, age, left, *label])
    library = "redis-py" if request.format is Format.REDIS_PY else "Redisson"
    return dataclasses.replace(
        layout.read_holder(layout.LOCK, [b"", 0, weight, 0, left, layout.label("? 0 ", "")]),
        id=(text := owner.decode("utf-8", "replace")),
        host=library if owner else "another program",
        task=text,
        remaining=math.inf if left < 0 else left / 1e6,
        token=0,
    )


def read_is_locked(reply: Any, side: Side) -> bool:
    readers, writers, *_ = reply
    return bool({Side.ALL: readers + writers, Side.READERS: readers, Side.WRITER: writers}[side])


def read_holder_ids(reply: Any, side: Side) -> list[bytes]:
    """From the reply to `inspect`, what `evict` needs."""
    return [row[0] for row in reply[3] if side is Side.ALL or bool(row[2]) == (side is Side.READERS)]


def evict(request: ForeignRequest, cluster: bool, ids: Sequence[bytes], longest: float) -> Command:
    """The reply lists those of ours that have yet to let go, which they must do within `longest`."""
    return _command(request, cluster, b"evict", layout.NONE, layout.micros(longest), *ids)


def eviction_notice(namespace: str, cluster: bool, claim_id: bytes, key: bytes) -> Command:
    """Tell a claim's client that it has been evicted. `key` is that of any bucket."""
    client = claim_id.partition(b".")[0]
    channel = layout.shard_channel(key, client) if cluster else layout.channel(namespace, client)
    return b"EVALSHA", registry.ANNOUNCE, 1, key, channel, claim_id + b"=forced", int(cluster)
