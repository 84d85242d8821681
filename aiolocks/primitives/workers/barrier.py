"""A meeting point for a fixed number of parties."""

import dataclasses
from functools import partial

from aiolocks import arguments
from aiolocks.arguments import Duration
from aiolocks.awaitables import answer
from aiolocks.calls import Calls
from aiolocks.claims.attempt import Attempt
from aiolocks.claims.claim import WAITING, Claim
from aiolocks.claims.local_queue import LocalQueue
from aiolocks.errors import LatchAbortedError, LockTimeoutError
from aiolocks.primitives.options import read_wait
from aiolocks.primitives.stored import Stored, keep_taken, read_reason
from aiolocks.primitives.waits import observed
from aiolocks.protocol import barriers, inspection, layout
from aiolocks.protocol.claims import Busy, Queued
from aiolocks.records import Info
from aiolocks.sessions import Sessions
from aiolocks.tasks import running_task


class _Arrival(Attempt):
    """One party's wait. When its time is up it leaves only if it has not been counted."""

    __slots__ = ("calls",)

    calls: Calls

    def _expire(self) -> None:
        self.waits = False
        if (claim := self._claim) is not None and claim.state is WAITING:
            self.calls.send(
                barriers.leave(self.request.field, claim.id), partial(self._asked_to_leave, claim)
            )

    def _asked_to_leave(self, claim: Claim, answer: bool | Exception, _: float) -> None:
        if not isinstance(answer, Exception):
            claim.hear(Queued(0))  # its refresh will find either its index, or that it has gone
        elif claim.state is WAITING:
            self.on_failed(answer)

    def on_busy(self, busy: Busy) -> None:
        message = f"The barrier {self.request.name!r} was still closed after {self._wait or 0:g} s"
        self.on_failed(LockTimeoutError(f"{message}, with {busy.waiter_count} other(s) waiting"))


class Barrier(Stored):
    """Lets its waiters go once there are `parties` of them, and can be used again at once.

    Make one with `client.barrier`. A party that times out, is cancelled or dies first is not counted.

    >>> barrier = client.barrier("phase", 2)
    >>> sorted(await asyncio.gather(barrier.wait(), barrier.wait()))
    [0, 1]
    """

    _kind = layout.BARRIER

    def __init__(self, sessions: Sessions, name: str, parties: int) -> None:
        super().__init__(sessions, name)
        self.parties = arguments.integer(parties, "parties", 1, barriers.MOST_PARTIES)

    async def wait(self, wait: Duration | None = None) -> int:
        """Wait for the other parties, and give this one's place among them, from 0, in order of arrival.

        Raises LockTimeoutError after `wait`, LatchAbortedError after an `abort`, and ValueError if those who
        wait expect another number of parties.

        >>> await client.barrier("alone", 1).wait(60)
        0
        """
        return await observed(self._sessions.on_event, self.name, "barrier", self._wait(read_wait(wait)))

    @answer
    async def abort(self, reason: str = "no reason was given") -> bool:
        """Make those who wait now raise LatchAbortedError, and say whether there were any.

        Later parties begin a new round.

        >>> await client.barrier("phase", 2).abort("the input is bad")
        False
        """
        return await self._run(barriers.abort(self._field, read_reason(reason)))

    async def info(self) -> Info:
        """Who waits.

        >>> (await client.barrier("phase", 2).info()).waiter_count
        0
        """
        return await self._run(inspection.info(self._field))

    async def _wait(self, wait: float | None) -> int:
        session, request = self._sessions.current(self.name), barriers.arrival(self._field, self.parties)
        # Redis could not count a party that stood in its client's own line, so each has a queue to itself.
        claimant = dataclasses.replace(session.claimant, queue=LocalQueue(1))
        arrival = _Arrival(claimant, request, session.renewed, wait, running_task())
        arrival.calls = session.calls
        claim = await arrival.claimed()
        if (index := barriers.index_of(claim.token)) is not None:
            keep_taken(session, claim)
            return index
        try:
            ask = partial(barriers.reason, claim_id=claim.id)
            reason = barriers.read_reason(await session.calls.run_on_bucket(request.bucket, ask))
        finally:
            keep_taken(session, claim)
        raise LatchAbortedError(f"The barrier {self.name!r} was aborted: {reason!r}", self.name, reason)
