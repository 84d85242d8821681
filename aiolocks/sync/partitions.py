"""Partitions, blocking: a thread for each one in this worker's share.

A thread cannot be cancelled. When its partition moves, it is not called again; and if the call goes on for
another second, its hold is marked lost, so that `hold.check()` raises. The lock is still renewed until the
call has ended, so the partition cannot start elsewhere before then.
"""

import contextvars
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from aiolocks.clock import now
from aiolocks.errors import ClosedError, LockLostError, LockTimeoutError, UnavailableError
from aiolocks.holds.hold import give_notice
from aiolocks.primitives.guard import Guard
from aiolocks.primitives.recipes.lead import CAMPAIGN_PAUSE, campaigns_again
from aiolocks.primitives.workers.partitions import CALL_EVERY, CHECK_EVERY, Membership
from aiolocks.sync.hold import Hold
from aiolocks.sync.loop import call
from aiolocks.sync.primitives import HoldableProxy, Lock


class _Partition:
    """The thread that leads one partition, until it is told to stop."""

    def __init__(
        self,
        lock: Lock,
        consume: Callable[[], object],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._lock, self._consume, self._on_error = lock, consume, on_error
        self._hold: Hold | None = None
        self._stopping = threading.Event()
        context = contextvars.copy_context()
        self.thread = threading.Thread(target=context.run, args=(self._run,), name=lock.name, daemon=True)
        self.thread.start()

    def stop(self) -> None:
        """Let the present call be the last. From the second time on, also make `hold.check()` raise."""
        if self._stopping.is_set() and (hold := self._hold) is not None:
            call(partial(give_notice, hold, "this worker is to stop running the partition"))
        self._stopping.set()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._lead()
        except BaseException as error:
            self._on_error(error)

    def _lead(self) -> None:
        hold = None
        try:
            with self._lock as hold:
                self._hold = hold
                while not self._stopping.is_set():
                    hold.check()
                    began = now()
                    self._consume()
                    self._stopping.wait(began + CALL_EVERY - now())
        except LockTimeoutError:  # it waits a little at a time, so that it can be stopped
            if hold is not None:
                raise
        except (LockLostError, UnavailableError) as error:
            if isinstance(error, ClosedError) and (hold is None or hold.lost):
                self._stopping.set()  # the worker itself will raise it
            elif campaigns_again(
                self._lock.name, error, hold is not None and not hold.lost, self._stopping.is_set()
            ):
                self._stopping.wait(CAMPAIGN_PAUSE)
        finally:
            self._hold = None


def work(membership: Membership, consume: Callable[[int], object]) -> NoReturn:
    """Be one of the workers. After a loss or an outage, join again."""
    while True:
        try:
            with HoldableProxy(Guard(membership)) as hold:
                _work_as_member(membership, hold, consume)
        except (LockLostError, UnavailableError) as error:
            call(partial(membership.joins_again, error))
            time.sleep(CAMPAIGN_PAUSE)


def _work_as_member(membership: Membership, hold: Hold, consume: Callable[[int], object]) -> NoReturn:
    running: dict[int, _Partition] = {}
    share, errors, failed = frozenset[int](), list[BaseException](), threading.Event()

    def on_error(error: BaseException) -> None:
        errors.append(error)
        failed.set()

    try:
        while not failed.is_set():
            hold.check()
            share = call(partial(membership.share, hold.id, share))
            running = {number: each for number, each in running.items() if each.thread.is_alive()}
            for number in running.keys() - share:
                running[number].stop()
            for number in sorted(share - running.keys()):
                lock = Lock(membership.lock(number, wait=CHECK_EVERY))
                running[number] = _Partition(lock, partial(consume, number), on_error)
            failed.wait(CHECK_EVERY)
    finally:
        _stop_all(list(running.values()))
    raise BaseExceptionGroup(f"errors in the partitions of {membership.name!r}", errors)


def _stop_all(partitions: list[_Partition]) -> None:
    while partitions := [each for each in partitions if each.thread.is_alive()]:
        for each in partitions:
            each.stop()
        deadline = now() + CHECK_EVERY
        for each in partitions:
            each.thread.join(max(deadline - now(), 0))
