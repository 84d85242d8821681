"""Work that one caller does, and whose result all callers share.

A caller first reads the result. If none is kept, it queues for the one turn to make it. Redis grants that
turn only while no result is kept, and sends every waiter away when one is, to read it.
"""

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

from aiolocks import arguments
from aiolocks.arguments import Duration
from aiolocks.awaitables import answer
from aiolocks.claims.attempt import Owner
from aiolocks.errors import DeadlockError, LockLostError
from aiolocks.holds.claim_hold import PermitHold
from aiolocks.holds.state import HoldState
from aiolocks.primitives.guard import Guard
from aiolocks.primitives.options import Options, Term
from aiolocks.primitives.waits import observed
from aiolocks.primitives.workers.single_claim import SingleClaim
from aiolocks.protocol import inspection, layout, results
from aiolocks.records import Info
from aiolocks.session import Session
from aiolocks.sessions import Sessions


class Codec(Protocol):
    """Turns a result into str or bytes, and back. The modules `json` and `pickle` are codecs."""

    def dumps(self, value: Any, /) -> str | bytes: ...
    def loads(self, encoded: Any, /) -> Any: ...


class Kept(Exception):  # noqa: N818
    """Ends the wait for a turn, since there is a result. Users never see it."""

    def __init__(self, encoded: str | bytes) -> None:
        self.encoded = encoded


class Turn(SingleClaim):
    """The working side of a once. Acquiring it raises `Kept` if there is no work to do."""

    __slots__ = ("_codec", "_keep")

    def __init__(
        self, sessions: Sessions, name: str, keep: Duration, codec: Codec | None, options: Options
    ) -> None:
        super().__init__(sessions, results.turn(layout.field_of(layout.ONCE, name)), options)
        if codec is not None and not all(callable(getattr(codec, f, None)) for f in ("dumps", "loads")):
            raise TypeError(f"codec must have the methods dumps and loads, which {codec!r} has not")
        self._keep, self._codec = arguments.term(keep, "keep"), codec

    async def acquire(
        self, owner: Owner, wait: float | None, lease: Term, stoppable: bool = False
    ) -> HoldState:
        finding = self._result_or_turn(owner, wait, lease, stoppable)
        found = await observed(self.sessions.on_event, self.name, self.primitive, finding)
        if isinstance(found, HoldState):
            return found
        raise Kept(found)

    async def _result_or_turn(
        self, owner: Owner, wait: float | None, lease: Term, stoppable: bool
    ) -> str | bytes | HoldState:
        session, key = self.sessions.current(self.name), (self.subject, owner)
        if (encoded := await session.calls.run(results.read(self.request.field))) is not None:
            return encoded
        if key in session.table.permits and self.options.owner is None:
            raise DeadlockError(
                f"{self.name!r} was run by its own function, and would wait for itself", self.name
            )
        session.lifecycle.check_open(self.name)
        attempt = self.attempt(session, owner, wait, lease, stoppable, lambda: self._check_not_kept(session))
        try:
            return PermitHold(session.scope, await attempt.claimed(), key, self.options.stoppable)
        except Kept as kept:
            return kept.encoded

    async def _check_not_kept(self, session: Session) -> None:
        if (encoded := await session.calls.run(results.read(self.request.field))) is not None:
            raise Kept(encoded)

    def decode(self, encoded: str | bytes) -> Any:
        return (self._codec or json).loads(encoded)

    def encode(self, result: object) -> tuple[bytes, Any]:
        """Give a result as it is stored, and as every caller will get it."""
        try:
            encoded = (self._codec or json).dumps(result)
            if not isinstance(encoded, str | bytes):
                raise TypeError(f"dumps gave {type(encoded).__name__}, not str or bytes")
            decoded = self.decode(encoded)
        except Exception as error:
            raise TypeError(
                f"The result of {self.name!r} cannot be encoded, so it was not kept: {error}"
            ) from error
        if (size := results.size_of(packed := results.pack(encoded))) > results.MOST_BYTES:
            raise ValueError(
                f"The result of {self.name!r} is {size} bytes long, so it was not kept; "
                f"the limit is {results.MOST_BYTES}"
            )
        return packed, decoded

    async def keep(self, hold_id: str, packed: bytes) -> None:
        """Store a result, if Redis still has the hold."""
        call = results.keep(self.request.field, hold_id.encode(), self._keep, packed)
        if not await self.sessions.for_change(self.name).calls.run(call):
            reason = "Redis no longer had it"
            message = f"The hold on {self.name!r} was lost, so its result was not kept: {reason}"
            raise LockLostError(message, self.name, reason)


class Once:
    """Runs a function for one caller, and gives its result to all. Make one with `client.once`.

    If the function raises, or its process dies before the result is kept, the next caller runs it again.

    >>> async def pay_back(order):
    ...     return {"refunded": order}
    >>> await client.once("refund:42", keep=86400).run(pay_back, 42)
    {'refunded': 42}
    """

    def __init__(self, turn: Turn) -> None:
        self._turn, self.name = turn, turn.name

    def __repr__(self) -> str:
        return f"<aiolocks once {self.name!r}>"

    async def run[**P, T](
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Give the kept result; or wait for whoever is making it; or make it, with `await function(...)`.

        Every caller gets the result as the codec decodes it, so with JSON a tuple comes back as a list.
        Raises what the function raises, LockTimeoutError after `wait`, and LockLostError if the lock was lost
        before the result was kept. A result that cannot be encoded raises TypeError, and one over 1 MiB
        ValueError. After any error nothing is kept.

        >>> async def fetch():
        ...     return 1, 2
        >>> await client.once("page:/", keep=60).run(fetch)
        [1, 2]
        """
        if not callable(function):
            if isinstance(function, Coroutine):
                function.close()
            raise TypeError("run needs a function and its arguments, not what calling one gave")
        turn, kept = self._turn, list[T]()
        try:
            async with Guard(turn) as hold:
                if not inspect.isawaitable(running := function(*args, **kwargs)):
                    raise TypeError("run needs an `async def`. For a plain `def`, use aiolocks.sync")
                packed, result = turn.encode(await running)
                await turn.keep(hold.id, packed)
                kept.append(result)
        except Kept as earlier:
            kept.append(turn.decode(earlier.encoded))
        except LockLostError:
            if not kept:  # a loss after that changes nothing
                raise
        return kept[0]

    @answer
    async def forget(self) -> bool:
        """Drop the kept result, and say whether there was one. A run that has begun still keeps its own.

        >>> await client.once("refund:43", keep=86400).forget()
        False
        """
        calls = self._turn.sessions.for_change(self.name).calls
        return await calls.run(results.forget(self._turn.request.field))

    async def info(self) -> Info:
        """Who runs it and who waits, and as `value` the size in bytes of the kept result.

        >>> (await client.once("refund:43", keep=86400).info()).value is None
        True
        """
        return await self._turn.sessions.current(self.name).calls.run(
            inspection.info(self._turn.request.field)
        )


def turn_of(once: Once) -> Turn:
    return once._turn
