"""A process that runs one release of aiolocks, and whatever code a test sends it."""

import ast
import inspect
import sys
import traceback
from pathlib import Path

from tests.rig import workers

PRELUDE = """
import asyncio, aiolocks

async def visit(guard):
    async with guard as hold:
        return hold.token

inside = set()

async def stay(guard):
    try:
        async with guard:
            inside.add(asyncio.current_task())
            await asyncio.Event().wait()
    except aiolocks.LockLostError as error:
        return error.reason

async def increment(guard, path, times):
    tokens = []
    for _ in range(times):
        async with guard as hold:
            with open(path) as file:
                count = int(file.read())
            await asyncio.sleep(0.002)
            with open(path, "w") as file:
                file.write(str(count + 1))
            tokens.append((count, hold.token))
    return tokens
"""


async def serve(folder):
    """`folder` holds the package to run."""
    sys.path.insert(0, folder)
    names = {}
    exec(PRELUDE, names)
    assert Path(names["aiolocks"].__file__).parent.parent == Path(folder)
    while True:
        code, values = await workers.receive()
        names |= values
        mode = "eval" if isinstance(ast.parse(code).body[0], ast.Expr) else "exec"
        try:
            compiled = compile(code, "<sent>", mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            result = eval(compiled, names)
            workers.send((await result if compiled.co_flags & inspect.CO_COROUTINE else result, None))
        except Exception:
            workers.send((None, traceback.format_exc()))


class Peer(workers.Worker):
    def __init__(self, folder):
        super().__init__(serve, str(folder))

    async def __call__(self, code, **values):
        """Run a statement, or give the value of an expression, with these `values` as variables."""
        self.send((code, values))
        result, error = await self.receive()
        assert error is None, error
        return result
