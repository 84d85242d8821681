"""Changes to a 64-bit counter."""

from aiolocks.protocol import registry
from aiolocks.protocol.call import Call, Effect, is_yes


def add(field: bytes, amount: int) -> Call[int]:
    """The answer is the sum."""
    return Call(registry.COUNTER, field, Effect.WRITES_ONCE, int, (b"add", amount))


def assign(field: bytes, value: int) -> Call[bool]:
    return Call(registry.COUNTER, field, Effect.WRITES_ONCE, is_yes, (b"set", value))


def compare_and_set(field: bytes, expected: int, value: int) -> Call[bool]:
    return Call(registry.COUNTER, field, Effect.WRITES_ONCE, is_yes, (b"swap", value, expected))


def delete(field: bytes) -> Call[bool]:
    """The answer says whether it had been set."""
    return Call(registry.COUNTER, field, Effect.WRITES_ONCE, is_yes, (b"delete",))
