"""The locks that are shared with other libraries: Java's Redisson, and redis-py."""

import asyncio
from functools import partial
from typing import Any, Final, Self

from aiolocks import clock
from aiolocks.claims.attempt import Owner
from aiolocks.errors import LockError
from aiolocks.link.request import READ, WRITE, Kind
from aiolocks.primitives.holdable import eviction_time, surrender
from aiolocks.primitives.lockable import Lockable
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.options import Options
from aiolocks.protocol import foreign, inspection
from aiolocks.protocol.evictions import Side
from aiolocks.protocol.foreign import ForeignRequest, Format
from aiolocks.protocol.layout import ALL, Command
from aiolocks.records import Holder, Info
from aiolocks.session import Session
from aiolocks.sessions import Sessions
from aiolocks.tasks import resolve

_SIDES: Final = {"redisson_read_lock": Side.READERS, "redisson_write_lock": Side.WRITER}


def redisson_format(fenced: object) -> Format:
    if not isinstance(fenced, bool):
        raise TypeError(f"fenced must be True or False, not {fenced!r}")
    return Format.FENCED if fenced else Format.REDISSON


class ForeignLock(NamedLock):
    """A lock whose claims are stored as another library stores its own. Only what is sent differs."""

    __slots__ = ()

    request: ForeignRequest

    def __init__(
        self, sessions: Sessions, primitive: str, name: str, options: Options, format: Format
    ) -> None:
        self.is_shared = _SIDES.get(primitive) is Side.READERS
        self.request = options.applied_to(ForeignRequest(primitive, format, name, self.is_shared))
        Lockable.__init__(self, sessions, primitive, name, self.request.field, options)

    def with_options(self, options: Options) -> Self:
        return type(self)(self.sessions, self.primitive, self.name, options, self.request.format)

    def place(self) -> tuple[str, ...]:
        """It has no namespace, and it comes before our own lock of its name."""
        return self.name, "", self.request.field[:1].decode(), self.sessions.database

    async def info(self) -> Info:
        return foreign.read_info(self.request, await self._inspect(inspection.MOST_LISTED))

    async def first_holders(self) -> tuple[Holder, ...]:
        return foreign.read_info(self.request, await self._inspect(2)).holders

    async def is_locked(self) -> bool:
        return foreign.read_is_locked(await self._inspect(0), _SIDES.get(self.primitive, Side.ALL))

    async def force_release(self, caller: Owner | None) -> bool:
        """Another library's holder cannot be told, and is removed at once. Ours are told and awaited."""
        session, side = self.sessions.current(self.name), _SIDES.get(self.primitive, Side.ALL)
        own, router = self.own_holds(session, side, caller), session.router
        if not (ids := foreign.read_holder_ids(await self._inspect(ALL), side)):
            return False
        pause, told = 0.0, False
        while ids:
            await clock.sleep(pause)
            command = foreign.evict(self.request, router.is_cluster, ids, eviction_time(session))
            ids, pause = await self._ask(session, command, WRITE), min(pause * 2 + 0.001, 0.1)
            for claim_id in () if told else ids:
                notice = partial(
                    foreign.eviction_notice, session.config.namespace, router.is_cluster, claim_id
                )
                await session.calls.run_on_bucket(0, notice)
            told = True
            surrender(own, "it was force-released")
        return True

    async def _inspect(self, most: int) -> Any:
        return await self._ask(self.sessions.current(self.name), foreign.inspect(self.request, most), READ)

    async def _ask(self, session: Session, command: Command, kind: Kind) -> Any:
        future: asyncio.Future[Any] = session.loop.create_future()
        session.foreign.send(self.request, command, kind, lambda _, reply: resolve(future, reply))
        if isinstance(reply := await future, Exception):
            if isinstance(reply, LockError):
                reply.name = self.name
            raise reply
        return reply
