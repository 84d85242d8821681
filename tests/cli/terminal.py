"""A pseudo-terminal with a program in it, as a user's would be."""

import contextlib
import os
import subprocess
import sys
import termios

from tests.rig import until

# A test run that a script put in the background ignores Ctrl-C, and would hand that down.
_LOGIN = """import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.login_tty(0)
os.execvp(sys.argv[1], sys.argv[1:])"""


class Terminal:
    def __init__(self, *command):
        self._command, self._read_to, self.output = command, 0, b""

    def __enter__(self):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (24, 80))
        os.set_blocking(self.master, False)
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LOGIN, *self._command],
            stdin=self.slave,
            env=environment | {"TERM": "xterm", "PS1": "ready> "},
        )
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    async def shows(self, text):
        """Wait for `text`, after whatever was waited for last."""

        def position():
            with contextlib.suppress(BlockingIOError):
                self.output += os.read(self.master, 1 << 16)
            return self.output.find(text.encode(), self._read_to) + 1

        try:
            self._read_to = await until(position, 30)
        except AssertionError:
            raise AssertionError(f"{text!r} did not appear in {self.output[self._read_to :]!r}") from None
