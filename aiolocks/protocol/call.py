"""The shape of a call that is not about one of this client's own claims."""

import enum
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from aiolocks.arguments import MAX_NAME_BYTES
from aiolocks.protocol import layout
from aiolocks.protocol.layout import Command


class Effect(enum.Enum):
    """What a call does to the data, which decides how it is sent."""

    READS = enum.auto()  # or tidies: no replica need confirm it
    WRITES = enum.auto()  # and is safe to repeat as it is
    WRITES_ONCE = enum.auto()  # it leaves a receipt under an id of its own, which makes it safe to repeat


class Unfinished(enum.Enum):
    """A script reached its limit of work for one run, and must be run again."""

    UNFINISHED = enum.auto()


UNFINISHED: Final = Unfinished.UNFINISHED


def script_prefix(script: bytes) -> Command:
    """The words that run a script, up to its one key."""
    return b"EVALSHA", script, b"1"


# Packing a call by hand costs a quarter of what packing a tuple does, so the commonest calls do. They join
# their `packed_prefix`, then `BEFORE[len(word)]` and `word` for the key and each argument, and then `END`.
BEFORE: Final = tuple(b"\r\n$%d\r\n" % length for length in range(MAX_NAME_BYTES + 16))
END: Final = b"\r\n"


def packed_prefix(script: bytes, arguments: int) -> bytes:
    return b"*%d\r\n$7\r\nEVALSHA\r\n$40\r\n%b\r\n$1\r\n1" % (4 + arguments, script)


class Call[T](NamedTuple):
    """A script to run on one resource, and the decoder of its reply."""

    script: bytes
    field: bytes
    effect: Effect
    decode: Callable[[Any], T | Unfinished]
    arguments: Command = ()
    claim_id: bytes = layout.NONE  # the claim that it is about, if any

    def command(self, key: bytes, request_id: bytes | None = None) -> Command:
        return *script_prefix(self.script), key, self.field, request_id or self.claim_id, *self.arguments


def is_yes(reply: bytes) -> bool:
    return reply == b"1"
