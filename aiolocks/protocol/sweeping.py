"""Deleting what nobody else will."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import script_prefix
from aiolocks.protocol.layout import Command


class Swept(NamedTuple):
    cursor: bytes | None  # where to go on from, if more of the bucket remains
    read: int
    deleted: int


def sweep(key: bytes, cursor: bytes | None) -> Command:
    return *script_prefix(registry.SWEEP), key, layout.NONE, layout.NONE, cursor or b"0"


def read_sweep(reply: Any) -> Swept:
    cursor, read, deleted = reply
    return Swept(None if cursor == b"0" else cursor, read, deleted)


def delete_receipts(key: bytes, request_ids: Iterable[bytes]) -> Command:
    return b"HDEL", key, *(layout.RECEIPT + request_id for request_id in request_ids)


def delete_bucket(key: bytes) -> Command:
    return b"DEL", key
