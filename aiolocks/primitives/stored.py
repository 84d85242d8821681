"""What the primitives that nobody holds share: counters, latches, counting semaphores and the like."""

from typing import ClassVar

from aiolocks.claims.claim import Claim
from aiolocks.protocol import layout
from aiolocks.protocol.call import Call, Effect
from aiolocks.session import Session
from aiolocks.sessions import Sessions

_MAX_REASON = 1000  # characters; the rest is cut


class Stored:
    """A named value in Redis. `_kind` is its letter in the layout."""

    _kind: ClassVar[bytes]

    def __init__(self, sessions: Sessions, name: str) -> None:
        self._field = layout.field_of(self._kind, name)
        self._sessions = sessions
        self.name = name

    def __repr__(self) -> str:
        return f"<aiolocks {layout.KINDS[self._kind]} {self.name!r}>"

    async def _run[T](self, call: Call[T]) -> T:
        session_for = self._sessions.current if call.effect is Effect.READS else self._sessions.for_change
        return await session_for(self.name).calls.run(call)


def keep_taken(session: Session, claim: Claim) -> None:
    """The caller has got what a claim with no lease took, so nothing is left to undo."""
    claim.forget()
    if not claim.may_be_duplicated:
        session.sweeper.acknowledge(claim.request.bucket, claim.id)


def read_reason(reason: str) -> str:
    """Check the reason for an abort."""
    if not isinstance(reason, str):
        raise TypeError(f"reason must be a str, not {type(reason).__name__}")
    return reason[:_MAX_REASON]
