"""One command on its way to a server."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from aiolocks.link.wire import Command, Wire

# How a request is treated where replicas must confirm, or a server has just started.
READ: Final = 0  # answered at once
RELEASE: Final = 1  # answered at once, and sent again until a replica has it
WRITE: Final = 2  # answered once a replica has it
GRANT: Final = 3  # like WRITE, and not sent during the restart grace

OWN: Final = -1  # the bucket of a request that belongs to one connection, and is never sent again


class Request:
    """Every request is safe to send twice. Setting `callback` to None withdraws it.

    `callback(request, reply)` is called once, with an exception for a reply if it failed.
    """

    __slots__ = (
        "asking", "born", "bucket", "callback", "command", "copies", "elsewhere", "kind", "sent_at", "wire",
    )  # fmt: skip

    born: float  # on the link's clock, which stands still while the loop does
    sent_at: float  # of the last copy
    wire: Wire  # of the last copy

    def __init__(
        self, bucket: int, command: Command, kind: int, callback: Callable[[Any, Any], None] | None
    ) -> None:
        self.bucket = bucket
        self.command = command
        self.kind = kind
        self.callback = callback
        self.copies = 0
        self.asking = False  # follows a cluster's ASK
        # What to send instead on any connection but this one, where it might overtake an earlier request.
        self.elsewhere: tuple[Wire, Command] | None = None

    def answer(self, reply: Any) -> None:
        callback, self.callback = self.callback, None
        if callback is not None:
            callback(self, reply)
