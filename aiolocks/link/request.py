"""One command on its way to a server."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Final

from aiolocks.link.wire import Command, Wire


class Kind(IntEnum):
    """How a request is treated where replicas must confirm, during a grace, and in a long outage."""

    READ = 0  # answered at once
    RELEASE = 1  # answered at once, and sent again until the replicas have it
    WRITE = 2  # answered once the replicas have it
    GRANT = 3  # like WRITE, and kept back during a grace
    RENEWAL = 4  # like WRITE, but like RELEASE it waits out `outage_timeout` however long Redis has been away


READ: Final = Kind.READ
RELEASE: Final = Kind.RELEASE
WRITE: Final = Kind.WRITE
GRANT: Final = Kind.GRANT
RENEWAL: Final = Kind.RENEWAL

OWN: Final = -1  # the bucket of a request that belongs to one connection, and is never sent again


class Request:
    """Every request is safe to send twice. Setting `callback` to None withdraws it.

    `callback(request, reply)` is called once, with an exception for a reply if it failed. That of a
    RELEASE is called again, with the exception, if the replicas never confirm it.
    """

    __slots__ = (
        "asking", "born", "bucket", "callback", "command", "copies", "elsewhere", "kind", "sent_at", "wire",
    )  # fmt: skip

    born: float  # on the link's clock, which stands still while the loop does
    sent_at: float  # of the last copy
    wire: Wire  # of the last copy

    def __init__(
        self, bucket: int, command: Command | bytes, kind: int, callback: Callable[[Any, Any], None] | None
    ) -> None:
        self.bucket = bucket
        self.command = command  # its words, or its bytes if it is already packed
        self.kind = kind
        self.callback = callback
        self.copies = 0
        self.asking = False  # follows a cluster's ASK
        # What to send instead on any connection but this one, where it might overtake an earlier request.
        self.elsewhere: tuple[Wire, Command | bytes] | None = None

    def preview(self, reply: Any) -> None:
        """See a reply that the replicas have yet to confirm, for what is safe to act on regardless."""

    def answer(self, reply: Any) -> None:
        callback, self.callback = self.callback, None
        if callback is not None:
            callback(self, reply)
