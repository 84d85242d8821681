"""Show that the checks can fail: plant one fault at a time in a copy of the package, and see it caught.

The exit status is 1 if any goes unnoticed, or is noticed only by a check that is not meant for it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from .history import LEASE

ROOT = Path(__file__).parents[2]
SEEDS = 3  # a fault that needs a race may not meet it in one short campaign


class Check(NamedTuple):
    name: str
    commands: list  # arguments to Python, tried in turn
    finding: str  # a pattern for the part of the output that shows the fault was caught


def campaign(promises, faults, deployment="single", lease=3, seconds=40):
    """Most have a short lease, so that more holders outlast theirs."""
    command = ["-m", "tests.campaign", "--deployment", deployment, "--faults", *faults.split()]
    command += ["--lease", str(lease), "--seconds", str(seconds)]
    commands = [[*command, "--seed", str(seed)] for seed in range(1, SEEDS + 1)]
    return Check(f"campaign on {deployment}", commands, rf"^(?:{promises}) at [\d.]+: .*")


MODEL = Check(
    "model",
    # A fault may first crash a script, which is not the model's finding. So the later tries go on past that.
    [["-m", "pytest", *stop, "-q", "--tb=short", "tests/model/test_scripts.py"] for stop in (["-x"], [], [])],
    r"^tests/model/(?:model|queues|latches|stored)\.py:\d+: in \w+\n +assert .*",
)
SOAK = Check("soak", [["-X", "dev", "-m", "tests.campaign.soak", "--seconds", "20"]], r"^not flat: .*")


class Plant(NamedTuple):
    path: str
    right: str
    wrong: str
    check: Check

    def applied(self):
        """The text of its file, with the fault in."""
        text = (ROOT / "aiolocks" / self.path).read_text(encoding="utf-8")
        assert text.count(self.right) == 1, f"{self.path} has {self.right!r} {text.count(self.right)} times"
        return text.replace(self.right, self.wrong)


PLANTS = {
    # Notice comes before the next grant.
    "do-not-stop-a-lost-holder": Plant(
        "holds/block.py",
        "if (task := self.task) is None:\n            return\n",
        "if True:\n            return\n",
        campaign("exclusion", "cut"),
    ),
    "give-no-notice": Plant(
        "claims/leases.py",
        "self.notice = lease / 6",
        "self.notice = 0.01",
        campaign("exclusion", "cut", lease=6),
    ),
    "evict-without-waiting": Plant(
        "protocol/lua/evict.lua",
        "elseif claim.state == RESTING or claim.state == DETACHED then",
        "elseif true then",
        campaign("exclusion", "reset", lease=LEASE, seconds=20),
    ),
    # Data that may have lost holds grants nothing until their holders have heard.
    "skip-the-grace": Plant(
        "link/marks.py",
        "lost = not self._is_first_use(reading, server, greeting)",
        "lost = False",
        campaign("exclusion", "flush", lease=LEASE, seconds=25),
    ),
    "count-the-grace-from-the-restart": Plant(
        "link/marks.py",
        "lost = not self._is_first_use(reading, server, greeting)",
        "lost = greeting.uptime < self._config.restart_grace",
        campaign("exclusion", "late_restart", lease=LEASE, seconds=25),
    ),
    # A write counts when every replica that could be promoted has it.
    "skip-the-wait": Plant(
        "link/pipeline.py",
        "if confirmations and ",
        "if False and ",
        campaign("counts|exclusion", "partition", "list", seconds=25),
    ),
    "settle-for-one-replica": Plant(
        "link/link.py",
        "self._pipeline.write(batch, self.confirmations)",
        "self._pipeline.write(batch, min(self.confirmations, 1))",
        campaign("counts|exclusion", "failover", "sentinel"),
    ),
    "go-on-without-a-majority": Plant(
        "topology/replicated.py",
        "return sure\n",
        "return True\n",
        campaign("counts|exclusion", "partition", "list", seconds=80),
    ),
    "do-not-pause-behind-one-address": Plant(
        "link/replicas.py",
        "\n_PAUSE = ",
        "\n_PAUSE = 0 * ",
        campaign("counts|exclusion", "promote", "haproxy", seconds=60),
    ),
    "wait-once-for-each-write": Plant(
        "link/pipeline.py",
        "if self._waiting_for:\n                self._wait_next_for = confirmations",
        "if False:\n                pass",
        campaign("latency", "slow_replication", "list"),
    ),
    # Claims.
    "trust-a-late-grant": Plant(
        "claims/claim.py",
        "self.token, self.renewing = grant, self.policy",
        "self.token, self.renewing, self.valid_until = grant, self.policy, now() + waiting.safe_duration",
        campaign("exclusion|tokens", "freeze block"),
    ),
    "count-a-lease-from-the-reply": Plant(
        "claims/claim.py",
        "self.unanswered = None\n            self._enter(answer, sent_at",
        "self.unanswered = None\n            self._enter(answer, now()",
        campaign("exclusion|tokens", "freeze", seconds=60),
    ),
    "apply-a-resend-twice": Plant(
        "protocol/lua/counter.lua",
        "if receipt then return replay() end",
        "",
        campaign("counts", "drop_replies stale"),
    ),
    "reuse-a-relayed-token": Plant(
        "claims/claim.py", "self.token + 1", "self.token", campaign("tokens", "reset", seconds=20)
    ),
    "forget-a-cancelled-claim": Plant(
        "claims/attempt.py", "claim.end()", "claim.forget()", campaign("progress", "reset", seconds=20)
    ),
    "jump-the-queue": Plant(
        "protocol/lua/acquire.lua",
        "if r.turn == NONE or kind == 'T'",
        "if true",
        campaign("order", "flush_scripts", seconds=20),
    ),
    "overlook-relayed-tokens": Plant(
        "protocol/lua/list.lua", "claim.token + RELAY_CAP", "claim.token + 0", MODEL
    ),
    "take-tokens-from-the-clock-alone": Plant(
        "protocol/lua/token.lua", "last_token < now and now or last_token + 1", "now", MODEL
    ),
    "ignore-weights": Plant("protocol/lua/queue.lua", "r.used + claim.weight <=", "r.used + 1 <=", MODEL),
    "renew-a-lapsed-claim": Plant("protocol/lua/renew.lua", " or deadline <= now then", " then", MODEL),
    "break-a-back-link": Plant(
        "protocol/lua/list.lua", "touch(r, find(r, following)).previous = claim.previous", "", MODEL
    ),
    "hide-that-the-budget-ran-out": Plant("protocol/lua/queue.lua", "r.unsettled = true", "", MODEL),
    "keep-ended-claims": Plant(
        "claims/watchdog.py",
        "self.claims.pop(claim.id, None)",
        "vars(self).setdefault('ended', []).append(self.claims.pop(claim.id, None))",
        SOAK,
    ),
}


def catch(plant):
    """What its check found, or None."""
    with tempfile.TemporaryDirectory(prefix="planted-") as directory:
        copy = Path(directory)
        for folder in ("aiolocks", "tests"):
            shutil.copytree(ROOT / folder, copy / folder)
        shutil.copy(ROOT / "pyproject.toml", copy)
        (copy / "aiolocks" / plant.path).write_text(plant.applied(), encoding="utf-8")
        for command in plant.check.commands:
            # `-m` imports from the working directory first. The history goes when the copy does.
            environment = os.environ | {"TMPDIR": directory, "AIOLOCKS_MODEL_RUNS": "100"}
            run = subprocess.run(
                [sys.executable, *command], cwd=copy, env=environment, capture_output=True, text=True
            )
            if run.returncode == 1 and (found := re.search(plant.check.finding, run.stdout, re.MULTILINE)):
                return " ".join(found[0].split())
            if run.returncode:
                print(f"It failed in another way:\n{run.stdout[-1000:]}{run.stderr[-1000:]}")
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign.planted", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(PLANTS)}")
    parser.add_argument("--jobs", type=int, default=3, help="how many to try at once")
    options = parser.parse_args()
    names = options.names or list(PLANTS)
    if unknown := set(names) - set(PLANTS):
        parser.error(f"no fault is called {min(unknown)}")
    missed = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for name, found in zip(names, pool.map(catch, map(PLANTS.get, names)), strict=True):
            missed += found is None
            print(f"{name}: {'caught' if found else 'MISSED'} by the {PLANTS[name].check.name}")
            print(f"    {(found or '')[:150]}", flush=True)
    print(f"{len(names) - missed} of {len(names)} were caught")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
