"""Running a function on one host at a time."""

import logging
from collections.abc import Awaitable, Callable

from aiolocks import clock
from aiolocks.errors import ClosedError, LockError, LockLostError, UnavailableError
from aiolocks.primitives.guard import holdable_of
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.options import Options

log = logging.getLogger("aiolocks")


CAMPAIGN_PAUSE = 0.5


def candidate(lock: Lock) -> Lock:
    """The same lock, for a caller to whom a long wait is normal."""
    lockable = holdable_of(lock)
    return Lock(lockable.with_options(lockable.options.within(Options(patient=True))))


def campaigns_again(name: str, error: LockError, still_leads: bool, finished: bool) -> bool:
    """Whether a leader that met `error` starts over. Raises the error if that is how it ends."""
    if isinstance(error, ClosedError) or still_leads:
        raise error
    if not finished:
        log.warning("Campaigning again for %r: %s", name, error)
    return not finished


async def lead[T](lock: Lock, run: Callable[[], Awaitable[T]]) -> T:
    while True:
        hold, results = None, []
        try:
            async with lock as hold:
                results.append(await run())
        except (LockLostError, UnavailableError) as error:
            if campaigns_again(lock.name, error, hold is not None and not hold.lost, bool(results)):
                await clock.sleep(CAMPAIGN_PAUSE)
                continue
        return results[0]
