"""A hold, and the `with` statement that guards a block with one."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from aiolocks.arguments import Duration
from aiolocks.engine import hold as engine
from aiolocks.engine.block import Block
from aiolocks.engine.claim import Claim
from aiolocks.engine.group_hold import give_back
from aiolocks.errors import ClosedError, NotOwnerError
from aiolocks.sync.face import Face, blocking
from aiolocks.sync.loop import call, in_loop, post

_latest = threading.local()  # `exit`: a weak reference to the `__exit__` that this thread last looked up


class _Entry:
    """One entry into a guard. While it is open, it has a `net` if a `with` statement made it."""

    made = False
    net: weakref.ref[Any] | None = None


class _Exit:
    """Gives each `with` statement an `__exit__` of its own, just before the statement calls `__enter__`.

    Ctrl-C can strike between the end of a block and the first line of `__exit__`. The statement then drops
    its `__exit__`, and that ends the block. It also tells which block is ending, in whichever thread.
    """

    def __get__(self, guard: Guard | None, kind: object = None) -> Callable[..., None]:
        if guard is None:
            return lambda guard, *outcome: guard._exit(_Entry(), *outcome)
        bound = partial(Guard._exit, guard, _Entry())
        _latest.exit = weakref.ref(bound)
        return bound


class Guard:
    """What can be entered with `with`. A loss is raised at the end of the thread's outermost block."""

    _entries: dict[_Entry, Block]  # the open ones, oldest first

    def _opener(self) -> Callable[[], Coroutine[Any, Any, Block]]:
        """In the calling thread: give what opens a block in the loop."""
        raise NotImplementedError

    def __enter__(self) -> Hold:
        statement = (reference := vars(_latest).pop("exit", None)) and reference()
        paired = statement is not None and statement.args[0] is self
        entry: _Entry = statement.args[1] if paired else _Entry()
        thread, open_block = threading.current_thread(), self._opener()

        async def enter() -> Hold:
            block: Any = await open_block()
            block.task, block.stops = thread, False  # a thread cannot be cancelled
            entry.made, self._entries[entry] = True, block
            if paired:
                entry.net = weakref.ref(statement, lambda _: self._end_unheard(entry))
            return Hold._of(block.hold)

        hold: Hold = call(enter, lambda _: self._never_entered(entry))
        return hold

    if TYPE_CHECKING:

        def __exit__(
            self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
        ) -> None: ...

    else:
        __exit__ = _Exit()

    def _exit(self, entry: _Entry, kind: object, error: BaseException | None, trace: object) -> None:
        if in_loop():  # the garbage collector is closing a generator
            self._end_unheard(entry)
        elif (block := self._entries.get(entry)) is not None and block.hold._has_successor():
            # Nothing is left to learn, and the lock will not be free. Not waiting halves the thread switches.
            post(partial(self._end_quietly, entry))
        else:
            call(partial(self._end, entry, threading.current_thread(), error))

    def _end_unheard(self, entry: _Entry) -> None:
        with contextlib.suppress(ClosedError):
            post(partial(self._end_quietly, entry))

    # In the loop.

    def _end_quietly(self, entry: _Entry) -> None:
        self._end(entry, None, GeneratorExit())  # given an error, a block neither raises nor waits

    def _end(self, entry: _Entry, thread: object, error: BaseException | None) -> object:
        if not entry.made:  # it was entered by hand, or through an exit stack
            entry = self._unpaired(thread)
        if (block := self._take(entry)) is not None and (released := block.close(error)) is not None:
            return block.hold._settle(released)
        return None

    def _never_entered(self, entry: _Entry) -> None:
        if (block := self._take(entry)) is not None:
            block.hold._blocks = tuple(other for other in block.hold._blocks if other is not block)
            give_back([block.hold])

    def _take(self, entry: _Entry) -> Block | None:
        entry.net = None
        return self._entries.pop(entry, None)

    def _unpaired(self, thread: object) -> _Entry:
        entries = [entry for entry in self._entries if entry.net is None]
        own = [entry for entry in entries if self._entries[entry].task is thread]
        if own or len(entries) == 1:
            return (own or entries)[-1]
        raise NotOwnerError(f"Cannot tell which block of {self!r} is ending: this thread entered none")


class Hold(Face[engine.Hold], Guard):
    """A lock or permits, held. Its methods may be called from any thread.

    A thread cannot be stopped when its hold is lost, so call `check()` before each step that relies on
    the hold, or pass `token` to a store that checks it. `with hold:` releases it at the end of the block.
    """

    @classmethod
    def _of(cls, inner: engine.Hold) -> Hold:
        # The way back is weak: a hold that only its own face refers to must count as deserted at once.
        face: Hold | None = (reference := getattr(inner, "_blocking", None)) and reference()
        if face is None:
            face = cls(inner)
            face._entries, inner._blocking = {}, weakref.ref(face)
        return face

    @property
    def token(self) -> int:
        """The fencing token: greater than that of every earlier grant of this name."""
        return self._inner.token

    @property
    def tokens(self) -> Mapping[str, int]:
        """The fencing token of each name held."""
        return self._inner.tokens

    @property
    def id(self) -> str:
        """Names this hold, and no other."""
        return self._inner.id

    @property
    def count(self) -> int:
        """The depth of re-entry, and 0 once released."""
        return call(lambda: self._inner.count)

    @property
    def lost(self) -> bool:
        return call(lambda: self._inner.lost)

    @property
    def remaining(self) -> float:
        """Seconds for which it is surely still held."""
        return call(lambda: self._inner.remaining)

    def check(self) -> None:
        """Raise LockLostError if it is lost, and NotOwnerError if it has been released. No I/O."""
        call(self._inner.check)

    wait_lost = blocking(engine.Hold.wait_lost)
    extend = blocking(engine.Hold.extend)
    release = blocking(engine.Hold.release)

    def detach(self, lease: Duration) -> str:
        """Give it up to whoever calls `client.adopt` with the ticket within `lease`."""
        claims: list[Claim] = []

        def detach() -> Coroutine[Any, Any, str]:
            self._inner.check()
            claims.extend(self._inner._detachable())
            return self._inner.detach(lease)

        def undo(ticket: str) -> None:
            for claim in claims:
                claim.end(linger=True)

        return call(detach, undo)

    def _opener(self) -> Callable[[], Coroutine[Any, Any, Block]]:
        async def open_block() -> Block:
            return (await self._inner.__aenter__())._blocks[-1]

        return open_block


async def faced(obtaining: Coroutine[Any, Any, engine.Hold | None]) -> Any:
    """The face of the hold that a call gives, if it gives one."""
    hold = await obtaining
    return None if hold is None else Hold._of(hold)


def undo_hold(hold: Hold | None) -> None:
    """Give back a hold that its caller never received."""
    if hold is not None:
        give_back([hold._inner])
