"""Learn which node of a cluster has each slot."""

from __future__ import annotations

import bisect
import random
from collections.abc import Collection, Sequence
from typing import Any

from redis.crc import key_slot

from aiolocks.config import Endpoint
from aiolocks.link.handshake import read_info
from aiolocks.link.link import Primary
from aiolocks.link.wire import NotReady
from aiolocks.topology.survey import Address, any_standby, survey

_WITHOUT_SLOTS = 8  # words in a line of CLUSTER NODES


def _address(node: list[Any], asked: Endpoint) -> Address:
    return (node[0] or b"").decode() or asked.address[0], node[1]


def _listed_at(row: list[bytes], by_name: bool) -> Address:
    """Read `ip:port@bus,hostname` in a line of CLUSTER NODES."""
    place, name = f"{row[1].decode()},".split(",")[:2]
    ip, _, port = place.partition("@")[0].rpartition(":")
    return name if by_name and name else ip, int(port)


async def locate_node(endpoint: Endpoint, with_info: bool) -> Primary:
    """Ask a node whether it has a replica that the cluster would promote."""
    questions = [("CLUSTER", "NODES"), ("CLUSTER", "SLOTS"), *[("INFO", "replication")] * with_info]
    try:
        ((_, (nodes, ranges, *info)),) = await survey([endpoint], *questions)
    except NotReady as error:  # even a refusal: its replica may be about to take over
        raise NotReady(str(error)) from None
    rows = [line.split() for line in nodes.splitlines()]
    own = next(row for row in rows if b"myself" in row[2])
    myself = own[0]
    alive = any(row[3] == myself and b"fail" not in row[2].split(b",") for row in rows)
    # SLOTS leaves out a replica that has no data yet, but also one whose first data is not yet gossiped.
    has_data = any(primary[2] == myself and replicas for _, _, primary, *replicas in ranges)
    first_sync = any(read_info(reply)["connected_slaves"] != "0" for reply in info)
    standby = has_data or (alive and not first_sync)
    if with_info and not standby:  # for seconds after a failover, the old primary passes for an empty one
        by_name = _listed_at(own, by_name=False)[0] != endpoint.host
        empty = [row for row in rows if row[2] == b"master" and len(row) == _WITHOUT_SLOTS]
        standby = await any_standby([endpoint.at(*_listed_at(row, by_name)) for row in empty])
    return Primary(endpoint, elected=True, standby=standby)


class SlotMap:
    def __init__(self, seed: Endpoint, others: Sequence[Endpoint], keys: Sequence[bytes]) -> None:
        self.template = seed
        self._seeds = {endpoint.address for endpoint in (seed, *others)}
        self._known = {seed.address}
        self._slots = [key_slot(key) for key in keys]

    async def read(self, avoid: Collection[Address]) -> list[Address | None]:
        """Give the primary of each key, as the best informed of a few nodes sees it."""
        known, self._known = self._known, self._known | self._seeds
        candidates = list(known - set(avoid) or self._known)
        chosen = [
            self.template.at(*address) for address in random.sample(candidates, min(3, len(candidates)))
        ]
        answers = await survey(chosen, ("CLUSTER", "INFO"), ("CLUSTER", "SLOTS"))

        def freshness(answer: tuple[Endpoint, list[Any]]) -> tuple[bool, int]:
            info = read_info(answer[1][0])
            return info["cluster_state"] == "ok", int(info["cluster_current_epoch"])

        asked, (_, ranges) = max(answers, key=freshness)
        ranges.sort(key=lambda entry: entry[0])
        self._known = {_address(node, asked) for _, _, *nodes in ranges for node in nodes} or self._known
        starts = [entry[0] for entry in ranges]

        def primary_of(slot: int) -> Address | None:
            index = bisect.bisect_right(starts, slot) - 1
            return _address(ranges[index][2], asked) if index >= 0 and slot <= ranges[index][1] else None

        return [primary_of(slot) for slot in self._slots]
