"""The notes that clients send each other to find deadlocks, and the calls that carry them."""

import base64
import enum
import json
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect

NOTE_PREFIX: Final = b"?"  # of every message that carries a note


class Cost(enum.IntEnum):
    """What it would cost a waiter to give way, the least first."""

    RETRY = 0  # a MultiLock lets go and tries again
    TIMEOUT = 1  # a limited wait ends early
    ERROR = 2  # it gets DeadlockError
    USELESS = 3  # the others would be no better off


class Hop(NamedTuple):
    """One waiter on a probe's path."""

    wait: int  # the id of its wait
    via: str  # its claim that the waiter before it waits for
    cost: int
    left: float  # seconds until its wait ends, if it ever does


@dataclass(frozen=True)
class Probe:
    """Looks for a way back to the wait that sent it."""

    origin: int
    number: int  # among that wait's probes
    news: float  # the time of day of the latest wait that its sender has heard of
    path: tuple[Hop, ...] = ()
    quorum: str = ""  # if its last sender waits for a Redlock, which one


class Witness(NamedTuple):
    """What one waiter in a cycle says of itself."""

    who: str
    blocks: str  # the name of the lock on which others wait for it
    holds: bool  # that lock; otherwise it is queued for it
    wants: str


@dataclass(frozen=True)
class Check:
    """Goes along a cycle to the waiter that is to give way, which is first in `cycle`, and then once round.

    `began` is that waiter's time when the round began, and `witnesses` has an entry for each step since.
    """

    cycle: tuple[Hop, ...]
    position: int  # of the hop that it is sent to
    began: float = 0.0
    witnesses: tuple[Witness, ...] = ()
    quorum: str = ""  # as in a probe


@dataclass(frozen=True)
class Question:
    """Asks what the holders of a name are waiting for."""

    client: str
    number: int


@dataclass(frozen=True)
class Reply:
    number: int
    claim_id: str
    names: tuple[str, ...]


type Note = Probe | Check | Question | Reply


class Delivery(NamedTuple):
    """A note, and the claims of this client's that it was sent to."""

    note: Note
    claim_ids: list[bytes]
    crowded: bool  # the claim is a queued writer, and another is ahead of the reader too


class Waiting(NamedTuple):
    """A wait, as Redis knows it. It has no claim while it stands in its client's own line."""

    field: bytes
    claim_id: bytes | None = None
    is_reader: bool = False


def to_blockers(waiting: Waiting, note: Note, resume: bytes | None = None) -> Call[bytes | None]:
    """Send to every claim in a waiter's way. If more remain, the answer is where to `resume`."""
    return _forward(waiting, note, b"all", resume or layout.NONE)


def to_blocker(waiting: Waiting, note: Note, claim_id: str) -> Call[bytes | None]:
    """Send to one claim, if it is still in the waiter's way."""
    return _forward(waiting, note, b"one", claim_id.encode())


def to_client(field: bytes, note: Note, client: str) -> Call[bytes | None]:
    """Send to a client, by way of the server that has `field`."""
    return _forward(Waiting(field), note, b"client", client.encode())


def _forward(waiting: Waiting, note: Note, how: bytes, other: bytes) -> Call[bytes | None]:
    values = [_TAGS[type(note)], *vars(note).values()]
    text = base64.b64encode(json.dumps(values, separators=(",", ":")).encode())
    arguments = b"R" if waiting.is_reader else b"W", text, how, other
    claim_id = waiting.claim_id or layout.NONE
    return Call(registry.FORWARD, waiting.field, Effect.READS, _read_resume, arguments, claim_id)


def _read_resume(reply: bytes) -> bytes | None:
    return None if reply == layout.NONE else reply


_TAGS: Final[dict[type, str]] = {Probe: "probe", Check: "check", Question: "question", Reply: "reply"}


def read_message(message: bytes) -> Delivery | None:
    """Give None for a note that this release does not understand."""
    try:
        text, crowded, *claim_ids = message.removeprefix(NOTE_PREFIX).split(b",")
        note = _read_note(json.loads(base64.b64decode(text)))
    except ValueError, TypeError, OverflowError, RecursionError:
        return None
    return None if note is None else Delivery(note, claim_ids, crowded == b"1")


def _read_note(values: Any) -> Note | None:
    match values:
        case ["probe", int(origin), int(number), float(news), list(path), str(quorum)]:
            return Probe(origin, number, news, _read_hops(path), quorum)
        case ["check", list(cycle), int(at), float(began), list(said), str(quorum)] if 0 <= at < len(cycle):
            witnesses = tuple(Witness(str(who), str(a), bool(holds), str(b)) for who, a, holds, b in said)
            return Check(_read_hops(cycle), at, began, witnesses, quorum)
        case ["question", str(client), int(number)]:
            return Question(client, number)
        case ["reply", int(number), str(claim_id), list(names)]:
            return Reply(number, claim_id, tuple(map(str, names)))
    return None


def _read_hops(rows: list[Any]) -> tuple[Hop, ...]:
    return tuple(Hop(int(wait), str(via), Cost(cost), float(left)) for wait, via, cost, left in rows)
