"""The arithmetic of leases. No I/O.

A client trusts only its own clock. When Redis confirms a request for some term, the client counts that
term from the moment it *sent* the request, and keeps a margin.
"""

import math
from functools import lru_cache
from typing import Final

from aiolocks.protocol import layout

QUEUE_TTL: Final = 3.0  # a waiting claim's term: short, so that a frozen waiter cannot sit on a grant
DRIFT: Final = 0.01  # between the client's clock and the server's
STOPPING_TIME: Final = 0.025  # for a holder to be stopped before anyone else can enter


def safe_duration(term: float) -> float:
    """How long after sending a request for `term` the client may count on it."""
    return term * (1 - DRIFT) - min(term / 10, STOPPING_TIME)


def term_covering(seconds: float) -> float:
    """A term whose safe duration is at least `seconds`."""
    return (seconds + STOPPING_TIME) / (1 - DRIFT)


def timer_slack(term: float) -> float:
    """About a thirtieth. It is a power of two, so that ever new terms share the watchdog's slots."""
    return 2.0 ** math.floor(math.log2(term / 30))


class LeasePolicy:
    """A lease, whether the watchdog renews it, and the age by which the hold must have ended regardless."""

    __slots__ = (
        "lease", "max_hold", "notice", "packed", "renew_after", "renews", "safe_duration", "timer_slack",
    )  # fmt: skip

    def __init__(self, lease: float, renews: bool) -> None:
        self.max_hold = math.inf
        self.lease = lease
        self.renews = renews
        self.packed = layout.micros(lease)
        self.safe_duration = safe_duration(lease)
        self.renew_after = lease / 3 if renews else self.safe_duration  # until the watchdog has work to do
        self.timer_slack = timer_slack(lease)  # that work may be done this much sooner, to share a batch
        self.notice = lease / 6  # a holder that is going to lose it gets this long to clean up


@lru_cache(maxsize=256)
def fixed(lease: float) -> LeasePolicy:
    return LeasePolicy(lease, renews=False)


def capped(policy: LeasePolicy, max_hold: float) -> LeasePolicy:
    """The same policy for a hold that must end by the age `max_hold`."""
    if max_hold >= policy.max_hold:
        return policy
    policy = LeasePolicy(min(policy.lease, max_hold), policy.renews)
    policy.max_hold = max_hold
    return policy


def restoring(left: float) -> LeasePolicy:
    """A renewal that adds nothing to a lease with `left` to run, but makes sure that the server has it all.

    After a restart or a failover, the server may have an older deadline than the one it had confirmed.
    """
    policy = LeasePolicy(left / (1 - DRIFT) + STOPPING_TIME, renews=False)
    policy.safe_duration = -math.inf
    return policy


CHECKING: Final = restoring(0)  # a renewal that only asks whether the claim is still held
