"""What most holds never have. Those share one empty record, since a client may have a million of them."""

import asyncio
from typing import Any, Final

from aiolocks.events import Reporter
from aiolocks.holds.threads import Job


class Extras[H]:
    __slots__ = ("deadline", "groups", "jobs", "renewed_at", "renewers", "reporter", "stoppable", "watchers")

    deadline: float  # once it is lost: from when somebody else may be in

    def __init__(self) -> None:
        self.groups: tuple[H, ...] = ()  # that it is a part of
        self.jobs: tuple[Job, ...] = ()  # in threads, which its blocks left running
        self.renewed_at = 0  # the depth of a re-entry that made a fixed lease a renewed one
        self.renewers: int | None = None  # how many reasons there are to renew it, once that has changed
        self.reporter: Reporter | None = None
        self.stoppable = True  # a loss cancels a block on its handle
        self.watchers: tuple[asyncio.Event, ...] = ()


NO_EXTRAS: Final = Extras[Any]()
