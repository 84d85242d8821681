"""The string that carries detached claims to whoever adopts them. Part of the stored format."""

import base64
import json
from collections.abc import Sequence
from typing import NamedTuple

from aiolocks.arguments import integer, seconds
from aiolocks.protocol import foreign, layout
from aiolocks.protocol.resources import Demand, ResourceRequest

_PREFIX = "aiolocks1."


class Part(NamedTuple):
    """One detached claim."""

    kind: bytes
    name: str
    claim_id: bytes
    weight: int
    at_least: float

    @classmethod
    def of(cls, request: ResourceRequest, claim_id: bytes, at_least: float) -> Part:
        return cls(request.kind, request.name, claim_id, int(request.demand.weight), at_least)

    def request(self) -> ResourceRequest:
        if self.kind in foreign.KINDS:
            return foreign.ForeignRequest("adopted", foreign.Format(self.kind), self.name, self.weight == 1)
        weight = b"%d" % self.weight
        return ResourceRequest(layout.field_of(self.kind, self.name), Demand("adopted", weight, weight))


def write(parts: Sequence[Part]) -> str:
    rows = [
        [part.kind.decode(), part.name, part.claim_id.decode(), part.weight, part.at_least] for part in parts
    ]
    return _PREFIX + base64.urlsafe_b64encode(json.dumps(rows, separators=(",", ":")).encode()).decode()


def read(ticket: str) -> list[Part]:
    if not isinstance(ticket, str):
        raise TypeError(f"ticket must be a str, not {type(ticket).__name__}")
    try:
        rows = json.loads(base64.urlsafe_b64decode(ticket.removeprefix(_PREFIX)))
        parts = [
            Part(
                kind.encode(),
                name,
                claim_id.encode(),
                integer(weight, "weight", 1),
                seconds(at_least, "time"),
            )
            for kind, name, claim_id, weight, at_least in rows
        ]
    except ValueError, TypeError, AttributeError, OverflowError, RecursionError:
        parts = []
    if not parts or any(part.kind not in (*foreign.KINDS, layout.LOCK, layout.SEMAPHORE) for part in parts):
        raise ValueError("That is not a ticket from `hold.detach`, or it has been cut or changed")
    return parts
