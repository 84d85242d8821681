"""`aiolocks run`."""

import asyncio
import os
import shlex
import shutil
import signal
import sys

import pytest

from tests.cli.conftest import exists, finish
from tests.cli.terminal import Terminal
from tests.rig import until

# A leader that notes TERM and goes, leaving a child that ignores it. The child prints its pid.
STUBBORN = """trap 'echo term; exit 0' TERM; sh -c 'trap "" TERM; echo $$; exec sleep 100' & wait"""


def shell(script):
    return "job", "--", "sh", "-c", script


async def line(process):
    return (await asyncio.wait_for(process.stdout.readline(), 30)).decode().strip()


async def has_waiter(guard):
    return (await guard.info()).waiter_count


async def test_the_command_gets_the_token_its_input_and_its_arguments_and_gives_its_code(connect, launch):
    lock = connect().lock("job")
    script = 'echo $AIOLOCKS_TOKEN; cat; printf %s "$1"; exit 7'
    process = await launch("run", *shell(script), "sh", "$(exit) *; --wait")
    token = int(await line(process))
    assert [(holder.token, holder.task) for holder in (await lock.info()).holders] == [(token, "sh")]
    assert await finish(process, b"typed\n") == (7, "typed\n$(exit) *; --wait", "")
    assert not await lock.locked()


async def test_commands_exclude_each_other(connect, launch, tmp_path):
    (tmp_path / "count").write_text("0")
    lock, script = connect().lock("job"), "n=$(cat count); sleep 0.1; echo $((n + 1)) > count"

    async def all_waiting():
        return await has_waiter(lock) == 3

    async with lock:
        processes = [await launch("run", *shell(script), cwd=tmp_path) for _ in range(3)]
        await until(all_waiting, 60, every=0.05)
    assert [await finish(process) for process in processes] == [(0, "", "")] * 3
    assert (tmp_path / "count").read_text() == "3\n"


@pytest.mark.parametrize("time", ["600", "6e2", "9m60s"])
async def test_at_least_makes_a_late_host_busy(cli, connect, time):
    words = ("run", "--wait", "0", "--at-least", time, *shell("echo ran"))
    assert await cli(*words) == (0, "ran\n", "")
    assert 570 < (await connect().lock("job").info()).holders[0].remaining <= 600
    late = await cli(*words)
    assert (late.code, late.out) == (75, "") and late.err.startswith("aiolocks: 'job' was held, by ")


async def test_permits_let_that_many_run(connect, cli):
    pool, words = connect().semaphore("job", 2), ("run", "--permits", "2", "--wait", "0.1", *shell("true"))
    async with pool:
        assert (await cli(*words)).code == 0
        async with pool:
            assert (await cli(*words)).code == 75


async def test_a_program_that_cannot_start_gives_the_lock_back(connect, cli, tmp_path):
    (program := tmp_path / "program").write_bytes(b"\0\0")
    program.chmod(0o755)
    result = await cli("run", "job", "--", str(program))
    assert result.code == 126 and result.err.count("\n") == 1
    assert not await connect().lock("job").locked()


async def test_signals_reach_the_whole_group(connect, launch):
    child = """sh -c 'trap "echo child; exit" USR1; echo ready; while :; do sleep 0.05; done 2>/dev/null'"""
    process = await launch("run", *shell(f"trap : USR1; {child}; echo leader; exec sleep 100"))
    assert await line(process) == "ready"
    process.send_signal(signal.SIGUSR1)
    assert [await line(process), await line(process)] == ["child", "leader"]
    process.terminate()
    assert await finish(process) == (128 + signal.SIGTERM, "", "")
    assert not await connect().lock("job").locked()


async def test_a_signal_while_waiting_ends_the_wait(connect, launch):
    lock = connect().lock("job")
    async with lock:
        process = await launch("run", *shell("echo ran"))
        await until(lambda: has_waiter(lock), 30, every=0.05)
        process.terminate()
        assert await finish(process) == (128 + signal.SIGTERM, "", "")
        assert not await has_waiter(lock)


async def test_the_lock_is_held_until_background_children_have_ended(connect, launch):
    lock = connect().lock("job")
    process = await launch("run", *shell("sleep 100 & echo $$ $!; exit 3"))
    leader, child = map(int, (await line(process)).split())
    await until(lambda: not exists(leader))
    assert not await lock.try_lock(0.3)
    os.kill(child, signal.SIGKILL)
    assert (await finish(process)).code == 3 and not await lock.locked()


async def test_a_loss_stops_the_whole_group(connect, launch):
    process = await launch("run", *shell(STUBBORN))
    child = int(await line(process))
    await connect().lock("job").force_release()
    result = await finish(process)
    assert (result.code, result.out) == (76, "term\n") and not exists(child)
    assert result.err.startswith("aiolocks: The hold on 'job' was lost") and result.err.count("\n") == 1


async def test_when_cut_off_the_group_has_gone_before_the_next_holder_enters(
    connect, launch, proxy, config_file
):
    process = await launch("run", *shell(STUBBORN), config=config_file(proxy, lease=8))
    child = int(await line(process))
    proxy.silence()
    async with connect().lock("job", wait=30):
        assert not exists(child)
    assert (await finish(process))[:2] == (76, "term\n")


async def test_killing_the_wrapper_kills_the_group(launch):
    process = await launch("run", *shell(STUBBORN))
    await line(process)
    process.kill()
    assert await asyncio.wait_for(process.stdout.read(), 30) == b""  # ends once its last writer has gone


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
async def test_the_command_has_the_terminal_and_obeys_job_control(connect, server, config_file, start):
    script = 'echo go$((1 + 1)); while read -r word; do echo "<$word>"; done'
    words = [sys.executable, "-m", "aiolocks.cli", "run", "--config", config_file(server), *shell(script)]
    terminal = start(
        Terminal("bash", "--norc", "--noprofile", "--noediting", "+o", "history", "-io", "pipefail")
    )
    for ending in ("", " | cat"):  # in a pipeline it gets the terminal on asking
        terminal.type(shlex.join(words) + ending + "\n")
        await terminal.shows("go2")
        for keys, answer in [("one\n", "<one>"), ("\x1a", "Stopped"), ("fg\n", "aiolocks.cli")]:
            terminal.type(keys)
            await terminal.shows(answer)
        terminal.type("two\n")
        await terminal.shows("<two>")
        terminal.type("\x03")
        await terminal.shows("ready>")
        terminal.type("echo code $?\n")
        await terminal.shows("code 130")
        assert not await connect().lock("job").locked()


@pytest.mark.parametrize("words", [(), ("--permits", "2")], ids=["lock", "semaphore"])
async def test_a_label_is_shown_to_others_while_the_command_runs(connect, launch, cli, words):
    process = await launch("run", "--label", "backup of $HOME; é", *words, *shell("echo in; read x"))
    assert await line(process) == "in"
    assert [info.holders[0].label async for info in connect().scan()] == ["backup of $HOME; é"]
    assert (await finish(process, b"\n")).code == 0

    refused = await cli("run", "--label", "x" * 1025, *words, *shell("echo in"))
    assert (refused.code, refused.out) == (2, "") and "label is 1025 bytes long" in refused.err
