"""Asking for an item of a pool.

Redis knows an item only by a short digest, so an item may be any text. Two items with one digest would merely
exclude each other.
"""

import base64
import hashlib
from functools import lru_cache, partial
from typing import Any, Final

from aiolocks import arguments
from aiolocks.protocol import registry
from aiolocks.protocol.call import UNFINISHED, Call, Effect, Unfinished, script_prefix
from aiolocks.protocol.resources import Demand, ResourceRequest

MOST_ITEMS: Final = 2048  # a script may compare two lists of this many


class ItemRequest(ResourceRequest):
    """Granted with the index of the first of its items that nobody has."""

    __slots__ = ("items",)

    items: tuple[str, ...]

    script = script_prefix(registry.POOL_ACQUIRE)


@lru_cache(maxsize=64)
def _digests(items: tuple[str, ...]) -> bytes:
    digests = (hashlib.sha256(arguments.text(item, "an item")).digest() for item in items)
    return b"".join(base64.b64encode(digest[:6]) + b"," for digest in digests)


def any_of(field: bytes, items: tuple[str, ...]) -> ItemRequest:
    request = ItemRequest(field, Demand("pool", b"1", _digests(items)))
    request.items = items
    return request


def available(request: ResourceRequest) -> Call[int]:
    """The answer is how many of the request's items nobody has."""
    return Call(
        registry.INSPECT, request.field, Effect.READS, partial(_read_free, request.demand.limit), (0,)
    )


def _read_free(wanted: bytes, reply: Any) -> int | Unfinished:
    return UNFINISHED if reply == 0 else len(set(wanted.split(b",")) - set(reply[-1].split(b",")))
