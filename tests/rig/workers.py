"""An async function in a process of its own."""

import asyncio
import multiprocessing
import os
import signal
import traceback

from .host import process_group
from .servers import Running

_parent = None


class WorkerError(Exception):
    """The worker raised, with this traceback, or ended without answering."""


def loop_factory():
    """What makes event loops: uvloop if AIOLOCKS_TEST_UVLOOP is 1."""
    if os.environ.get("AIOLOCKS_TEST_UVLOOP") == "1":
        import uvloop

        return uvloop.new_event_loop
    return asyncio.new_event_loop


async def _read(pipe):
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := pipe.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    # uvloop leaves a descriptor that it has watched non-blocking, and a message may come in pieces.
    os.set_blocking(descriptor, True)
    return pipe.recv()


def send(value):
    """In a worker: pass a value to the parent's `Worker.receive`. Blocks while much is unread."""
    _parent.send(("message", value))


async def receive():
    """In a worker: the next value from the parent's `Worker.send`."""
    return await _read(_parent)


def _main(pipe, group, function, args, keywords):
    global _parent
    _parent = pipe
    os.setpgid(0, group)
    try:
        with asyncio.Runner(loop_factory=loop_factory()) as runner:
            result = runner.run(function(*args, **keywords))
        pipe.send(("result", result))
    except BaseException:
        pipe.send(("error", traceback.format_exc()))


class Worker(Running):
    """Runs the module-level `function(*args, **keywords)` in a new interpreter, until the block ends."""

    def __init__(self, function, /, *args, **keywords):
        self._call = (function, args, keywords)
        self.messages = []

    def _open(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._stack.enter_context(self._pipe)
        self._process = context.Process(target=_main, args=(theirs, process_group(), *self._call))
        with theirs:
            self._process.start()
        self.pid = self._process.pid
        self._stack.callback(self.kill)

    def send(self, value):
        self._pipe.send(value)

    async def _next(self):
        try:
            kind, value = await _read(self._pipe)
        except EOFError, ConnectionResetError:
            return "ended", None
        if kind == "error":
            raise WorkerError(value)
        return kind, value

    async def receive(self, timeout=30):
        """The next value that the worker sent."""
        async with asyncio.timeout(timeout):
            kind, value = await self._next()
        if kind != "message":
            raise WorkerError(f"worker {self.pid} ended without sending more")
        return value

    async def __aiter__(self):
        """The values that the worker sends, until it returns or is killed."""
        while (item := await self._next())[0] == "message":
            yield item[1]
        if item[0] == "result":
            self._result = item[1]

    async def result(self, timeout=60):
        """What the function returned. Values not yet received are put in `messages`."""
        async with asyncio.timeout(timeout):
            if not hasattr(self, "_result"):
                self.messages += [value async for value in self]
        if not hasattr(self, "_result"):
            raise WorkerError(f"worker {self.pid} ended without a result")
        return self._result

    def kill(self):
        self._process.kill()
        self._process.join()

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)
