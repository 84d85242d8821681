"""The `with` statement of the blocking API.

Two things make it more than a pair of calls. Ctrl-C can strike between the end of a block and the first line
of `__exit__`, which would leave the lock held for ever. And threads share a lock object, so `__exit__` must
know which block is ending, even in another thread, as FastAPI's dependencies do.

One trick solves both. A `with` statement looks up `__exit__` just before it calls `__enter__`, and `_Exit`
gives each lookup a function of its own. That function knows its block, and if it is dropped without being
called, the block is ended for it.
"""

import contextlib
import weakref
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from aiolocks.errors import ClosedError, NotOwnerError
from aiolocks.holds.block import Block
from aiolocks.holds.group_hold import give_back
from aiolocks.holds.hold import Handle
from aiolocks.holds.state import HoldState
from aiolocks.sync import owners
from aiolocks.sync.loop import call, in_loop, post

_latest_exit: ContextVar[weakref.ref[partial[None]] | None] = ContextVar("aiolocks exit", default=None)


class _Entry:
    """One entry into a guard. While it is open, it has a `net` if a `with` statement made it."""

    made = False
    net: weakref.ref[Any] | None = None


class _Exit:
    """The attribute `__exit__`."""

    def __get__(self, guard: Guard[Any] | None, kind: object = None) -> Callable[..., None]:
        if guard is None:
            return lambda guard, *outcome: guard._exit(_Entry(), *outcome)
        bound = partial(Guard._exit, guard, _Entry())
        _latest_exit.set(weakref.ref(bound))
        return bound


class Guard[H: Handle]:
    """What can be entered with `with`. A loss is raised at the end of the thread's outermost block."""

    _handle_type: type[H]
    _entries: dict[_Entry, Block[HoldState]]  # the open ones, oldest first

    def _obtainer(self) -> Callable[[], Coroutine[Any, Any, HoldState]]:
        """In the calling thread: give what gets the hold for a block in the loop."""
        raise NotImplementedError

    def __enter__(self) -> H:
        statement = None if (reference := _latest_exit.get()) is None else reference()
        _latest_exit.set(None)
        paired = statement is not None and statement.args[0] is self
        entry: _Entry = statement.args[1] if statement is not None and paired else _Entry()
        runner, obtain = weakref.ref(owners.calling_thread()), self._obtainer()

        async def enter() -> H:
            state = await obtain()
            block = self._entries[entry] = Block(state, runner)
            state.open_block(block)
            entry.made = True
            if paired:
                entry.net = weakref.ref(statement, lambda _: self._end_unheard(entry))
            return state.handle(self._handle_type)

        hold: H = call(enter, lambda _: self._never_entered(entry))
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
        elif (block := self._entries.get(entry)) is not None and block.hold.has_successor():
            # Nothing is left to learn, and the lock will not be free. Not waiting halves the thread switches.
            post(partial(self._end_quietly, entry))
        else:
            call(partial(self._end, entry, None if entry.made else owners.calling_thread(), error))

    def _end_unheard(self, entry: _Entry) -> None:
        with contextlib.suppress(ClosedError):
            post(partial(self._end_quietly, entry))

    # In the loop.

    def _end_quietly(self, entry: _Entry) -> None:
        self._end(entry, None, GeneratorExit())  # given an error, a block neither raises nor waits

    def _end(self, entry: _Entry, thread: object, error: BaseException | None) -> object:
        if not entry.made:  # it was entered by hand, or through an exit stack
            entry = self._unpaired(thread)
        block = self._take(entry)
        if block is not None and (released := block.hold.close_block(block, error)) is not None:
            return block.hold.await_outcome(released)
        return None

    def _never_entered(self, entry: _Entry) -> None:
        if (block := self._take(entry)) is not None:
            block.hold.drop_block(block)
            give_back([block.hold])

    def _take(self, entry: _Entry) -> Block[HoldState] | None:
        entry.net = None
        return self._entries.pop(entry, None)

    def _unpaired(self, thread: object) -> _Entry:
        entries = [entry for entry in self._entries if entry.net is None]
        own = [entry for entry in entries if self._entries[entry].runner() is thread]
        if own or len(entries) == 1:
            return (own or entries)[-1]
        raise NotOwnerError(f"Cannot tell which block of {self!r} is ending: this thread entered none")
