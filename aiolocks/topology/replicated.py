"""Find the primary among a list of servers.

With three or more, a primary goes without a replica only while most of the list is that primary and its
followers, which cannot be so on both sides of a partition. With two there is no majority to be had, so it
waits for a server that has fallen silent.
"""

from collections.abc import Sequence

from aiolocks.config import Endpoint
from aiolocks.errors import ConfigError
from aiolocks.link.failures import NotReady
from aiolocks.link.handshake import read_info
from aiolocks.link.primary import Address, Primary, Report, Status
from aiolocks.link.replicas import follows, status_of
from aiolocks.topology.survey import roll_call


class Replicated:
    """A list of URLs: one primary and its replicas."""

    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self._endpoints = list({endpoint.address: endpoint for endpoint in endpoints}.values())
        self._primary: Endpoint | None = None
        self._passed_over: set[Address] = set()  # silent ever since this primary was found

    async def locate(self) -> Primary:
        replies, failures = await roll_call(self._endpoints, ("INFO",))
        answers = [(endpoint, read_info(info)) for endpoint, (info,) in replies]
        if any(info.get("cluster_enabled") == "1" for _, info in answers):
            return Primary(answers[0][0])
        # One server may be listed under two names.
        servers = {info.get("run_id", str(endpoint)): (endpoint, info) for endpoint, info in answers}.values()
        primaries = {endpoint: info for endpoint, info in servers if info["role"] == "master"}
        if len(primaries) > 1:
            problem = f"{' and '.join(map(str, primaries))} are both primaries"
            if self._primary is not None:  # as they are for a moment in a failover by hand
                raise NotReady(problem)
            raise ConfigError(f"{problem}. A list of URLs is one primary and its replicas; or see RedLock")
        if not primaries:
            raise NotReady("none of the servers that answer is a primary")
        ((primary, primary_info),) = primaries.items()

        others: dict[Address, Report] = {e.address: info for e, info in servers if e is not primary}
        others |= {endpoint.address: status_of(error) for endpoint, error in failures.items()}
        silent = {address for address, report in others.items() if report is Status.SILENT}
        self._passed_over = self._passed_over & silent if primary == self._primary else silent
        self._primary = primary
        if len(others) > 1:
            sure = (
                1 + sum(follows(report, primary_info) for report in others.values()) > (1 + len(others)) / 2
            )
        else:
            sure = silent <= self._passed_over
            others |= dict.fromkeys(self._passed_over, Status.DOWN)

        async def vouch() -> bool:
            return sure

        # The servers speak for themselves, so their word is never out of date.
        return Primary(primary, elected=True, replicas=others, vouch=vouch, news_delay=0)
