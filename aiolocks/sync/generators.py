"""Frees a blocking hold whose generator was dropped in a reference cycle.

That is what a framework does to a streamed response whose caller has gone, and to a dependency whose
request was cancelled while it waited. The context that acquired the hold may be in the same cycle, or be
kept by an idle thread, so its owner does not seem to have ended.
Only a collection closes the generator, and `holds/garbage.py` sees that there is one.
"""

import inspect
import weakref
from contextvars import Context
from types import FrameType

from aiolocks import clock
from aiolocks.holds.garbage import collector
from aiolocks.holds.state import HoldState


def is_inside_one(frame: FrameType | None) -> bool:
    """Whether this frame, or one of its callers, is a generator's."""
    while frame is not None and not frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    return frame is not None


def watch(hold: HoldState) -> None:
    """In the loop: have garbage collected once in each lease, for as long as this is held."""
    claimant = hold.scope.claimant
    lease = claimant.scheduler.renewed.lease
    clock.call_later(claimant.loop, lease / 3, _check, weakref.ref(hold), lease, context=Context())


def _check(reference: weakref.ref[HoldState], lease: float) -> None:
    if (hold := reference()) is not None and hold.count and hold.reason is None:
        collector.run_within(0.9 * lease)
        watch(hold)
