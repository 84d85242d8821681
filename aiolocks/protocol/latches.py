"""Reading and changing a latch. Every call keeps it for another `keep` seconds."""

import enum
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect, is_yes

FORGOTTEN: Final = "how it ended is no longer known"
_FAILURES: Final = {b"deleted": "it was deleted", b"forgotten": FORGOTTEN}


class State(enum.Enum):
    UNSET = b"unset"
    ARMED = b"armed"
    OPEN = b"open"
    ABORTED = b"aborted"


class Ending(NamedTuple):
    """How one round of a latch ended: it opened, unless there is a `failure`."""

    failure: str | None


class Reading(NamedTuple):
    state: State
    remaining: int
    latest: int  # identifies its latest ending
    ending: Ending | None


def read(field: bytes, keep: float, after: int | None = None) -> Call[Reading]:
    """The answer has the first ending later than `after` or, without that, the latest."""
    since = () if after is None else (after + 1,)
    return Call(registry.LATCH, field, Effect.READS, _read_latch, (b"read", layout.micros(keep), *since))


def _read_latch(reply: Any) -> Reading:
    state, count, latest, outcome = reply
    return Reading(State(state), count, latest, None if outcome is None else Ending(_failure(outcome)))


def _failure(outcome: bytes) -> str | None:
    if outcome == b"open":
        return None
    return _FAILURES.get(outcome) or bytes.fromhex(outcome.partition(b"=")[2].decode()).decode()


def _change[T](
    field: bytes, keep: float, decode: Callable[[Any], T], verb: bytes, *value: bytes | int
) -> Call[T]:
    return Call(registry.LATCH, field, Effect.WRITES_ONCE, decode, (verb, layout.micros(keep), *value))


def arm(field: bytes, keep: float, count: int) -> Call[bool]:
    return _change(field, keep, is_yes, b"arm", count)


def abort(field: bytes, keep: float, reason: str) -> Call[bool]:
    return _change(field, keep, is_yes, b"abort", reason.encode("utf-8", "replace").hex().encode())


def delete(field: bytes, keep: float) -> Call[bool]:
    return _change(field, keep, is_yes, b"delete")


def count_down(field: bytes, keep: float, key: bytes | None) -> Call[int | None]:
    """The answer is the count that is left, or None if the latch was never set."""
    return _change(field, keep, _read_count, b"down", *(() if key is None else (key,)))


def _read_count(reply: bytes) -> int | None:
    return None if reply == b"unset" else int(reply)
