"""The command, in a process of its own or in this one."""

import asyncio
import contextlib
import os
import sys
from functools import partial
from typing import NamedTuple

import pytest

from aiolocks.cli.commands import dispatch
from tests.rig.host import process_group

SETTINGS = ("AIOLOCKS_URL", "REDIS_URL", "AIOLOCKS_NAMESPACE")


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def environment(monkeypatch, pytestconfig):
    """Names no server, and lets child processes share compiled code: compiling is most of their time."""
    for name in (*SETTINGS, "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    if sys.dont_write_bytecode:
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(pytestconfig.rootpath / ".pytest_cache" / "bytecode"))


@pytest.fixture
def here(capsys):
    """`here(*words)` runs the command in this process, for a test that is not async."""
    return lambda *words: Result(dispatch([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture
def config_file(tmp_path, namespace):
    def write(server, lease=30):
        path = tmp_path / "redisson.yaml"
        path.write_text(
            f"singleServerConfig: {{address: '{server.url}'}}\n"
            f"lockWatchdogTimeout: {round(lease * 1000)}\n"
            f"aiolocks: {{namespace: {namespace}, restartGrace: 0}}\n"
        )
        return str(path)

    return write


@pytest.fixture
async def launch(server, config_file):
    """`await launch(subcommand, *words)` is a running command, on `server` and in the test's namespace."""
    processes = []

    async def process(subcommand, *words, config=None, **keywords):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        command = [
            sys.executable,
            "-m",
            "aiolocks.cli",
            subcommand,
            "--config",
            config or config_file(server),
        ]
        join_group = partial(os.setpgid, 0, process_group())  # uvloop has no `process_group`
        options = pipes | keywords | {"preexec_fn": join_group}
        processes.append(await asyncio.create_subprocess_exec(*command, *words, **options))
        return processes[-1]

    yield process
    for started in processes:
        with contextlib.suppress(ProcessLookupError):
            started.kill()
        await started.communicate()


async def finish(process, typed=b""):
    if process.stdin and process.stdin.is_closing():  # it has ended, and uvloop refuses even an empty write
        typed = None
    out, err = await asyncio.wait_for(process.communicate(typed), 60)
    return Result(process.returncode, (out or b"").decode(), err.decode())


@pytest.fixture
def cli(launch):
    """`await cli(subcommand, *words)` runs it to its end."""

    async def run(*words, typed=b"", **keywords):
        return await finish(await launch(*words, **keywords), typed)

    return run


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
