"""Taking holds away from their holders."""

import enum
from typing import NamedTuple

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect


class Side(enum.Enum):
    """Which of a lock's holders are meant."""

    ALL = b"all"
    READERS = b"readers"
    WRITER = b"writer"


class Progress(NamedTuple):
    """How far a pass over a resource's holders has got."""

    found: bool  # this piece of the pass met a holder to evict
    waiting: bool  # and one that has been told has yet to let go
    newest_token: bytes  # holders with later tokens came after the eviction began, and are spared
    cursor: bytes

    @property
    def is_at_end(self) -> bool:
        return self.cursor == layout.NONE


def evict(field: bytes, whom: Side | bytes, longest: float, after: Progress | None) -> Call[Progress]:
    """Go on evicting a side, or one claim by its id. A holder that does not answer gets `longest`."""
    arguments = whom.value if isinstance(whom, Side) else whom, layout.micros(longest)
    resume = () if after is None else (after.newest_token, after.cursor)
    return Call(registry.EVICT, field, Effect.WRITES_ONCE, _read_evict, (*arguments, *resume))


def _read_evict(reply: bytes) -> Progress:
    outcome, newest_token, cursor = reply.split()
    return Progress(outcome != b"none", outcome == b"told", newest_token, cursor)
