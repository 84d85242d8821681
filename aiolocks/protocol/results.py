"""The result that a once keeps, and the turn to make it.

A result is stored after a letter that says whether it was text or bytes.
"""

from typing import Final

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect, is_yes, script_prefix
from aiolocks.protocol.resources import Demand, ResourceRequest

MOST_BYTES: Final = 2**20

_TEXT: Final = b"t"
_BYTES: Final = b"b"


class TurnRequest(ResourceRequest):
    """Granted to one caller at a time, and only while no result is kept. Otherwise it is gone."""

    __slots__ = ()

    script = script_prefix(registry.ONCE_ACQUIRE)


def turn(field: bytes) -> TurnRequest:
    return TurnRequest(field, Demand("once", b"1", b"1"))


def pack(encoded: str | bytes) -> bytes:
    return _TEXT + encoded.encode("utf-8", "surrogatepass") if isinstance(encoded, str) else _BYTES + encoded


def size_of(packed: bytes) -> int:
    return len(packed) - len(_TEXT)


def _unpack(packed: bytes | None) -> str | bytes | None:
    if packed is None:
        return None
    return packed[1:].decode("utf-8", "surrogatepass") if packed[:1] == _TEXT else packed[1:]


def read(field: bytes) -> Call[str | bytes | None]:
    return Call(registry.ONCE_READ, field, Effect.READS, _unpack)


def keep(field: bytes, claim_id: bytes, seconds: float, packed: bytes) -> Call[bool]:
    """The answer says whether the claim was still held. If not, nothing is kept."""
    return Call(registry.ONCE, field, Effect.WRITES_ONCE, is_yes, (claim_id, layout.micros(seconds), packed))


def forget(field: bytes) -> Call[bool]:
    """The answer says whether a result was kept."""
    return Call(registry.ONCE, field, Effect.WRITES_ONCE, is_yes)
