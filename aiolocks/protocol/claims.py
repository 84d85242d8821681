"""The calls in a claim's life: acquire, refresh, renew, amend and release; and the messages about it."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import BEFORE, END, Call, Effect, packed_prefix, script_prefix
from aiolocks.protocol.layout import Command
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import Holder

_USUAL_SCRIPT: Final = ResourceRequest.script
_PACKED_ACQUIRE: Final = packed_prefix(registry.ACQUIRE, 7)
_PACKED_RELEASE: Final = packed_prefix(registry.RELEASE, 2)
_RELEASE: Final = script_prefix(registry.RELEASE)


Granted = int  # the claim is granted, and this is its fencing token


class GrantedItem(Granted):
    """A pool's grant. `index` is the item's place in the list that was asked for."""

    index: int


class Taken(Granted):
    """What the claim waited for is now its caller's, and the claim has ended. Nothing is left to confirm."""

    __slots__ = ()


class Queued(NamedTuple):
    """The claim waits. In `recheck_in` seconds something may change that nobody will announce."""

    recheck_in: float


class Busy(NamedTuple):
    """The claim would have had to wait, and did not want to. `holders` are the first few."""

    holder_count: int
    waiter_count: int
    holders: tuple[Holder, ...]
    retry_after: float | None = None  # a rate limiter knows


_JUST_BUSY: Final = Busy(0, 0, ())


class Verdict(enum.Enum):
    """An answer or a message with nothing more to it."""

    ASK_AGAIN = enum.auto()  # the script ran out of time before it could decide, and made no claim
    GONE = enum.auto()  # the server has no such claim
    EVICTED = enum.auto()  # it can no longer be renewed, and its holder must stop
    EXTENDED = enum.auto()  # someone has extended it by its id


# Acquire.


class Parent(NamedTuple):
    """Another claim, on whose strength a new one is granted whatever the queue."""

    how: bytes
    claim_id: bytes

    @property
    def is_required(self) -> bool:
        """Whether the new claim fails without it, instead of queueing as usual."""
        return self.how != b"join"


def beside_writer(claim_id: bytes) -> Parent:
    return Parent(b"beside", claim_id)


def joining_reader(claim_id: bytes) -> Parent:
    return Parent(b"join", claim_id)


def adopting(claim_id: bytes) -> Parent:
    return Parent(b"adopt", claim_id)


def acquire(
    key: bytes,
    request: ResourceRequest,
    claim_id: bytes,
    term: bytes,
    queue_ttl: bytes | None,
    label: bytes,
    parent: Parent | None,
    describes: bool = True,
) -> Command | bytes:
    """Hold for `term` if it fits now. Otherwise queue for `queue_ttl`, if there is one.

    Unless it `describes`, a refusal need not say who the holders are, which costs Redis far less.
    """
    field, weight, limit = request.field, request.demand.weight, request.demand.limit
    if parent is None and request.script is _USUAL_SCRIPT:
        queue_ttl = queue_ttl or (b"0" if describes else layout.NONE)
        return b"".join((
            _PACKED_ACQUIRE, BEFORE[len(key)], key, BEFORE[len(field)], field,
            BEFORE[len(claim_id)], claim_id, BEFORE[len(term)], term, BEFORE[len(queue_ttl)], queue_ttl,
            BEFORE[len(weight)], weight, BEFORE[len(limit)], limit, BEFORE[len(label)], label, END,
        ))  # fmt: skip
    command = (*request.script, key, field, claim_id, term, queue_ttl or b"0", weight, limit, label)
    return command if parent is None else command + parent


def read_acquire(field: bytes, reply: Any) -> Granted | Queued | Busy | Verdict:
    if reply.__class__ is int:
        return reply if reply > 0 else Queued(-reply / 1e6) if reply else Verdict.ASK_AGAIN
    if reply.__class__ is bytes:
        return _JUST_BUSY if reply == b"busy" else _read_news(reply) or Verdict.GONE
    held, waiting, rows, _, *delay = reply
    holders = tuple(layout.read_holder(field, row) for row in rows)
    return Busy(held, waiting, holders, delay[0] / 1e6 if delay else None)


# Refresh and renew take many claims of one bucket.


def _batch(script: bytes, key: bytes, *columns: Sequence[bytes]) -> bytes:
    """The call whose arguments are each claim's word from each column."""
    step = 2 * len(columns)
    parts = [b""] * (step * len(columns[0]))
    for number, words in enumerate(columns):
        parts[2 * number :: step] = [BEFORE[len(word)] for word in words]
        parts[2 * number + 1 :: step] = words
    return packed_prefix(script, len(parts) // 2) + BEFORE[len(key)] + key + b"".join(parts) + END


def refresh(key: bytes, fields: Sequence[bytes], ids: Sequence[bytes], terms: Sequence[bytes]) -> bytes:
    """Keep waiting claims in their places."""
    return _batch(registry.REFRESH, key, fields, ids, terms)


def read_refresh(reply: list[int | bytes]) -> list[Granted | Queued | Verdict]:
    return list(map(_read_refreshed, reply))


def _read_refreshed(reply: int | bytes) -> Granted | Queued | Verdict:
    if isinstance(reply, bytes):
        return _read_news(reply) or Verdict.GONE
    return reply if reply > 0 else Queued(-reply / 1e6) if reply else Verdict.GONE


def renew(key: bytes, fields: Sequence[bytes], ids: Sequence[bytes], terms: Sequence[bytes]) -> bytes:
    """Hold granted claims for another term."""
    return _batch(registry.RENEW, key, fields, ids, terms)


def read_renew(reply: list[int]) -> Sequence[int | Verdict]:
    """Give each claim's token, or why it has none."""
    return reply if min(reply) > 0 else [each if each > 0 else _why_not_held(each) for each in reply]


def _why_not_held(code: int) -> Verdict:
    return Verdict.EVICTED if code else Verdict.GONE


# Amend.


class Amendment(NamedTuple):
    """A change to a held claim. The answer is the seconds that it then has left, or why it is not held."""

    verb: bytes
    values: Command

    def on(self, field: bytes, claim_id: bytes) -> Call[float | Verdict]:
        return Call(registry.AMEND, field, Effect.WRITES, _read_amend, (self.verb, *self.values), claim_id)


def _read_amend(left: int) -> float | Verdict:
    return left / 1e6 if left > 0 else _why_not_held(left)


def extension(seconds: float, announced: bool = False) -> Amendment:
    """Hold for at least this long from now. If `announced`, the claim's client is told."""
    return Amendment(b"announce" if announced else b"extend", (layout.micros(seconds),))


def detachment(seconds: float) -> Amendment:
    """Hold for exactly this long, until adopted."""
    return Amendment(b"detach", (layout.micros(seconds),))


def higher_token(token: int, label: bytes | None = None) -> Amendment:
    return Amendment(b"token", (token,) if label is None else (token, label))


def eviction_heard(seconds: float) -> Amendment:
    """The holder of an evicted claim needs no longer than this to stop."""
    return Amendment(b"heard", (layout.micros(seconds),))


# Release.


class Released(enum.IntEnum):
    NOT_FOUND = 0
    DONE = 1
    MORE_TO_GRANT = 2  # it is ended, and another script must go on granting to those who waited


_RELEASED: Final = tuple(Released)


def release(
    key: bytes, field: bytes, claim_id: bytes, last_token: int = 0, at_least: float = 0, bars: bool = False
) -> Command | bytes:
    """End a claim, but not before `at_least` after its grant.

    `last_token` is the last one that the client relayed. `bars` stops a late copy of the claim's
    acquire from making it again.
    """
    if last_token or at_least or bars:
        return _RELEASE + (key, field, claim_id, last_token, layout.micros(at_least), int(bars))
    return b"".join(
        (
            _PACKED_RELEASE,
            BEFORE[len(key)],
            key,
            BEFORE[len(field)],
            field,
            BEFORE[len(claim_id)],
            claim_id,
            END,
        )
    )


def read_release(reply: int) -> Released:
    return _RELEASED[reply]


# Messages.

_NEWS: Final = {
    b"gone": Verdict.GONE,
    b"forced": Verdict.EVICTED,
    b"released": Verdict.EVICTED,
    b"extended": Verdict.EXTENDED,
}


def _read_news(news: bytes) -> Granted | Queued | Verdict | None:
    if news[:2] == b"in" and news[2:].isdigit():
        return Queued(int(news[2:]) / 1e6)
    if news[:5] == b"taken" and news[5:].isdigit():
        return Taken(news[5:])
    token, _, index = news.partition(b":")
    if token.isdigit() and index.isdigit():
        grant = GrantedItem(token)
        grant.index = int(index)
        return grant
    return _NEWS.get(news)


def read_message(message: bytes) -> Iterator[tuple[bytes, Granted | Queued | Verdict]]:
    """Give the id of each claim that a message is about, and its news. Unknown news is passed over."""
    for word in message.split():
        claim_id, _, news = word.partition(b"=")
        if news.isdigit():
            yield claim_id, int(news)
        elif (known := _read_news(news)) is not None:
            yield claim_id, known
