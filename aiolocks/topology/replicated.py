"""Find the primary among a list of servers."""

from __future__ import annotations

from collections.abc import Sequence

from aiolocks.config import Endpoint
from aiolocks.errors import ConfigError
from aiolocks.link.handshake import read_info
from aiolocks.link.link import Primary
from aiolocks.link.wire import NotReady
from aiolocks.topology.survey import survey


class Replicated:
    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self._endpoints = endpoints
        self._found_one = False

    async def locate(self) -> Primary:
        answers = [(e, read_info(info)) for e, (info,) in await survey(self._endpoints, ("INFO",))]
        if any(info.get("cluster_enabled") == "1" for _, info in answers):
            return Primary(answers[0][0])
        # One server may be listed under two names.
        primaries = {info["run_id"]: endpoint for endpoint, info in answers if info["role"] == "master"}
        if len(primaries) > 1:
            problem = f"{' and '.join(map(str, primaries.values()))} are both primaries"
            if self._found_one:  # as they are for a moment in a failover by hand
                raise NotReady(problem)
            raise ConfigError(f"{problem}. A list of URLs is one primary and its replicas; or see RedLock")
        if not primaries:
            raise NotReady("none of the servers that answer is a primary")
        self._found_one = True
        # A replica that has never been in step has nothing to take over with.
        standby = any(
            info["role"] != "master" and info.get("master_link_down_since_seconds") != "-1"
            for _, info in answers
        )
        return Primary(primaries.popitem()[1], elected=True, standby=standby)
