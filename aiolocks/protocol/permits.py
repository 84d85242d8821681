"""Changes to a semaphore's limit, which for a counting semaphore is its count."""

from collections.abc import Callable
from typing import Any

from aiolocks.protocol import layout, registry
from aiolocks.protocol.call import Call, Effect, is_yes


def _change[T](
    field: bytes, decode: Callable[[Any], T], verb: bytes, number: int = 0, seed: int | None = None
) -> Call[T]:
    arguments = verb, number, layout.NONE if seed is None else seed
    return Call(registry.PERMITS, field, Effect.WRITES_ONCE, decode, arguments)


def set_limit(field: bytes, limit: int) -> Call[bool]:
    return _change(field, is_yes, b"set", limit)


def set_if_unset(field: bytes, limit: int) -> Call[bool]:
    return _change(field, is_yes, b"seed", limit)


def unset(field: bytes) -> Call[bool]:
    """The answer says whether it had a limit."""
    return _change(field, is_yes, b"unset")


def add(field: bytes, permits: int, seed: int | None) -> Call[bool]:
    """One that has no count starts from `seed`."""
    return _change(field, is_yes, b"add", permits, seed)


def drain(field: bytes, seed: int | None) -> Call[int]:
    """The answer is how many free permits were taken."""
    return _change(field, int, b"drain", 0, seed)
