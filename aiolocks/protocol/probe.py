"""Calls that change nothing, and find out whether a server can serve a namespace."""

from typing import Final

from aiolocks.protocol import registry
from aiolocks.protocol.layout import Command

OPTIONAL: Final = frozenset({"pubsub"})  # the scripts have another way where a server lacks these


def command(key: bytes, channel: bytes, sharded: bool) -> Command:
    """Try each command that scripts need."""
    return "EVALSHA", registry.PROBE, 1, key, channel, int(sharded)


def read_failures(reply: list[list[bytes]]) -> list[tuple[str, str]]:
    """Give each command that failed, with the server's error. Some are meant to fail, as malformed."""
    return [(name.decode(), error.decode("utf-8", "replace")) for name, error in reply]


def script_commands(key: bytes) -> dict[str, Command]:
    """A harmless use of each command that loads or runs a script, by its name in an ACL."""
    return {
        "script|exists": ("SCRIPT", "EXISTS", registry.PROBE),
        "script|load": ("SCRIPT", "LOAD", registry.SOURCES[registry.PROBE]),
        "evalsha": ("EVALSHA", "0" * 40, 1, key),
    }


def header_command(key: bytes) -> Command:
    """Read a bucket's header without a script. It fails if the key holds someone else's data."""
    return "HGET", key, "#"


def read_unknown_layout(header: bytes | None) -> str | None:
    """The bucket's layout version, if it is one that prelude.lua would refuse."""
    if header is None or header.startswith(b"1 "):
        return None
    return header.partition(b" ")[0][:20].decode("ascii", "replace")
