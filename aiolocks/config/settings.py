"""Everything a client is told about its deployment."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Final, Literal, get_args

from aiolocks import arguments
from aiolocks.config.endpoint import Endpoint
from aiolocks.config.saving import save

Mode = Literal["single", "replicated", "sentinel", "cluster"]

MIN_WATCHDOG_LEASE: Final = 0.1
MAX_OUTAGE_TIMEOUT: Final = 300


@dataclass(frozen=True)
class Config:
    """A deployment and the client's settings. Durations may be timedeltas, and are kept as seconds.

    `endpoints` is the server, the replicated servers, the sentinels or the cluster's seeds. Under
    Sentinel, `primary` has the data servers' login, TLS and database: call its `at` with an address.
    """

    mode: Mode
    endpoints: tuple[Endpoint, ...]
    service: str | None = None
    primary: Endpoint | None = None
    namespace: str = "aiolocks"
    watchdog_lease: float = 30.0
    outage_timeout: float = 10.0
    replicas: int | None = None
    restart_grace: float = 3.0
    allow_eviction: bool = False
    replica_timeout: float = 0.5

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}")
        if not self.endpoints or (self.mode == "single" and len(self.endpoints) > 1):
            raise ValueError(f"mode {self.mode!r} cannot have {len(self.endpoints)} endpoints")
        if not (self.mode == "sentinel") == bool(self.service) == bool(self.primary):
            raise ValueError("mode 'sentinel', service and primary go together")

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

    def to_yaml(self, path: str | os.PathLike[str] | None = None) -> str:
        """This as a Redisson YAML file, passwords included. With `path`, also write it, with mode 0600.

        Raises ConfigError if a file cannot say it all, as with `memory://` or a credential provider.
        """
        return save(self, path, is_json=False)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Like `to_yaml`, in JSON."""
        return save(self, path, is_json=True)
