"""All that a claim knows of the world: who sends for it, who wakes it, and who listens to it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from aiolocks.claims.leases import LeasePolicy
from aiolocks.protocol.claims import Amendment, Busy, Parent, Verdict
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import Info

# How a change to a claim went: True, False if the claim turned out to be gone, or the error.
type Outcome = asyncio.Future[Any]


class Connection(Protocol):
    """The way to the server that has a claim."""

    @property
    def connection_epoch(self) -> object | None:
        """Changes with every connection. None while a message alone is not proof of a grant."""

    @property
    def grace_left(self) -> float:
        """Seconds until anyone may be granted what the server has forgotten."""

    def drain(self) -> None:
        """Deliver the replies that have arrived, without waiting for the loop to turn."""


class Sender[ClaimT](Protocol):
    """Says a claim's steps to Redis in one stored format, and gives the answers back to the claim."""

    def connection(self, request: ResourceRequest) -> Connection: ...

    def problem(self, request: ResourceRequest) -> str | None:
        """Why the server is out of reach, if it is."""

    def acquire(
        self, claim: ClaimT, queue_ttl: LeasePolicy | None, label: bytes, parent: Parent | None
    ) -> Any:
        """Ends in `claim.answered`. Gives a handle, which `release` finds in `claim.unanswered`."""

    def refresh(self, claims: Sequence[ClaimT]) -> None:
        """For waiting claims of one bucket. Ends in `claim.refreshed` for each."""

    def renew(self, claims: Sequence[ClaimT]) -> None:
        """For held claims of one bucket, each by its `renewing` policy. Ends in `claim.renewed` for each."""

    def confirm(self, claim: ClaimT, before_entry: bool) -> None:
        """Raise a claim that was granted in its absence to its full term. Ends in `claim.renewed`.

        Unless its caller waits for that `before_entry`, the request is written before this returns.
        """

    def amend(
        self,
        claim: ClaimT,
        change: Amendment,
        on_answer: Callable[[float | Verdict | Exception, float], None],
    ) -> None: ...

    def release(self, claim: ClaimT, outcome: Outcome | None, at_least: float) -> None:
        """End it on the server, whatever its state there, but not before `at_least` after its grant."""

    def tidy(self, claim: ClaimT) -> None:
        """Have the server drop a claim that has lapsed, and grant to whoever is next."""

    def inspect(self, request: ResourceRequest, on_answer: Callable[[Info | Exception, float], None]) -> None:
        """Read who holds a resource and who waits for it."""


class Scheduler[ClaimT](Protocol):
    """Knows every live claim, and calls `claim.examine` when one asks for it."""

    renewed: LeasePolicy  # of a hold that lasts until it is released
    waiting: LeasePolicy  # of a claim in a queue

    def add(self, claim: ClaimT) -> None: ...

    def remove(self, claim: ClaimT) -> None: ...

    def watch(self, claim: ClaimT, at: float, slack: float) -> None:
        """Examine it at `at`, or up to `slack` before, in place of any earlier appointment."""


class Listener:
    """Hears how a claim fares: first the attempt that made it, and then the hold that stands on it."""

    __slots__ = ()

    def on_queued(self) -> None:
        pass

    def on_granted(self) -> None:
        pass

    def on_busy(self, busy: Busy) -> None:
        pass

    def on_lapsed(self, late: bool) -> None:
        """It ended before it could be entered. `late` means that its grant took a whole lease to arrive."""

    def on_failed(self, error: Exception) -> None:
        pass

    def on_lost(self, reason: str, deadline: float, evicted: bool) -> None:
        """It is no longer to be counted on. From `deadline`, somebody else may be granted it."""

    def wants_holders(self) -> bool:
        """Whether a refusal must say who has it."""
        return True

    def can_be_stopped(self) -> bool:
        """Whether its caller will be in a block that a loss can cancel, and so may enter on a message."""
        return False

    def is_wanted(self) -> bool:
        """Whether anybody could still release it."""
        return True

    def label(self) -> bytes:
        """Who has it, as `info` will show."""
        return b""
