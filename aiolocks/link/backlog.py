"""The requests that a link keeps back although it is connected."""

import math
from collections.abc import Callable

from aiolocks.clock import now
from aiolocks.link.request import GRANT, OWN, Request


def take_late(requests: list[Request], is_late: Callable[[Request], bool]) -> list[Request]:
    """Remove the late ones from a list and give them. Those that were withdrawn are dropped."""
    kept, late = list[Request](), list[Request]()
    for request in requests:
        if request.callback is not None:
            (late if is_late(request) else kept).append(request)
    requests[:] = kept
    return late


class Backlog:
    """Keeps grants until a grace ends, and writes until the server can take them again."""

    def __init__(self) -> None:
        self.writes: list[Request] = []  # these time out; waiting for a grace is not an outage
        self.grace_ends = 0.0  # the latest known, in any bucket
        self.blocks_grants_until = 0.0  # in every bucket; 0 once that is over
        self._grants: list[tuple[float, Request]] = []
        self._next_due = math.inf

    def note_grace(self, seconds: float, everywhere: bool) -> None:
        self.grace_ends = max(self.grace_ends, now() + seconds)
        if everywhere:
            self.blocks_grants_until = self.grace_ends
            self._next_due = min(self._next_due, self.grace_ends)

    def keep_grant(self, request: Request, until: float) -> None:
        self._grants.append((until, request))
        self._next_due = min(self._next_due, until)

    def filter(self, batch: list[Request], is_blocked: Callable[[Request], bool]) -> list[Request]:
        """Keep back what must wait, and give the rest."""
        passing = []
        for request in batch:
            if request.callback is None:
                continue
            if request.bucket != OWN and is_blocked(request):
                self.writes.append(request)
            elif request.kind == GRANT and self.blocks_grants_until:
                self.keep_grant(request, self.blocks_grants_until)
            else:
                passing.append(request)
        return passing

    def take_due(self) -> list[Request] | None:
        """Give the grants whose grace has ended, or None if none has."""
        moment = now()
        if moment < self._next_due:
            return None
        if moment >= self.blocks_grants_until:
            self.blocks_grants_until = 0.0
        due = [request for until, request in self._grants if until <= moment]
        self._grants = [(until, request) for until, request in self._grants if until > moment]
        self._next_due = min([self.blocks_grants_until or math.inf, *(until for until, _ in self._grants)])
        return due

    def take_all(self) -> list[Request]:
        requests = [*self.writes, *(request for _, request in self._grants)]
        self.writes, self._grants = [], []
        return requests
