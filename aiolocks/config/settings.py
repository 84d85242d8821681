"""The client's keywords that are plain values, with their defaults and limits."""

from dataclasses import dataclass
from typing import Final

from aiolocks import arguments

MIN_WATCHDOG_LEASE: Final = 0.1
MAX_OUTAGE_TIMEOUT: Final = 300


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a client treats its deployment. Durations may be timedeltas, and are kept as seconds.

    Each field is also a query option of a URL, read according to its type.
    """

    namespace: str = "aiolocks"
    watchdog_lease: float = 30.0
    outage_timeout: float = 10.0
    replicas: int | None = None
    restart_grace: float = 3.0
    allow_eviction: bool = False
    replica_timeout: float = 0.5

    def __post_init__(self) -> None:
        arguments.text(self.namespace, "namespace")
        if not self.namespace.isprintable() or set(self.namespace) & set(" {}*?[]\\"):
            raise ValueError(
                "namespace must have no whitespace, control characters, braces or any of * ? [ ] \\, "
                f"not {self.namespace!r}"
            )

        for name in ("watchdog_lease", "outage_timeout", "restart_grace", "replica_timeout"):
            object.__setattr__(self, name, arguments.seconds(getattr(self, name), name))
        if self.watchdog_lease < MIN_WATCHDOG_LEASE:
            raise ValueError(
                f"watchdog_lease must be at least {MIN_WATCHDOG_LEASE} seconds, not {self.watchdog_lease}"
            )
        if not 0 < self.outage_timeout <= MAX_OUTAGE_TIMEOUT:
            raise ValueError(
                f"outage_timeout must be more than 0 and at most {MAX_OUTAGE_TIMEOUT} seconds, "
                f"not {self.outage_timeout}"
            )
        if self.replica_timeout == 0:
            raise ValueError("replica_timeout must be more than 0 seconds")
        # WAIT counts whole milliseconds, and takes 0 to mean for ever.
        object.__setattr__(self, "replica_timeout", max(self.replica_timeout, 0.001))

        if self.replicas is not None:
            arguments.integer(self.replicas, "replicas", 0)
        if not isinstance(self.allow_eviction, bool):
            raise TypeError(f"allow_eviction must be a bool, not {type(self.allow_eviction).__name__}")
