"""Everything aiolocks raises, bad arguments aside."""

from typing import Any, Self

from aiolocks.records import Holder


class LockError(Exception):
    """Base of every aiolocks error. `name` is the primitive's name, or None if none is involved."""

    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name

    def __copy__(self) -> Self:
        """Each refusal is copied once, and the default way takes several times as long."""
        twin = type(self).__new__(type(self))
        twin.args = self.args
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__


class LockTimeoutError(LockError, TimeoutError):
    """It was busy for the whole `wait`, and nothing was taken. `holders` lists the first few that had it.

    Redis did answer: an outage is UnavailableError instead. From a rate limiter, `retry_after` is the seconds
    until the same request would probably be granted.
    """

    retry_after: float | None = None

    def __init__(self, message: str, name: str | None = None, holders: tuple[Holder, ...] = ()) -> None:
        super().__init__(message, name)
        self.holders = holders


class _ExplainedError(LockError):
    def __init__(self, message: str, name: str | None = None, reason: str = "") -> None:
        super().__init__(message, name)
        self.reason = reason


class LockLostError(_ExplainedError):
    """It was held, and now is not, or not surely. `reason` says why.

    Its lease ran out, it could not be renewed, or it was evicted. Another holder may have come in, so treat
    the work as interrupted. It comes out of the block, or from `check`, `extend` or `release`.
    """


class LatchAbortedError(_ExplainedError):
    """The latch or barrier was aborted, or the latch deleted, before it opened. `reason` says why."""


class NotOwnerError(LockError):
    """The caller tried to release or change something it does not hold.

    Usually it was released already, or another task or thread acquired it. `Hold.release` works from any.
    """


class DeadlockError(LockError, RuntimeError):
    """The caller would wait for ever: for its own hold, or in a cycle of holders that wait for each other.

    It keeps what it already held. Release that before trying again, or take the locks with one `MultiLock`.
    """


class UnavailableError(LockError):
    """Redis gave no usable answer within `outage_timeout`, refused the first connection, or is full.

    The call may be tried again, but a change to a count may or may not have been made.
    """


class ClosedError(UnavailableError):
    """The client was closed before or during the call. Entering the client's block opens it again."""


class ConfigError(LockError):
    """A bad URL or file, a refused login, a missing ACL right or an unsafe server.

    It is raised at once, since trying again would not help. The message says what is wrong.
    """
