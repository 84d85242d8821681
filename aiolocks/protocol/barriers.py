"""Arriving at a barrier, leaving it and aborting it."""

from typing import Final

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect, is_yes, script_prefix
from aiolocks.protocol.layout import Command
from aiolocks.protocol.resources import Demand, ResourceRequest

MOST_PARTIES: Final = 2048  # one script ends a whole round

_ABORTED: Final = layout.ALL  # in place of an index plus 1


class ArrivalRequest(ResourceRequest):
    """Granted when its round ends. `index_of` reads the token."""

    __slots__ = ()

    script = script_prefix(registry.BARRIER_ACQUIRE)


def arrival(field: bytes, parties: int) -> ArrivalRequest:
    return ArrivalRequest(field, Demand("barrier", b"1", b"%d" % parties, consumes_permits=True))


def index_of(token: int) -> int | None:
    """None if the round was aborted."""
    return None if token == _ABORTED else token - 1


def leave(field: bytes, claim_id: bytes) -> Call[bool]:
    """End a claim if it still waits. If its round has ended, it keeps the outcome."""
    return Call(registry.BARRIER, field, Effect.WRITES, is_yes, (b"leave",), claim_id)


def abort(field: bytes, reason: str) -> Call[bool]:
    """The answer says whether anybody was waiting."""
    outcome = b"%d %b" % (_ABORTED, reason.encode("utf-8", "replace"))
    return Call(registry.BARRIER, field, Effect.WRITES_ONCE, is_yes, (b"abort", outcome))


def reason(key: bytes, claim_id: bytes) -> Command:
    """Ask why a claim's round was aborted."""
    return b"HGET", key, layout.RECEIPT + claim_id


def read_reason(receipt: bytes | None) -> str:
    return "the reason is no longer known" if receipt is None else receipt.split(b" ", 2)[2].decode()
