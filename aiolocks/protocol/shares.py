"""Being one of the workers of some partitions, and asking for one's share of them."""

from typing import Final

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect
from aiolocks.protocol.resources import Demand, ResourceRequest

MOST_PARTITIONS: Final = 16384


def membership(field: bytes) -> ResourceRequest:
    """Always granted. A worker has a share for as long as it holds this."""
    return ResourceRequest(field, Demand("partitions", b"1", b"%d" % layout.ALL))


def share(field: bytes, claim_id: bytes, count: int) -> Call[frozenset[int]]:
    """A share only says which locks to ask for, so no replica need confirm it."""
    return Call(registry.SHARES, field, Effect.READS, _read_share, (count,), claim_id)


def _read_share(reply: bytes | None) -> frozenset[int]:
    return frozenset(map(int, reply.split(b",")) if reply else ())
