"""What a topology tells a link about the server to use."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from aiolocks.config import Endpoint

type Address = tuple[str, int]


class Status(Enum):
    """What is known of a replica that has not given its INFO."""

    UNASKED = "it has not been asked"
    SILENT = "it does not answer"
    REFUSED = "it refuses connections"
    LOADING = "it is loading its data"
    DOWN = "the topology has marked it down"


type Report = Status | dict[str, str]


@dataclass(frozen=True)
class Primary:
    """A primary, and the servers that its topology could promote in its place."""

    endpoint: Endpoint
    elected: bool = False  # a topology named it, and may name another
    replicas: Mapping[Address, Report] = field(default_factory=dict)
    # Asks a majority whether this is still the primary. None where there is nobody to ask.
    vouch: Callable[[], Awaitable[bool]] | None = None
    # How long after a promotion that majority may still name the old primary.
    news_delay: float = 2.0
