"""The hold as its user sees it."""

import asyncio
import sys
import weakref
from collections.abc import Coroutine, Mapping
from types import FrameType, TracebackType
from typing import Any, Self

from aiolocks import arguments
from aiolocks.arguments import Duration
from aiolocks.awaitables import awaited
from aiolocks.clock import now
from aiolocks.errors import NotOwnerError
from aiolocks.holds import marks, sites
from aiolocks.holds.block import Block
from aiolocks.holds.state import HoldState
from aiolocks.tasks import calling_task, running_task


class Handle:
    """What the holds of both APIs can tell without I/O.

    A hold has at most one handle at a time, which `HoldState.handle` gives. So once its owner has ended,
    the handle's being alive shows whether anybody could still release it.
    """

    __slots__ = ("__weakref__", "_state")

    def __init__(self, state: HoldState) -> None:
        self._state = state

    def __repr__(self) -> str:
        state = "lost" if self._state.reason else f"count={self._state.count}"
        return f"<Hold {self.name!r} tokens={self.tokens} {state}>"

    @property
    def name(self) -> str:
        """The name of what is held."""
        return self._state.name

    @property
    def id(self) -> str:
        """A string that names this hold, and no other."""
        return self._state.id

    @property
    def token(self) -> int:
        """The fencing token: an int greater than that of every earlier grant of this name.

        Send it with each write, and have the store refuse one smaller than it has seen. The hold of a
        MultiLock raises AttributeError: use `tokens`.
        """
        if not self._state.token:
            raise AttributeError("The hold of a MultiLock has no 'token': each name has its own, in `tokens`")
        return self._state.token

    @property
    def tokens(self) -> Mapping[str, int]:
        """The fencing token of each name held."""
        return self._state.tokens

    @property
    def item(self) -> str:
        """The item that a pool gave."""
        return self._state.item


def time_to_stop(handle: Handle) -> float:
    """Seconds until somebody else may enter, once a hold is lost."""
    state = handle._state
    return 0.0 if state.reason is None else max(state.deadline - now(), 0.0)


def give_notice(handle: Handle, reason: str) -> None:
    """Make a hold count as lost to its holder, who keeps it until letting go."""
    if (state := handle._state).count:
        state.lose(reason, state.valid_until())


class Hold(Handle):
    """A lock or permits, held: what `async with` and `acquire` give. Any task of its event loop may use it.

    A hold is lost if its lease runs out, if it cannot be renewed, or if it is evicted. `async with hold:`
    guards a block with a hold from `acquire`: a loss cancels the block, and its end releases the hold.
    Nothing can stop a process that is paused, so have the store check `token` where a late write matters.

    >>> hold = await client.lock("order:42").acquire()
    >>> async with hold:
    ...     hold.count, hold.lost
    (1, False)
    """

    __slots__ = ()

    @property
    def count(self) -> int:
        """The depth of re-entry, and 0 once released."""
        return self._state.count

    @property
    def lost(self) -> bool:
        """Whether it has been lost, or is about to be."""
        return self._state.lost

    @property
    def remaining(self) -> float:
        """Seconds for which it is surely still held."""
        return self._state.remaining

    def check(self) -> None:
        """Raise LockLostError if it is lost, and NotOwnerError if it has been released. No I/O.

        Call it before each step that needs the hold. It works in a worker thread too.

        >>> async with client.lock("order:42") as hold:
        ...     hold.check()
        >>> hold.check()
        Traceback (most recent call last):
        aiolocks.errors.NotOwnerError: ...
        """
        self._state.check()

    async def wait_lost(self) -> None:
        """Return once it is lost, so as to stop other work. If it is released instead, this never returns.

        >>> hold = await client.lock("order:42").acquire(lease=0.1)
        >>> await hold.wait_lost()
        >>> hold.lost
        True
        """
        await self._state.wait_lost()

    async def extend(self, lease: Duration) -> None:
        """Hold it for at least `lease` seconds from now. It never shortens a lease, or goes past `max_hold`.

        Raises LockLostError if it is lost, and NotOwnerError if it has been released.

        >>> async with client.lock("export", lease=10) as hold:
        ...     await hold.extend(60)
        ...     hold.remaining > 10
        True
        """
        await self._state.extend(arguments.term(lease))

    async def release(self) -> None:
        """Undo one acquisition, from any task. The last one frees what is held.

        Raises LockLostError if it had been lost, and NotOwnerError if it has been released already.

        >>> hold = await client.lock("order:42").acquire()
        >>> await hold.release()
        >>> hold.count
        0
        """
        await self._state.release()

    async def detach(self, lease: Duration) -> str:
        """Give up the hold without freeing it, and give a ticket, a string, for `client.adopt`.

        It stays taken for `lease` seconds, and lapses if nobody has adopted it by then. Raises LockLostError
        if it is lost. Raises LockError for a re-entered hold, and for that of a writer that also reads,
        a pool, a RedLock, or a MultiLock across clients.

        >>> hold = await client.lock("export").acquire()
        >>> ticket = await hold.detach(60)  # send it with the job
        >>> async with await client.adopt(ticket):
        ...     print("exporting")
        exporting
        """
        return await self._state.detach(arguments.term(lease))

    @awaited
    def __aenter__(self) -> Coroutine[Any, Any, Self]:
        """Guard a block with it, and release it at the end."""
        return self._enter(calling_task(), sites.locate(sys._getframe(1))[1])

    async def _enter(self, task: asyncio.Task[Any] | None, generator: FrameType | None) -> Self:
        state, runner = self._state, weakref.ref(task or running_task())
        await state.check_enterable()
        state.open_block(Block(state, runner, state.stoppable, marks.leave(runner), _ON_HANDLE, generator))
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        state, task = self._state, asyncio.current_task()
        if not (blocks := [block for block in state.blocks if block.site is _ON_HANDLE]):
            raise NotOwnerError(f"No block was entered with this hold of {self.name!r}", self.name)
        block = next((block for block in reversed(blocks) if block.task is task), blocks[-1])
        block.site = sys._getframe(1)
        if (released := state.close_block(block, error)) is not None:
            await state.await_outcome(released)


_ON_HANDLE = object()  # the site of a block on the handle itself, until it ends
