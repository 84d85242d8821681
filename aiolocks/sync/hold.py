"""The hold of the blocking API."""

from collections.abc import Callable, Coroutine
from typing import Any

from aiolocks import arguments
from aiolocks.arguments import UNSET, Duration
from aiolocks.claims.claim import Claim
from aiolocks.holds.group_hold import give_back
from aiolocks.holds.hold import Handle
from aiolocks.holds.state import HoldState
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.options import Lease, Wait, read_wait
from aiolocks.primitives.waits import unless_busy
from aiolocks.sync.guard import Guard
from aiolocks.sync.loop import call, in_loop, post
from aiolocks.sync.owners import Caller


class Hold(Handle, Guard["Hold"]):
    """A lock or permits, held: what `with` and `acquire` give. Its methods may be called from any thread.

    A thread cannot be stopped when its hold is lost, so call `check()` before each step that relies on
    the hold, or pass `token` to a store that checks it. `with hold:` releases it at the end of the block.

    >>> hold = client.lock("order:42").acquire()
    >>> with hold:
    ...     hold.count, hold.lost
    (1, False)
    """

    def __init__(self, state: HoldState) -> None:
        super().__init__(state)
        self._handle_type, self._entries = Hold, {}

    @property
    def count(self) -> int:
        """The depth of re-entry, and 0 once released."""
        return call(lambda: self._state.count)

    @property
    def lost(self) -> bool:
        """Whether it has been lost, or is about to be."""
        return call(lambda: self._state.lost)

    @property
    def remaining(self) -> float:
        """Seconds for which it is surely still held."""
        return call(lambda: self._state.remaining)

    def check(self) -> None:
        """Raise LockLostError if it is lost, and NotOwnerError if it has been released. No I/O.

        Call it before each step that needs the hold.

        >>> with client.lock("order:42") as hold:
        ...     hold.check()
        >>> hold.check()
        Traceback (most recent call last):
        aiolocks.errors.NotOwnerError: ...
        """
        call(self._state.check)

    def wait_lost(self) -> None:
        """Return once it is lost, so as to stop other work. If it is released instead, this never returns.

        >>> hold = client.lock("order:42").acquire(lease=0.1)
        >>> hold.wait_lost()
        >>> hold.lost
        True
        """
        call(self._state.wait_lost)

    def extend(self, lease: Duration) -> None:
        """Hold it for at least `lease` seconds from now. It never shortens a lease, or goes past `max_hold`.

        Raises LockLostError if it is lost, and NotOwnerError if it has been released.

        >>> with client.lock("export", lease=10) as hold:
        ...     hold.extend(60)
        ...     hold.remaining > 10
        True
        """
        call(lambda: self._state.extend(arguments.term(lease)))

    def release(self) -> None:
        """Undo one acquisition, from any thread. The last one frees what is held.

        Raises LockLostError if it had been lost, and NotOwnerError if it has been released already.

        >>> hold = client.lock("order:42").acquire()
        >>> hold.release()
        >>> hold.count
        0
        """
        if in_loop() and self._state.count:  # the garbage collector is closing a generator, and cannot wait
            post(lambda: self._state.count and self._state.leave())
        else:
            call(self._state.release)

    def detach(self, lease: Duration) -> str:
        """Give up the hold without freeing it, and give a ticket, a string, for `client.adopt`.

        It stays taken for `lease` seconds, and lapses if nobody has adopted it by then. Raises LockLostError
        if it is lost. Raises LockError for a re-entered hold, and for that of a writer that also reads,
        a pool, a RedLock, or a MultiLock across clients.

        >>> hold = client.lock("export").acquire()
        >>> ticket = hold.detach(60)  # send it with the job
        >>> with client.adopt(ticket):
        ...     print("exporting")
        exporting
        """
        term, claims = arguments.term(lease), list[Claim]()

        def detach() -> Coroutine[Any, Any, str]:
            self._state.check()
            claims.extend(self._state.detachable())
            return self._state.detach(term)

        def undo(ticket: str) -> None:
            for claim in claims:
                claim.end(linger=True)

        return call(detach, undo)

    def _obtainer(self) -> Callable[[], Coroutine[Any, Any, HoldState]]:
        async def obtain() -> HoldState:
            await self._state.check_enterable()
            return self._state

        return obtain


def acquire(holdable: Holdable, wait: Wait, lease: Lease = UNSET, raises: bool = True) -> Any:
    """Take a holdable for the calling thread, and give its Hold. If it is busy, raise or give None."""
    caller, taken = Caller(holdable, acquires=True), list[HoldState]()

    async def take() -> Hold | None:
        owner = caller.acquirer(read_wait(wait, holdable.options.wait))
        acquiring = (holdable.acquire_as_given if raises else holdable.try_as_given)(owner, wait, lease)
        if (state := await (acquiring if raises else unless_busy(acquiring))) is False:
            return None
        taken.append(caller.acquired(state))
        return state.handle(Hold)

    return call(take, lambda _: give_back(taken))
