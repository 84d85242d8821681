"""The client's own clock: the only one that a lease is judged by."""

import sys
import time
from collections.abc import Callable
from functools import partial

# Leases run on while the machine is suspended, so use a clock that does too.
now: Callable[[], float]
if sys.platform == "linux":
    now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    now = time.monotonic
