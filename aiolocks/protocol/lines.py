"""Telling Redis how many callers stand in a client's own lines, so that `info` can count them."""

from collections.abc import Iterable
from typing import NamedTuple

from aiolocks.protocol import registry
from aiolocks.protocol.call import script_prefix
from aiolocks.protocol.layout import Command


class Share(NamedTuple):
    """What a client has added to a resource's count. It lapses 2 to 3 s after it was added."""

    callers: int = 0
    lapses: int = 0  # the reply to the `recount` that added it


def recount(key: bytes, changes: Iterable[tuple[bytes, Share, int]]) -> Command:
    """For each field of one bucket, take the client's earlier share away and add its present count."""
    words = [word for field, old, count in changes for word in (field, old.lapses, old.callers, count)]
    return *script_prefix(registry.COUNT_LINES), key, *words
