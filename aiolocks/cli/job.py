"""A command's process group, kept within the life of a hold. POSIX only."""

import asyncio
import contextlib
import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Final

import click

from aiolocks.client import Client
from aiolocks.clock import now
from aiolocks.holds.hold import Hold, time_to_stop
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.semaphore import Semaphore
from aiolocks.tasks import running_task

_BEFORE_KILL: Final = 0.8  # of a lost hold's notice; the rest is for KILL to take effect
_POLL: Final = 0.025
_FORWARDED: Final = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "WINCH")
_WANTS_TERMINAL: Final = (signal.SIGTTIN, signal.SIGTTOU)
_PR_SET_CHILD_SUBREAPER: Final = 36
# Its input ends when this process does, even by SIGKILL.
_SENTRY: Final = 'read -r group || exit; read -r _; kill -s KILL -- "-$group"'


class CannotRun(click.ClickException):
    def __init__(self, program: str, number: int | None) -> None:
        missing = number == errno.ENOENT
        super().__init__(f"cannot run {program!r}: {'not found' if missing else os.strerror(number or 0)}")
        self.exit_code = 127 if missing else 126  # type: ignore[misc]


def check_runnable(program: str) -> None:
    """Fail before taking the lock, which `at_least` would keep from hosts that do have the program."""
    if shutil.which(program) is None:
        exists = os.path.exists(program) if os.sep in program else shutil.which(program, os.F_OK)
        raise CannotRun(program, errno.EACCES if exists else errno.ENOENT)


async def run(_: Client, guard: Lock | Semaphore, command: Sequence[str]) -> int:
    """Hold `guard` until every process of the command's group has ended, and give its exit code."""
    running_task().set_name(os.path.basename(command[0]))  # what `ls` shows; arguments may be secret
    async with guard as hold:
        with _sentry() as sentry, contextlib.closing(Job(command, hold, sentry)) as job:
            while job.alive() and not hold.lost:
                await asyncio.sleep(_POLL)
            if job.alive():
                await job.stop(time_to_stop(hold) * _BEFORE_KILL)
        return job.exit_code  # after a loss, the end of the block raises instead


@contextlib.contextmanager
def _sentry() -> Iterator[int]:
    """Give a pipe. The group whose id is written to it is killed if this process dies within the block."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _SENTRY], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        assert process.stdin is not None
        try:
            yield process.stdin.fileno()
        finally:
            process.kill()


class Job:
    """Does for one command what a shell does for a job: a process group, signals, and the terminal."""

    def __init__(self, command: Sequence[str], hold: Hold, sentry: int) -> None:
        self._hold, self._ended = hold, False
        self.exit_code = 0
        if sys.platform == "linux":  # orphans come to us, for a container's init may never reap them
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        for name in _FORWARDED:
            if signal.getsignal(number := signal.Signals["SIG" + name]) != signal.SIG_IGN:  # as by nohup
                asyncio.get_running_loop().add_signal_handler(number, self.send, number)
        try:
            self._process = subprocess.Popen(
                command,
                env=os.environ | {"AIOLOCKS_TOKEN": str(hold.token)},
                process_group=0,
                close_fds=False,
                preexec_fn=lambda: os.write(sentry, b"%d\n" % os.getpid()),
            )
        except OSError as error:
            self._ended = True
            raise CannotRun(command[0], error.errno) from None
        self._group = self._process.pid
        self._offer_terminal()

    def send(self, number: int) -> None:
        try:
            if not self._ended:  # its id may be another's by now
                os.killpg(self._group, number)
        except ProcessLookupError:
            self._ended = True
        except PermissionError:  # only processes of another user are left
            pass

    def alive(self) -> bool:
        """Attend to what has ended or stopped, and say whether any process of the group remains."""
        with contextlib.suppress(ChildProcessError):
            while (news := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = news
                if os.WIFSTOPPED(status):
                    if os.getpgid(pid) == self._group:
                        self._stopped(os.WSTOPSIG(status))
                elif pid == self._process.pid:
                    code = self._process.returncode = os.waitstatus_to_exitcode(status)
                    self.exit_code = code if code >= 0 else 128 - code
        self.send(0)
        return not self._ended

    async def stop(self, grace: float) -> None:
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        deadline = now() + grace
        while self.alive():
            if now() >= deadline:
                self.send(signal.SIGKILL)
            await asyncio.sleep(_POLL)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        _pass_terminal(self._group, os.getpgrp())

    def _offer_terminal(self) -> None:
        # In a pipeline, a pager may need it more. The command then gets it only by asking.
        if os.isatty(0) and os.isatty(1):
            _pass_terminal(os.getpgrp(), self._group)

    def _stopped(self, number: int) -> None:
        ours = os.getpgrp()
        if number in _WANTS_TERMINAL and (
            _pass_terminal(ours, self._group) or _pass_terminal(self._group, self._group)
        ):
            self.send(signal.SIGCONT)
        elif number != signal.SIGSTOP:  # stop with it, so that the user's shell takes over
            self.send(signal.SIGSTOP)
            had_terminal = _pass_terminal(self._group, ours)
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.kill(-ours if had_terminal else os.getpid(), signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
            self._offer_terminal()
            # Nothing was renewed meanwhile. If the hold has lapsed, the command must not take another step.
            self.send(signal.SIGKILL if self._hold.lost else signal.SIGCONT)


def _pass_terminal(giver: int, taker: int) -> bool:
    """Put the group `taker` in the terminal's foreground, if `giver` is there."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == giver:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
            try:
                os.tcsetpgrp(terminal.fileno(), taker)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return True
    return False
