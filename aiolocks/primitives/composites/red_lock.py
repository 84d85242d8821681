"""A majority of several locks, each on a server of its own.

It asks all its members at once. If a majority cannot be had, it gives back what it got and queues for one
member, the lead, which is the same for every contender. Whoever gets the lead waits a little for the others.
"""

import asyncio
import contextlib
import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Self, Unpack, cast

from aiolocks import clock
from aiolocks.claims.attempt import Owner
from aiolocks.clock import now
from aiolocks.errors import ConfigError, LockTimeoutError, UnavailableError
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import HoldState
from aiolocks.link.link import Link
from aiolocks.primitives.composites.composite import Backoff, Composite, read_members
from aiolocks.primitives.composites.quorum_hold import QuorumHold
from aiolocks.primitives.composites.votes import QuorumVotes
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.options import LockOptions, Options, Term, read_options
from aiolocks.records import Info
from aiolocks.tasks import resolve, spawn

_LOOK_AGAIN = 0.1  # at whether a member that has not answered is still worth waiting for
_STRAGGLERS_GET = 0.002  # after a majority has granted: a few more answers can save a round trip
_TRY_AGAIN = 0.5  # the other members, while waiting for one


def _link(member: NamedLock) -> Link | None:
    session = member.sessions.existing()
    return None if session is None else session.router.link_to(member.request.bucket)


def _reachable(member: NamedLock) -> bool:
    link = _link(member)
    return link is None or not link.failing


async def _next_change(votes: QuorumVotes, timeout: float) -> None:
    loop = asyncio.get_running_loop()
    changed = loop.create_future()

    def wake(_: object = None) -> None:
        resolve(changed, None)

    votes.on_change, timer = wake, clock.call_later(loop, timeout, wake)
    try:
        await changed
    finally:
        timer.cancel()


class RedLock(Lock):
    """Holds a majority of these locks, so it outlives the loss of a minority of their servers.

    Each is a plain, fair, read or write lock on an independent server: two on one server raise ValueError.
    The keywords and other errors are those of `Client.lock`.

    >>> servers = [aiolocks.Client("memory://") for _ in range(3)]
    >>> async with aiolocks.RedLock(*(server.lock("ledger") for server in servers), wait=5) as hold:
    ...     hold.token > 0
    True
    >>> for server in servers:
    ...     await server.aclose()
    """

    __slots__ = ()

    def __init__(self, *locks: Lock, **options: Unpack[LockOptions]) -> None:
        super().__init__(MajorityOf(read_members(locks, NamedLock, "RedLock"), read_options(options)))


class MajorityOf(Composite[NamedLock]):
    """The working side of a RedLock."""

    __slots__ = ("_quorum",)

    def __init__(self, locks: Sequence[NamedLock], options: Options) -> None:
        for (address, _), count in Counter(
            server for lock in locks for server in lock.sessions.servers
        ).items():
            if count > 1:
                raise ValueError(
                    f"RedLock needs a server for each member, but {count} are on {address[0]}:{address[1]}"
                )
        super().__init__("red_lock", sorted(locks, key=lambda lock: lock.place()), options)
        self._quorum = hashlib.blake2s(ascii(self.place()).encode(), digest_size=8).hexdigest()

    def with_options(self, options: Options) -> Self:
        return type(self)(self.members, options)

    async def info(self) -> Info:
        """The holders on the member with the middle token, and the waiters on every member."""
        infos = await self._poll(lambda member: member.info(), lambda info: info.holder_count > 0)
        by_token = sorted(infos, key=lambda info: [holder.token or 0 for holder in info.holders])
        agreed = by_token[len(infos) // 2]
        waiters = tuple(waiter for info in infos for waiter in info.waiters)
        return dataclasses.replace(agreed, waiters=waiters, waiter_count=sum(i.waiter_count for i in infos))

    async def is_locked(self) -> bool:
        return (await self._poll(lambda member: member.is_locked(), bool))[0]

    async def force_release(self, caller: Owner | None) -> bool:
        return (await self._poll(lambda member: member.force_release(caller), bool))[0]

    async def _poll[T](
        self, ask: Callable[[NamedLock], Coroutine[Any, Any, T]], says_held: Callable[[T], bool]
    ) -> list[T]:
        """Ask every member, and give the answers that say "held" if a majority may, else the others."""
        tasks = {spawn(ask(member), "poll"): member for member in self.members}
        quorum = len(tasks) // 2 + 1
        try:
            while True:
                done = [task for task in tasks if task.done()]
                answers = [task.result() for task in done if task.exception() is None]
                errors = [error for task in done if (error := task.exception()) is not None]
                self._check_majority_left(errors)
                waiting = [task for task in tasks if not task.done()]
                if len(answers) >= quorum and not any(_reachable(tasks[task]) for task in waiting):
                    break
                with contextlib.suppress(TimeoutError):
                    async with clock.timeout(_LOOK_AGAIN):
                        await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        free = [answer for answer in answers if not says_held(answer)]
        return free if len(free) >= quorum else [answer for answer in answers if says_held(answer)]

    def _check_majority_left(self, errors: Sequence[BaseException]) -> None:
        for error in errors:
            if not isinstance(error, UnavailableError | ConfigError):
                raise error
        if len(errors) * 2 >= len(self.members):
            message = f"{len(errors)} of {len(self.members)} servers failed for {self.name!r}: {errors[0]}"
            raise cast(type[UnavailableError], type(errors[0]))(message, self.name)

    def _check_servers_differ(self) -> None:
        links = [link for member in self.members if (link := _link(member)) and link.run_id]
        if len({link.run_id for link in links}) < len(links):
            raise ConfigError(
                f"Two members of the RedLock {self.name!r} are one server under two names", self.name
            )

    async def _assemble(self, key: Key, backoff: Backoff, lease: Term, stoppable: bool) -> HoldState:
        votes, backoff.quorum = QuorumVotes(self.members, key), self._quorum
        lead: NamedLock | None = None  # the member that it queues for
        try:
            while True:
                # Whoever has got to the front of the lead's queue is owed a little wait for the others.
                wait = backoff.brief() if lead in votes.parts else 0
                for member in self.members:
                    if member not in votes.pending and member not in votes.parts:
                        votes.ask(member, wait, lease)
                busy = await self._count_votes(votes, lead, backoff, lease)
                self._check_servers_differ()
                if busy is None:
                    session = self.sessions.existing()
                    assert session is not None
                    hold = QuorumHold(session.scope, self.name, votes, key, self.options.stoppable)
                    hold.quorum = self._quorum
                    return hold
                if backoff.left() == 0 and lead not in votes.pending:
                    raise self._busy(cast(LockTimeoutError, votes.errors[busy[0]]))
                backoff.found_busy()
                if wait:
                    backoff.grow()
                answered = [member for member in self.members if member in busy or member in votes.parts]
                votes.let_go(keep=lead if lead is not None and _reachable(lead) else None)
                if lead not in votes.pending:
                    # Everyone queues on the same server, or each could keep holding what the others need.
                    lead = next(filter(_reachable, answered), self.members[0])
                    votes.ask(lead, backoff.left(), lease)
                if lead in votes.pending:
                    backoff.lead = votes.pending[lead].future
                    await _next_change(votes, _TRY_AGAIN)
        except BaseException:
            votes.let_go()
            raise

    async def _count_votes(
        self, votes: QuorumVotes, lead: NamedLock | None, backoff: Backoff, lease: Term
    ) -> list[NamedLock] | None:
        """Give None once a majority is held, or the busy members once none can be."""
        while not votes.agree():
            busy = [m for m in self.members if isinstance(votes.errors.get(m), LockTimeoutError)]
            self._check_majority_left([error for member, error in votes.errors.items() if member not in busy])
            queued = int(lead is not None and lead in votes.pending and _reachable(lead))
            hopeful = sum(member is not lead and _reachable(member) for member in votes.pending)
            usable = sum(votes.agreed.get(member) or _reachable(member) for member in votes.parts)
            if usable + hopeful < votes.quorum <= usable + len(busy) + queued:
                return busy
            for member in self.members:  # its grant went bad before it could be used
                if member not in votes.pending and member not in votes.parts and member not in votes.errors:
                    self._note_stale(backoff)
                    votes.ask(member, 0, lease)
            await _next_change(votes, _LOOK_AGAIN)
            until = now() + _STRAGGLERS_GET
            while votes.awaits_the_rest() and all(map(_reachable, votes.pending)) and now() < until:
                await _next_change(votes, until - now())
        return None
