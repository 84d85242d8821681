"""Run worker processes through random faults, and check their history against the promises.

The seed fixes the faults and the workers' choices, but not their timing. The exit status is 1 if a
promise was broken, and the history is then kept.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from . import campaign
from .faults import BLIPS, ON_SERVERS, ON_WORKERS
from .stage import DEPLOYMENTS

KINDS = sorted({*ON_WORKERS, *BLIPS}.union(*ON_SERVERS.values()))

parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
parser.add_argument("--deployment", choices=DEPLOYMENTS, default="single")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--seconds", type=float, default=30)
parser.add_argument("--faults", nargs="+", choices=KINDS, default=(), metavar="KIND", help=", ".join(KINDS))
parser.add_argument("--check", type=Path, metavar="DIRECTORY", help="only check a history that was kept")
options = parser.parse_args()
if unfit := set(options.faults) - {*ON_WORKERS, *BLIPS, *ON_SERVERS[options.deployment]}:
    parser.error(f"the {options.deployment} deployment has no fault {min(unfit)}")
if options.check and not any(options.check.glob("*.events")):
    parser.error(f"{options.check} holds no history")

directory = options.check or Path(tempfile.mkdtemp(prefix="campaign-"))
if not options.check:
    print(f"{options.deployment}, seed {options.seed}, logging to {directory}", flush=True)
    campaign.run(options.deployment, options.seed, options.seconds, directory, options.faults)
checker = campaign.check(directory)
print(campaign.summary(checker))
if not checker.violations and not options.check:
    shutil.rmtree(directory)
sys.exit(bool(checker.violations))
