"""What a claim asks for."""

import math
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Final

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import script_prefix
from aiolocks.protocol.layout import Command

_ALL: Final = b"%d" % layout.ALL


@dataclass(slots=True)  # not frozen, which would treble the cost of making one
class Demand:
    """All of a request but the name. Requests may share one, so it is never changed.

    It asks for `weight` of a resource that has `limit` in all. `primitive` is what events call it. A claim
    that is `relayed` may pass between one client's tasks without the server. One that `consumes_permits` has
    no lease: once granted, its permits are taken. `label` and `max_hold` are the user's. For one that is
    `patient`, a long wait is normal and is not logged.
    """

    primitive: str
    weight: bytes
    limit: bytes
    relayed: bool = False
    consumes_permits: bool = False
    patient: bool = False
    label: str = ""
    max_hold: float = math.inf

    def with_options(self, patient: bool, label: str, max_hold: float) -> Demand:
        same = self.primitive, self.weight, self.limit, self.relayed, self.consumes_permits
        return Demand(*same, patient, label, max_hold)


class ResourceRequest:
    """A demand on one named resource."""

    __slots__ = ("bucket", "demand", "field")

    script: ClassVar[Command] = script_prefix(registry.ACQUIRE)  # that makes a claim of it
    is_foreign = False  # see `foreign.ForeignRequest`

    def __init__(self, field: bytes, demand: Demand) -> None:
        self.field, self.demand = field, demand
        self.bucket = layout.bucket_of(field)

    @property
    def name(self) -> str:
        return layout.name_of(self.field)

    @property
    def kind(self) -> bytes:
        return self.field[:1]

    @property
    def is_lock(self) -> bool:
        return self.field[:1] == layout.LOCK

    @property
    def is_shared(self) -> bool:
        """Whether it is for a read lock."""
        return self.is_lock and self.demand.weight != _ALL


@cache
def lock_demand(primitive: str, shared: bool, relayed: bool) -> Demand:
    """All of a lock's weight or, for a reader, 1 of it."""
    return Demand(primitive, b"1" if shared else _ALL, _ALL, relayed)


def lock(primitive: str, name: str, shared: bool, relayed: bool) -> ResourceRequest:
    return ResourceRequest(layout.field_of(layout.LOCK, name), lock_demand(primitive, shared, relayed))


def leased_permits(field: bytes, permits: int, limit: int) -> ResourceRequest:
    return ResourceRequest(field, Demand("semaphore", b"%d" % permits, b"%d" % limit))


def ownerless_permits(field: bytes, permits: int, seed: int | None) -> ResourceRequest:
    """`seed` becomes the count if there is none yet."""
    limit = layout.NONE if seed is None else b"%d" % seed
    return ResourceRequest(field, Demand("counting_semaphore", b"%d" % permits, limit, consumes_permits=True))


def latch_ending(field: bytes, after: int) -> ResourceRequest:
    """Granted once the latch has an ending later than `after`."""
    return ResourceRequest(field, Demand("latch", b"%d" % (after + 1), b"0"))
