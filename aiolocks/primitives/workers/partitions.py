"""Numbered partitions, shared evenly among whichever workers are alive.

A worker is a member of the group for as long as it holds a claim on it. Once a second it asks Redis for its
share, which is dealt anew when members have come or gone. It then leads each partition in its share under
that partition's own lock. Only the locks keep workers apart, so a share that is out of date does no harm.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, NoReturn

from aiolocks import arguments, clock
from aiolocks.errors import ClosedError, LockError, LockLostError, UnavailableError
from aiolocks.lifecycle import OPEN
from aiolocks.primitives.guard import Guard
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.options import DEFAULTS, Options
from aiolocks.primitives.recipes.lead import CAMPAIGN_PAUSE, campaigns_again, lead
from aiolocks.primitives.workers.single_claim import SingleClaim
from aiolocks.protocol import layout, shares
from aiolocks.sessions import Sessions

CHECK_EVERY: Final = 1.0  # seconds between a worker's looks at its share
CALL_EVERY: Final = 0.1  # a function that returns is called again, but no more often than this


class Membership(SingleClaim):
    """One worker's place in the group."""

    __slots__ = ("_count",)

    def __init__(self, sessions: Sessions, name: str, count: int) -> None:
        super().__init__(sessions, shares.membership(layout.field_of(layout.PARTITIONS, name)), DEFAULTS)
        self._count = arguments.integer(count, "count", 1, shares.MOST_PARTITIONS)
        self.lock(count - 1)  # the longest name must be allowed

    def lock(self, partition: int, wait: float | None = None) -> Lock:
        options = Options(wait=wait, patient=True)
        return Lock(NamedLock(self.sessions, "fair_lock", f"{self.name}/{partition}", options))

    async def share(self, hold_id: str, present: frozenset[int]) -> frozenset[int]:
        """The partitions that this worker should run. While Redis is away, it keeps its `present` ones."""
        calls = self.sessions.current(self.name).calls
        try:
            return await calls.run(shares.share(self.request.field, hold_id.encode(), self._count))
        except ClosedError:
            raise
        except UnavailableError:
            return present

    def joins_again(self, error: LockError) -> None:
        """Log that the worker starts over after `error`, or raise ClosedError if its client is closed."""
        self.sessions.current(self.name)
        campaigns_again(self.name, error, still_leads=False, finished=False)


async def work(membership: Membership, consume: Callable[[int], Awaitable[object]]) -> NoReturn:
    """Be one of the workers. After a loss or an outage, join again."""
    if not callable(consume):
        raise TypeError("partitions needs a function that it can call with each partition's number")
    while True:
        try:
            async with Guard(membership) as hold:
                await _Worker(membership, hold.id, consume).run()
        except (LockLostError, UnavailableError) as error:
            membership.joins_again(error)
            await clock.sleep(CAMPAIGN_PAUSE)


class _Worker:
    """Keeps a task for each partition in its share, during one membership."""

    def __init__(
        self, membership: Membership, hold_id: str, consume: Callable[[int], Awaitable[object]]
    ) -> None:
        self._membership, self._hold_id, self._consume = membership, hold_id, consume
        self._session = membership.sessions.current(membership.name)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._cancelled_at: dict[int, float] = {}

    async def run(self) -> None:
        share = await self._membership.share(self._hold_id, frozenset())  # its error is not put in a group
        async with asyncio.TaskGroup() as group:
            while self._session.lifecycle.phase is OPEN:
                for partition in self._tasks.keys() - share:
                    self._stop(partition)
                for partition in sorted(share - self._tasks.keys()):
                    name = f"{self._membership.name}/{partition}"
                    task = self._tasks[partition] = group.create_task(self._lead(partition), name=name)
                    task.add_done_callback(partial(self._ended, partition))
                await clock.sleep(CHECK_EVERY)
                share = await self._membership.share(self._hold_id, share)

    def _stop(self, partition: int) -> None:
        """Cancel its task, and again after each lease in case that was swallowed."""
        since = self._cancelled_at.get(partition)
        if since is None or clock.now() - since > self._session.renewed.lease:
            self._cancelled_at[partition] = clock.now()
            self._tasks[partition].cancel(f"partition {partition} has moved to another worker")

    def _ended(self, partition: int, _: object) -> None:
        del self._tasks[partition]
        self._cancelled_at.pop(partition, None)

    async def _lead(self, partition: int) -> None:
        try:
            await lead(self._membership.lock(partition), partial(self._keep_consuming, partition))
        except ClosedError:
            if self._session.lifecycle.phase is OPEN:  # otherwise the worker itself will raise it
                raise

    async def _keep_consuming(self, partition: int) -> None:
        task = asyncio.current_task()
        while task is not None and not task.cancelling():  # the function may catch a cancellation, and return
            began = clock.now()
            if not inspect.isawaitable(running := self._consume(partition)):
                raise TypeError("partitions needs an `async def`. For a plain `def`, use aiolocks.sync")
            await running
            if not task.cancelling():
                await clock.sleep(max(began + CALL_EVERY - clock.now(), 0))
