"""Each example, run as a user would, on the embedded server and on a real one."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import environment  # noqa: F401
from tests.rig import Server

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, url=None):
    with subprocess.Popen(
        [sys.executable, EXAMPLES / f"{name}.py"],
        env=os.environ | ({"REDIS_URL": url} if url else {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            out, err = process.communicate(timeout=100)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, out, err


@pytest.fixture(scope="module")
def real():
    with Server(password="hunter2") as server:
        server.admin.set("theirs", "kept")
        yield server


@pytest.fixture(params=["embedded", "real"])
def example(request):
    """Gives what an example prints after naming its server. It must succeed, and leave nothing behind."""
    server = request.getfixturevalue("real") if request.param == "real" else None

    def output(name, logs=""):
        code, out, err = run(name, server and server.url)
        assert code == 0 and re.fullmatch(logs, err), out + err
        first, _, rest = out.partition("\n")
        assert (f"{server.host}:{server.port}" if server else "embedded server") in first
        assert "hunter2" not in out
        assert server is None or server.admin.keys() == [b"theirs"]
        return rest

    return output


def test_the_flash_sale_sells_exactly_the_stock_and_only_with_the_lock(example):
    sold = dict(re.findall(r"(?m)^(.+): +sold (\d+) of 200", example("flash_sale")))
    assert int(sold["aiolocks"]) == 200 < int(sold["No lock"])


@pytest.mark.slow
def test_a_thousand_duplicates_on_four_workers_refund_once(example):
    assert example("fastapi_refund").splitlines() == [
        "1000 submits at once, to 4 workers: 1000 x 200",
        "Different receipts: 1",
        "Refunds paid: 1",
    ]


def test_a_missing_page_is_rebuilt_once(example):
    assert example("aiohttp_cache").splitlines() == [
        "Cold cache: 90 requests got edition 1",
        "After it is dropped: 90 requests got edition 2",
        "The slow query ran 2 times, for 180 requests to 3 servers.",
    ]


def test_the_pool_keeps_its_limit_and_its_latch_survives_repeats_and_failures(example):
    complete, aborted, shares, rate, peak = example("worker_pool").splitlines()
    assert complete.startswith("batch-1: complete, with 12 of 12 pages")
    assert aborted == "batch-2: aborted, because b.example/broken failed 3 times"
    assert shares == "Partitions for each worker: [2, 2, 2]"
    requests, seconds = re.fullmatch(r"At 10 a second, (\d+) requests took (.*) s", rate).groups()
    assert int(requests) > 20 and float(seconds) >= 2
    assert peak.endswith("to one host: 2")


def test_one_host_runs_the_nightly_job_and_one_leads_at_a_time_on_every_run(example):
    for _ in range(2):  # the first run's hour-long hold must not reach the second
        out = example("nightly_and_leader")
        assert (out.count("sends the nightly report"), out.count("skips it")) == (1, 2)
        terms = re.findall(r"(\S+) leads\nShutting down \1\n\1 stops leading\n", out)
        assert sorted(terms) == ["web-1", "web-2", "web-3"]


def test_a_store_that_checks_tokens_refuses_a_frozen_holders_write(example):
    out = example("fencing", logs="The hold on 'account' was lost: .*\n")
    alice, bob = map(int, re.findall(r"has token (\d+), and reads 100", out))
    assert alice < bob
    assert out.splitlines()[-5:] == [
        "Bob writes 150: accepted",
        "Alice's process is thawed",
        "Alice writes 110: refused",
        "Alice gets LockLostError",
        "The balance is 150",
    ]


def test_one_of_two_deadlocked_services_gives_way_and_both_finish(example):
    out = example("deadlock", logs="Deadlock: .* gets DeadlockError\n")
    ((loser, error),) = re.findall(r"(\w+) gets DeadlockError: (.*)", out)
    assert "task 'billing' holds 'order:42' and waits for 'stock:7'" in error
    assert "task 'shipping' holds 'stock:7' and waits for 'order:42'" in error
    (winner,) = {"billing", "shipping"} - {loser}
    assert f"{winner} has both" in out and f"{loser} tries again with a MultiLock, and has both" in out


def test_an_unusable_url_is_one_line_with_no_password(real):
    code, out, err = run("fencing", real.url.replace("hunter2", "hunter3"))
    assert (code, out) == (1, "") and "refused the login" in err
    assert err.count("\n") == 1 and "hunter" not in err
