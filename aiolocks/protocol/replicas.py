"""What clients store about a primary's replicas."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from aiolocks.protocol import layout, registry
from aiolocks.protocol.layout import Command

type Address = tuple[str, int]


def _packed(address: Address) -> str:
    return f"{quote(address[0])}:{address[1]}"


def record(
    key: bytes,
    server: bytes,
    in_step: Iterable[Address],
    doubtful: Iterable[Address],
    silent: Mapping[Address, float],
    pause: float,
    keep: float,
) -> Command:
    """Record which replicas confirm writes, and for how many seconds others have been silent.

    What is recorded of a `doubtful` one stands.
    """
    command: list[bytes | str | int] = [
        b"EVALSHA",
        registry.REPLICAS,
        1,
        key,
        b"#replicas",
        layout.NONE,
        server,
    ]
    command += layout.micros(pause), layout.micros(keep)
    for address in in_step:
        command += _packed(address), -1
    for address in doubtful:
        command += _packed(address), -2
    for address, seconds in silent.items():
        command += _packed(address), layout.micros(seconds)
    return tuple(command)


def read_silences(reply: list[Any]) -> dict[Address, float]:
    """For how many seconds each replica has been silent, by any client's account."""
    places = (text.decode().rpartition(":") for text in reply[::2])
    return {
        (unquote(host), int(port)): age / 1e6
        for (host, _, port), age in zip(places, reply[1::2], strict=True)
    }


def trial_write(key: bytes) -> Command:
    """A write that changes nothing of use, to learn whether the primary takes it and replicas confirm it."""
    return b"HSET", key, b"#trial", b""
