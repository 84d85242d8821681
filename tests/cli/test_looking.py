"""ls, show, top and release."""

import asyncio
import io
import json
import os
import sys
import termios

import pytest
from rich.cells import cell_len
from rich.console import Console

from aiolocks import Holder, Info
from aiolocks.cli import views
from tests.cli.conftest import finish
from tests.cli.terminal import Terminal
from tests.rig import until

AWKWARD = "[bold]a\x1b[2J\x9b\u202e\n:smile:\ud800"
SPELT_OUT = r"[bold]a\x1b[2J\x9b\u202e\n:smile:\ud800"


@pytest.fixture
async def client(connect):
    """Holds "order:1" with one waiter, "a-quiet-one" and 2 of 3 permits of "pool"; and has a counter."""
    client, leave = connect(), asyncio.Event()

    async def stay(guard):
        async with guard:
            await leave.wait()

    guards = [client.fair_lock("order:1"), client.lock("a-quiet-one"), client.semaphore("pool", 3).using(2)]
    tasks = [asyncio.create_task(stay(guard), name="holder") for guard in guards]
    await until(guards[0].locked)
    tasks.append(asyncio.create_task(stay(guards[0]), name="waiter"))
    await client.atomic_long("pool").set(7)

    async def ready():
        return sum([info.holder_count + info.waiter_count async for info in client.scan()]) == 4

    await until(ready)
    yield client
    leave.set()
    await asyncio.gather(*tasks)


async def test_ls_lists_everything_with_its_holder(client, cli):
    rows = [line.split() for line in (await cli("ls")).out.splitlines()]
    assert [row[:4] for row in rows] == [
        ["NAME", "KIND", "HELD", "WAITING"],
        ["a-quiet-one", "lock", "1", "-"],
        ["order:1", "lock", "1", "1"],
        ["pool", "counter", "-", "-"],
        ["pool", "semaphore", "1", "-"],
    ]
    assert rows[2][-2].endswith(f":{os.getpid()}") and rows[2][-1] == "holder"

    (order,) = json.loads((await cli("ls", "order:*", "--json")).out)
    assert order["holders"][0]["token"] == (await client.lock("order:1").info()).holders[0].token
    assert [waiter["task"] for waiter in order["waiters"]] == ["waiter"]


async def test_show_gives_holders_and_waiters_of_every_kind_of_that_name(client, cli):
    summary, _, holder, waiter = (await cli("show", "order:1")).out.splitlines()
    assert summary == "order:1: lock, 1 holding, 1 waiting"
    assert str((await client.lock("order:1").info()).holders[0].token) in holder
    assert waiter.startswith("waits") and waiter.endswith("waiter")
    pools = json.loads((await cli("show", "pool", "--json")).out)
    assert {(info["kind"], info["value"]) for info in pools} == {("semaphore", 3), ("atomic_long", 7)}
    absent = await cli("show", "order:*")
    assert absent.code == 1 and "not in use" in absent.err


async def test_ls_and_show_give_labels_as_text_and_json_gives_them_exactly(connect, cli):
    async with connect().lock("job", label=AWKWARD):
        for words in ["ls"], ["show", "job"]:
            *_, titles, row = (await cli(*words)).out.splitlines()
            assert titles.endswith("LABEL") and row.endswith(SPELT_OUT)
        assert json.loads((await cli("ls", "--json")).out)[0]["holders"][0]["label"] == AWKWARD


@pytest.mark.parametrize("age", ["5400", "5400s", "90m", "1.5h", "1h30m", ".0625d"])
def test_ls_older_than_lists_only_what_has_been_held_that_long(here, server, monkeypatch, age):
    def held(name, *ages):
        holders = tuple(Holder("id", "host", 1, "task", age, 1.0, 1, 1, True) for age in ages)
        return Info(name, "lock", holders, (), len(holders), 0)

    async def scan(client, pattern):
        for info in held("young", 5399), held("old", 1, 5401), Info("count", "atomic_long", value=7):
            yield info

    monkeypatch.setattr("aiolocks.Client.scan", scan)
    listed = here("ls", "--url", f"{server.url}?restart_grace=0", "--json", "--older-than", age)
    assert [info["name"] for info in json.loads(listed.out)] == ["old"]


async def test_ls_older_than_goes_by_the_age_that_redis_gives(client, cli):
    assert len((await cli("ls", "--older-than", "0.01")).out.splitlines()) == 4  # all but the counter
    code, out, err = await cli("ls", "--older-than", "1h")
    assert (code, out) == (0, "") and "has been held for 1h00m" in err
    code, _, err = await cli("ls", "--older-than", "-5x")
    assert code == 2 and "'-5x' is not a length of time" in err


def test_names_hosts_and_tasks_are_shown_as_text():
    holder = Holder("id", AWKWARD, 1, AWKWARD, 1.0, 1.0, 1, 1, False)
    infos = [Info(AWKWARD, "lock", (holder,), (), 1, 0)]
    for text in (views.plain(views.listing(infos, None)), views.plain(views.details(infos))):
        assert text.count(SPELT_OUT) == 3 and text.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["x" * 300 + "end", "鍵" * 100 + "end"], ids=["narrow", "wide"])
@pytest.mark.parametrize("label", ["", "l" * 1024], ids=["bare", "labelled"])
def test_a_list_fits_80_columns_and_keeps_the_end_of_a_name(name, label):
    holder = Holder("id", "host" * 20, 1, "task", 86400.0, 1.0, 1, 1, False, label)
    infos = [Info(name, "semaphore", (holder,), (), 1, 10_000)]
    lines = views.plain(views.listing(infos, 80)).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert "end  semaphore" in lines[1]
    assert name in views.plain(views.listing(infos, None))


def test_a_narrow_terminal_gets_a_holders_whole_id():
    holder = Holder("0123456789abcdef.1234", "host" * 20, 1, "task", 1.0, 1.0, 1, 1, False)
    console = Console(width=80, record=True, file=io.StringIO())
    console.print(views.details([Info("pool", "semaphore", (holder,), (), 1, 0)]))
    text = console.export_text()
    assert holder.id in text and "task" in text and "…" not in text


async def test_top_follows_contention_and_leaves_the_terminal_as_it_was(client, server, config_file, start):
    words = ["top", "--config", config_file(server), "--interval", "0.1"]
    terminal = start(Terminal(sys.executable, "-m", "aiolocks.cli", *words))
    for text in ("4 in use, 3 holding, 1 waiting", "order:1", "a-quiet-one"):
        await terminal.shows(text)
    assert terminal.output.index(b"order:1") < terminal.output.index(b"a-quiet-one")
    asyncio.current_task().set_name("holder")
    async with client.lock(AWKWARD[:-8]):
        await terminal.shows(SPELT_OUT[:-13])
    assert not termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    terminal.type("q")
    await terminal.shows("\x1b[?1049l")
    await until(lambda: terminal.process.poll() == 0)
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO


async def test_a_closed_pipe_is_quiet(client, cli):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert await cli("ls", stdout=pipe) == (141, "", "")


async def test_release_shows_the_holder_and_evicts_it_only_on_a_yes(connect, cli):
    lock = connect().lock("stuck")
    hold = await lock.acquire()
    unanswered = await cli("release", "stuck")
    assert unanswered.code == 1 and str(hold.token) in unanswered.out and await lock.locked()
    assert (await cli("release", "stuck", typed=b"Y\r\n")).code == 0
    await asyncio.wait_for(hold.wait_lost(), 10)
    again = await cli("release", "stuck", "--yes")
    assert again.code == 1 and "nobody holds" in again.err


async def test_release_spares_a_holder_that_came_while_it_was_asking(connect, launch):
    lock = connect().fair_lock("stuck")
    async with lock:
        process = await launch("release", "stuck")
        await process.stderr.readuntil(b"[y/N]")
    async with lock:
        result = await finish(process, b"y\n")
        assert result.code == 1 and "changed hands" in result.err and await lock.locked()


async def test_release_takes_back_one_hold_of_a_semaphore(connect, cli):
    pool = connect().semaphore("pool", 2)
    kept, taken = await pool.acquire(), await pool.acquire()
    assert (await cli("release", "pool", "--id", taken.id, "--yes")).code == 0
    assert [holder.id for holder in (await pool.info()).holders] == [kept.id]
