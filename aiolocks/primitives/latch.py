"""A count-down latch."""

from aiolocks import arguments
from aiolocks.arguments import Duration
from aiolocks.awaitables import answer
from aiolocks.claims.attempt import Attempt
from aiolocks.errors import LatchAbortedError, LockError, LockTimeoutError
from aiolocks.primitives.options import read_wait
from aiolocks.primitives.stored import Stored, read_reason
from aiolocks.primitives.waits import observed, unless_busy
from aiolocks.protocol import inspection, latches, layout, resources
from aiolocks.protocol.latches import Reading, State
from aiolocks.records import Info
from aiolocks.sessions import Sessions
from aiolocks.tasks import running_task


class Latch(Stored):
    """Opens for every waiter when its count reaches 0. Make one with `client.latch`.

    One process sets the count, each job counts down, and any process may wait. It is forgotten after `keep`
    without use.

    >>> latch = client.latch("import-17")
    >>> await latch.try_set_count(1)
    True
    >>> await latch.count_down()
    0
    >>> await latch.wait(60)
    """

    _kind = layout.LATCH

    def __init__(self, sessions: Sessions, name: str, keep: Duration) -> None:
        super().__init__(sessions, name)
        self._keep = arguments.term(keep, "keep")

    @answer
    async def try_set_count(self, count: int) -> bool:
        """Set the `count` of a new, finished or aborted latch, and say whether it was one. 0 is open.

        >>> latch = client.latch("import-17")
        >>> await latch.try_set_count(2), await latch.try_set_count(5)
        (True, False)
        """
        return await self._run(latches.arm(self._field, self._keep, arguments.integer(count, "count", 0)))

    async def count_down(self, key: str | None = None) -> int:
        """Lower the count by 1, and give what is left. A finished latch stays as it is.

        Each `key` counts only once, so a job that may be retried should give its own name. Raises LockError
        if nobody has set the count.

        >>> latch = client.latch("import-17")
        >>> _ = await latch.try_set_count(2)
        >>> await latch.count_down(key="shard-1"), await latch.count_down(key="shard-1")
        (1, 1)
        """
        encoded = None if key is None else arguments.text(key, "key")
        if (left := await self._run(latches.count_down(self._field, self._keep, encoded))) is None:
            raise LockError(
                f"The latch {self.name!r} has no count to lower: call try_set_count first", self.name
            )
        return left

    async def wait(self, wait: Duration | None = None) -> None:
        """Return once it is open, waiting up to `wait` seconds. None is for ever. An unset latch is closed.

        Raises LockTimeoutError if it stays closed, and LatchAbortedError if it is aborted, deleted or lost.

        >>> latch = client.latch("import-17")
        >>> _ = await latch.try_set_count(1)
        >>> await latch.count_down()
        0
        >>> await latch.wait(60)
        """
        await observed(self._sessions.on_event, self.name, "latch", self._wait(read_wait(wait)))

    @answer
    async def try_wait(self, wait: Duration | None = 0) -> bool:
        """Say whether it opens within `wait` seconds. An aborted latch raises LatchAbortedError.

        >>> await client.latch("import-17").try_wait()
        False
        """
        return await unless_busy(self.wait(wait)) is None

    @answer
    async def abort(self, reason: str = "no reason was given") -> bool:
        """Make present and late waiters raise LatchAbortedError. Gives False if it had finished already.

        Call it when a job has failed for good. Waiters get the first 1,000 characters of `reason`.

        >>> latch = client.latch("import-17")
        >>> await latch.abort("shard 2 is corrupt")
        True
        >>> await latch.wait()
        Traceback (most recent call last):
        aiolocks.errors.LatchAbortedError: The latch 'import-17' will not open: 'shard 2 is corrupt'
        """
        return await self._run(latches.abort(self._field, self._keep, read_reason(reason)))

    async def count(self) -> int:
        """What is left to count down; 0 for a latch that nobody has set.

        >>> latch = client.latch("import-17")
        >>> await latch.try_set_count(2), await latch.count()
        (True, 2)
        """
        return (await self._read()).remaining

    @answer
    async def exists(self) -> bool:
        """Whether it has been set or aborted, and not deleted or forgotten since.

        >>> await client.latch("import-17").exists()
        False
        """
        return (await self._read()).state is not State.UNSET

    @answer
    async def delete(self) -> bool:
        """Forget it, and say whether it existed. Its waiters get LatchAbortedError.

        >>> latch = client.latch("import-17")
        >>> _ = await latch.try_set_count(2)
        >>> await latch.delete(), await latch.exists()
        (True, False)
        """
        return await self._run(latches.delete(self._field, self._keep))

    async def info(self) -> Info:
        """Ask Redis who waits, and give an `Info`. Its `value` is the count.

        >>> latch = client.latch("import-17")
        >>> _ = await latch.try_set_count(2)
        >>> (await latch.info()).value
        2
        """
        return await self._run(inspection.info(self._field))

    async def _read(self, after: int | None = None) -> Reading:
        return await self._run(latches.read(self._field, self._keep, after))

    async def _wait(self, wait: float | None) -> None:
        reading = await self._read()
        if reading.state in (State.ARMED, State.UNSET):
            await self._await_ending(reading, wait)
            reading = await self._read(after=reading.latest)
        if (failure := latches.FORGOTTEN if reading.ending is None else reading.ending.failure) is not None:
            raise self._will_not_open(failure)

    async def _await_ending(self, first: Reading, wait: float | None) -> None:
        session = self._sessions.current(self.name)
        losses = session.data_losses

        async def check_not_lost() -> None:
            reading = await self._read(after=first.latest)
            may_have_been_set = first.state is State.ARMED or session.data_losses != losses
            if may_have_been_set and reading.state is State.UNSET and reading.ending is None:
                raise self._will_not_open("Redis no longer has it")

        request, policy = (
            resources.latch_ending(self._field, first.latest),
            session.claimant.scheduler.waiting,
        )
        # It takes nothing, so a message is proof enough.
        attempt = Attempt(session.claimant, request, policy, wait, running_task(), True, check=check_not_lost)
        try:
            (await attempt.claimed()).end()
        except LockTimeoutError:
            problem = "nobody had set it" if first.state is State.UNSET else f"it began at {first.remaining}"
            message = f"The latch {self.name!r} was still closed after {wait:g} s; {problem}"
            raise LockTimeoutError(message, self.name) from None

    def _will_not_open(self, reason: str) -> LatchAbortedError:
        return LatchAbortedError(f"The latch {self.name!r} will not open: {reason!r}", self.name, reason)
