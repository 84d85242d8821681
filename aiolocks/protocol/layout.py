"""Where things are in Redis. Everything here is part of the stored format, version 1."""

import os
import socket
import zlib
from functools import cache
from typing import Any, Final

from aiolocks import arguments
from aiolocks.records import Holder, Kind

type Command = tuple[bytes | str | int, ...]

BUCKETS: Final = 256
ALL: Final = 10**9  # a lock's limit, and the weight of an exclusive claim on it
RELAY_CAP: Final = 4096  # tokens that a client may hand out above the one it was granted
RESEND_LIMIT: Final = 300.0  # seconds; receipts last twice as long

LOCK: Final = b"L"
SEMAPHORE: Final = b"S"
COUNTING: Final = b"C"
LATCH: Final = b"T"
COUNTER: Final = b"N"
POOL: Final = b"P"
LIMITER: Final = b"R"
ONCE: Final = b"O"
BARRIER: Final = b"B"
PARTITIONS: Final = b"G"
RECEIPT: Final = b"r"
NONE: Final = b"-"

KINDS: Final[dict[bytes, Kind]] = {
    LOCK: "lock",
    SEMAPHORE: "semaphore",
    COUNTING: "counting_semaphore",
    LATCH: "latch",
    COUNTER: "atomic_long",
    POOL: "pool",
    LIMITER: "rate_limiter",
    ONCE: "once",
    BARRIER: "barrier",
    PARTITIONS: "partitions",
}


def field_of(kind: bytes, name: str) -> bytes:
    return kind + arguments.text(name)


def name_of(field: bytes) -> str:
    return field[1:].decode("utf-8", "surrogatepass")


def bucket_of(field: bytes) -> int:
    return zlib.crc32(field) % BUCKETS


def bucket_keys(namespace: str) -> list[bytes]:
    return [f"{namespace}:{{{bucket}}}".encode() for bucket in range(BUCKETS)]


def channel(namespace: str, client: bytes) -> bytes:
    return f"{namespace}:".encode() + client


def shard_channel(key: bytes, client: bytes) -> bytes:
    return key + b":" + client


def micros(seconds: float) -> bytes:
    return b"%d" % (seconds * 1e6)


@cache
def _host() -> str:
    return "_".join(socket.gethostname().split()) or "?"


def origin() -> str:
    """The start of the label on each claim that this process makes."""
    return f"{_host()} {os.getpid()} "


def label(origin: str, task: str, given: str = "") -> bytes:
    """Who makes a claim: "host pid task", and then a NUL and the user's own label, if one is `given`."""
    who = (origin + task[:64].replace("\0", "?")).encode("utf-8", "replace")
    return who + b"\0" + given.encode("utf-8", "surrogatepass") if given else who


def read_holder(field: bytes, row: list[Any]) -> Holder:
    """Read one claim as the scripts describe it."""
    claim_id, token, weight, age, left, text = row
    who, _, given = text.partition(b"\0")
    host, pid, task = who.decode("utf-8", "replace").split(" ", 2)
    weighted = field[:1] in (SEMAPHORE, COUNTING, LIMITER)
    return Holder(
        id=claim_id.decode(),
        host=host,
        pid=int(pid),
        task=task,
        age=max(age, 0) / 1e6,
        remaining=max(left, 0) / 1e6,
        token=int(token) or None,
        permits=int(weight) if weighted else 1,
        shared=field[:1] == LOCK and int(weight) != ALL,
        label=given.decode("utf-8", "surrogatepass"),
    )
