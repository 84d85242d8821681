"""A semaphore whose permits have no owner."""

from aiolocks import arguments
from aiolocks.arguments import MAX_COUNT, Duration
from aiolocks.awaitables import answer
from aiolocks.claims.attempt import Attempt
from aiolocks.claims.claim import Claim
from aiolocks.errors import LockLostError
from aiolocks.primitives.options import read_wait
from aiolocks.primitives.stored import Stored, keep_taken
from aiolocks.primitives.waits import observed, unless_busy
from aiolocks.protocol import inspection, layout, resources
from aiolocks.protocol import permits as protocol
from aiolocks.records import Info
from aiolocks.sessions import Sessions
from aiolocks.tasks import running_task


class CountingSemaphore(Stored):
    """A count that anyone may take from and add to, served in order of arrival.

    Make one with `client.counting_semaphore`. Nothing is leased, so what a crashed process had taken stays
    taken. After an UnavailableError, a change may or may not have been made.

    >>> jobs = client.counting_semaphore("jobs", permits=0)
    >>> await jobs.release(2)  # a producer
    >>> await jobs.acquire()  # a consumer
    >>> await jobs.available()
    1
    """

    _kind = layout.COUNTING

    def __init__(self, sessions: Sessions, name: str, permits: int | None) -> None:
        super().__init__(sessions, name)
        self._seed = None if permits is None else arguments.integer(permits, "permits", 0)

    async def acquire(self, permits: int = 1, *, wait: Duration | None = None) -> None:
        """Take `permits`, all at once, waiting up to `wait` seconds for them. None is for ever.

        Raises LockTimeoutError if they do not come, and LockLostError if Redis loses the count meanwhile.
        If it is cancelled, none stay taken.

        >>> await client.counting_semaphore("seats", permits=100).acquire(3, wait=10)
        """
        request = resources.ownerless_permits(
            self._field, arguments.integer(permits, "permits", 1), self._seed
        )
        seconds, session = read_wait(wait), self._sessions.current(self.name)
        losses = session.data_losses

        async def check_not_lost() -> None:
            if (
                session.data_losses != losses
                and (await self._run(inspection.usage(self._field))).limit is None
            ):
                reason = "Redis has lost its data"
                raise LockLostError(f"The count of {self.name!r} is gone: {reason}", self.name, reason)

        async def take() -> Claim:
            return await Attempt(
                session.claimant, request, session.renewed, seconds, running_task(), check=check_not_lost
            ).claimed()

        claim = await observed(self._sessions.on_event, self.name, request.demand.primitive, take())
        keep_taken(session, claim)

    @answer
    async def try_acquire(self, permits: int = 1, *, wait: Duration | None = 0) -> bool:
        """Take `permits` if they come free within `wait` seconds, and say whether they did.

        >>> seats = client.counting_semaphore("seats", permits=3)
        >>> await seats.try_acquire(2), await seats.try_acquire(2)
        (True, False)
        """
        return await unless_busy(self.acquire(permits, wait=wait)) is None

    async def release(self, permits: int = 1) -> None:
        """Add `permits`, 1 or more, whoever took them. The count may rise above where it began.

        >>> seats = client.counting_semaphore("seats", permits=3)
        >>> await seats.release(2)
        >>> await seats.available()
        5
        """
        await self._run(protocol.add(self._field, arguments.integer(permits, "permits", 1), self._seed))

    async def available(self) -> int:
        """How many permits are free. Below 0 if `add_permits` took more than there were.

        >>> await client.counting_semaphore("seats", permits=100).available()
        100
        """
        used, limit = await self._run(inspection.usage(self._field))
        return self._seed or 0 if limit is None else limit - used

    @answer
    async def try_set_permits(self, permits: int) -> bool:
        """Set the count to `permits` if it has none, and say whether it did.

        >>> seats = client.counting_semaphore("seats")
        >>> await seats.try_set_permits(100), await seats.try_set_permits(50)
        (True, False)
        """
        return await self._run(protocol.set_if_unset(self._field, arguments.integer(permits, "permits", 0)))

    async def add_permits(self, permits: int) -> None:
        """Raise the count by `permits`, or with a negative number lower it, even below 0. It never waits.

        >>> seats = client.counting_semaphore("seats", permits=3)
        >>> await seats.add_permits(-5)
        >>> await seats.available()
        -2
        """
        await self._run(
            protocol.add(self._field, arguments.integer(permits, "permits", -MAX_COUNT), self._seed)
        )

    async def drain(self) -> int:
        """Take every free permit, without waiting, and say how many that was.

        >>> seats = client.counting_semaphore("seats", permits=3)
        >>> await seats.drain(), await seats.available()
        (3, 0)
        """
        return await self._run(protocol.drain(self._field, self._seed))

    @answer
    async def delete(self) -> bool:
        """Forget the count, and say whether there was one. Waiters go on waiting.

        >>> seats = client.counting_semaphore("seats")
        >>> await seats.release(3)
        >>> await seats.delete(), await seats.available()
        (True, 0)
        """
        return await self._run(protocol.unset(self._field))

    async def info(self) -> Info:
        """Ask Redis who waits, and give an `Info`. Its `value` is the free permits.

        >>> seats = client.counting_semaphore("seats", permits=100)
        >>> await seats.acquire(3)
        >>> (await seats.info()).value
        97
        """
        return await self._run(inspection.info(self._field))
