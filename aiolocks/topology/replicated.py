"""Find the primary among a list of servers."""

from __future__ import annotations

from collections.abc import Sequence

from aiolocks.config import Endpoint
from aiolocks.errors import ConfigError
from aiolocks.link.handshake import is_standby, read_info
from aiolocks.link.link import Primary
from aiolocks.link.wire import NotReady
from aiolocks.topology.survey import roll_call


class Replicated:
    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self._endpoints = endpoints
        self._primary: Endpoint | None = None
        self._passed_over: set[Endpoint] = set()  # silent ever since this primary was found

    async def locate(self) -> Primary:
        replies, unknown = await roll_call(self._endpoints, ("INFO",))
        self._passed_over &= unknown
        answers = [(endpoint, read_info(info)) for endpoint, (info,) in replies]
        if any(info.get("cluster_enabled") == "1" for _, info in answers):
            return Primary(answers[0][0])
        # One server may be listed under two names.
        primaries = {info["run_id"]: endpoint for endpoint, info in answers if info["role"] == "master"}
        if len(primaries) > 1:
            problem = f"{' and '.join(map(str, primaries.values()))} are both primaries"
            if self._primary is not None:  # as they are for a moment in a failover by hand
                raise NotReady(problem)
            raise ConfigError(f"{problem}. A list of URLs is one primary and its replicas; or see RedLock")
        if not primaries:
            raise NotReady("none of the servers that answer is a primary")
        (primary,) = primaries.values()
        if primary != self._primary:
            self._primary, self._passed_over = primary, unknown
        # One that has fallen silent may have been promoted.
        standby = bool(unknown - self._passed_over) or any(is_standby(info) for _, info in answers)
        return Primary(primary, elected=True, standby=standby)
