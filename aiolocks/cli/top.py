"""The live list."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from aiolocks.cli import views
from aiolocks.client import Client, sessions_of
from aiolocks.errors import LockError
from aiolocks.primitives import queries
from aiolocks.records import Info

_MOST_ASKED = 100  # names whose holders are asked what they are waiting for


class Board:
    """The latest reading. It is laid out anew at each drawing, so it follows the terminal's size."""

    def __init__(self, client: Client, pattern: str) -> None:
        self.client, self.pattern = client, pattern
        self.infos: list[Info] = []
        self.waits: views.Waits = {}
        self.read_at = self.problem = ""
        self._due = float("inf")  # when the reading in progress will be late

    async def read(self) -> None:
        infos = [info async for info in self.client.scan(self.pattern)]
        infos.sort(key=lambda info: (-info.waiter_count, -info.holder_count, info.name))
        waits = await queries.waits_of_holders(sessions_of(self.client), infos[:_MOST_ASKED])
        self.infos, self.waits = infos, waits
        self.read_at, self.problem = time.strftime("%H:%M:%S"), ""

    async def follow(self, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            self._due = time.monotonic() + 1
            try:
                await self.read()
            except LockError as error:
                self.problem = str(error)
            self._due = float("inf")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        config, infos = self.client.config, self.infos
        shown = infos[: max(console.height - 4, 1)]
        place = f" {config.namespace}:{self.pattern} at {config.service or config.endpoints[0]}"
        clock = f" {self.read_at}  q quits "
        title = Text(views.printable(place), "reverse")
        title.truncate(max(console.width - len(clock), 1), overflow="ellipsis", pad=True)
        held, waiting = sum(i.holder_count for i in infos), sum(i.waiter_count for i in infos)
        totals = f"{len(infos)} in use, {held} holding, {waiting} waiting"
        late = "Waiting for Redis" if time.monotonic() > self._due else ""
        lines = [
            title.append(clock),
            Text(totals + (f"; the first {len(shown)} are shown" if len(shown) < len(infos) else "")),
            Text(views.printable(self.problem or late), "bold red"),
        ]
        yield Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
        if shown:
            yield views.listing(shown, console.width, self.waits)


@contextlib.contextmanager
def _on_quit_key(callback: Callable[[], object]) -> Iterator[None]:
    if os.name != "posix" or not sys.stdin.isatty():
        yield
        return
    import termios
    import tty

    def pressed() -> None:
        if b"q" in (os.read(0, 1024).lower() or b"q"):
            callback()

    loop, modes = asyncio.get_running_loop(), termios.tcgetattr(0)
    tty.setcbreak(0)
    loop.add_reader(0, pressed)
    try:
        yield
    finally:
        loop.remove_reader(0)
        with contextlib.suppress(termios.error):  # the terminal may have gone
            termios.tcsetattr(0, termios.TCSAFLUSH, modes)


async def watch(client: Client, pattern: str, interval: float) -> None:
    """Show the list until the user quits; or just once, if the output is not a terminal."""
    board = Board(client, pattern)
    await board.read()
    if not sys.stdout.isatty():
        if board.infos:
            views.write(views.listing(board.infos, None, board.waits))
        return
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(board.follow(interval))
        with _on_quit_key(following.cancel), Live(board, screen=True, auto_refresh=False) as live:
            while not following.done():
                live.refresh()
                await asyncio.wait([following], timeout=0.25)
