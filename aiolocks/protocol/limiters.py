"""Asking a rate limiter for permits, and changing its window."""

import math
from functools import partial
from typing import Any

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import UNFINISHED, Call, Effect, Unfinished, is_yes, script_prefix
from aiolocks.protocol.resources import Demand, ResourceRequest


class RateRequest(ResourceRequest):
    """Permits that count against `rate` for `per` seconds once they are granted."""

    __slots__ = ()

    script = script_prefix(registry.LIMITER_ACQUIRE)


def permits(field: bytes, count: int, rate: int, per: float) -> RateRequest:
    limit = b"%d/%d" % (rate, math.ceil(per * 1e6))
    return RateRequest(field, Demand("rate_limiter", b"%d" % count, limit, consumes_permits=True))


def available(field: bytes, rate: int) -> Call[int]:
    """The answer is how many permits a caller with this rate could take without waiting."""
    return Call(registry.INSPECT, field, Effect.READS, partial(_read_available, rate), (0,))


def _read_available(rate: int, reply: Any) -> int | Unfinished:
    if reply == 0:
        return UNFINISHED
    _, waiting, _, _, offered, _, data = reply
    taken, paused_until = map(int, data.split()[:2] or (0, 0))
    return 0 if waiting or paused_until else max(rate - taken - int(offered), 0)


def pause(field: bytes, seconds: float) -> Call[bool]:
    return Call(registry.LIMITER, field, Effect.WRITES_ONCE, is_yes, (b"pause", layout.micros(seconds)))


def reset(field: bytes) -> Call[bool]:
    return Call(registry.LIMITER, field, Effect.WRITES_ONCE, is_yes, (b"reset",))
