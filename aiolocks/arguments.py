"""Checks of users' arguments, made before anything is sent."""

import enum
from datetime import timedelta
from typing import Final

Duration = float | timedelta

MAX_NAME_BYTES: Final = 4096
MAX_LABEL_BYTES: Final = 1024
MAX_SECONDS: Final = 10 * 365 * 86400
MIN_LEASE: Final = 0.01
MAX_COUNT: Final = 10**15  # sums of counts stay exact in Lua's doubles


class Unset(enum.Enum):
    """Marks an omitted argument where None has a meaning of its own."""

    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<default>"


UNSET: Final = Unset.UNSET


def text(value: object, what: str = "name") -> bytes:
    """Encode a name or key. Different strings give different bytes."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    encoded = value.encode("utf-8", "surrogatepass")
    if not encoded:
        raise ValueError(f"{what} must not be empty")
    if len(encoded) > MAX_NAME_BYTES:
        raise ValueError(f"{what} is {len(encoded)} bytes long in UTF-8; the limit is {MAX_NAME_BYTES}")
    return encoded


def label(value: object) -> str:
    """Check a label, which may be any text that is short enough."""
    if not isinstance(value, str):
        raise TypeError(f"label must be a str, not {type(value).__name__}")
    if (size := len(value.encode("utf-8", "surrogatepass"))) > MAX_LABEL_BYTES:
        raise ValueError(f"label is {size} bytes long in UTF-8; the limit is {MAX_LABEL_BYTES}")
    return value


def seconds(value: object, what: str) -> float:
    """Read a duration of zero or more."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {type(value).__name__}")
    if not 0 <= value <= MAX_SECONDS:
        raise ValueError(f"{what} must be between 0 seconds and 10 years, not {value!r}")
    return float(value)


def term(value: object, what: str = "lease") -> float:
    """Read a duration above zero, rounded up to the shortest lease."""
    length = seconds(value, what)
    if length == 0:
        raise ValueError(f"{what} must be more than 0 seconds")
    return max(length, MIN_LEASE)


def integer(value: object, what: str, lowest: int, highest: int = MAX_COUNT) -> int:
    """Read a whole number within bounds."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if not lowest <= value <= highest:
        shown = value if value.bit_length() < 128 else f"a number of {value.bit_length()} bits"
        raise ValueError(f"{what} must be between {lowest} and {highest}, not {shown}")
    return int(value)
