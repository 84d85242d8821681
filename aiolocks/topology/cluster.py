"""Learn which node of a cluster has each slot, and which nodes could take a primary's place."""

import random
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from redis.crc import key_slot

from aiolocks.config import Endpoint
from aiolocks.link.failures import CannotConnect, NotReady
from aiolocks.link.handshake import read_info
from aiolocks.link.primary import Address, Primary, Status
from aiolocks.topology.survey import survey

SLOTS = 16384

_SHARDS_FOR_A_MAJORITY = 3
_UNANSWERED_FOR = 5000  # milliseconds; a replica that ignores its primary's ping for so long is down


def _address(node: list[Any], asked: Endpoint) -> Address:
    return (node[0] or b"").decode() or asked.address[0], node[1]


class _Node:
    """A line of CLUSTER NODES."""

    def __init__(self, line: str) -> None:
        self.id, places, flags, self.follows, ping_sent, pong_received, _, _, *slots = line.split()
        place, self._name = f"{places},".split(",")[:2]  # ip:port@bus,hostname
        self.ip, _, port = place.partition("@")[0].rpartition(":")
        self._port, self.flags, self.has_slots = int(port), set(flags.split(",")), bool(slots)
        self.ping_sent, self.pong_received = int(ping_sent), int(pong_received)

    def address(self, by_name: bool) -> Address:
        return self._name if by_name and self._name else self.ip, self._port

    @property
    def is_suspected(self) -> bool:
        return bool(self.flags & {"fail", "fail?", "noaddr"})

    @property
    def is_primary(self) -> bool:
        return "master" in self.flags and self.has_slots


def _read_nodes(reply: bytes) -> list[_Node]:
    return [_Node(line) for line in reply.decode().splitlines()]


async def locate_node(endpoint: Endpoint) -> Primary:
    """Ask a node which others the cluster could promote in its place."""
    try:
        ((_, (reply,)),) = await survey([endpoint], ("CLUSTER", "NODES"))
    except CannotConnect as error:  # no reason to fail at once: its replica may be about to take over
        raise NotReady(str(error)) from None
    nodes = _read_nodes(reply)
    own = next(node for node in nodes if "myself" in node.flags)
    by_name, latest = own.ip != endpoint.host, max(node.pong_received for node in nodes)

    def status(node: _Node) -> Status:
        ignores_pings = 0 < node.ping_sent < latest - _UNANSWERED_FOR
        return Status.DOWN if node.is_suspected or ignores_pings else Status.UNASKED

    # For seconds after a failover, the old primary passes for an empty one.
    replicas = [node for node in nodes if node.follows == own.id] or [
        node for node in nodes if node.flags == {"master"} and not node.has_slots
    ]
    others = [endpoint.at(*node.address(by_name)) for node in nodes if node.is_primary and node is not own]
    vouch = partial(_vouch, own.id, others) if len(others) + 1 >= _SHARDS_FOR_A_MAJORITY else None
    return Primary(endpoint, True, {node.address(by_name): status(node) for node in replicas}, vouch)


async def _vouch(node_id: str, others: list[Endpoint]) -> bool:
    """Whether most primaries, itself included, take a node for a healthy primary, and none for a replica."""
    answers = await survey(others, ("CLUSTER", "NODES"))
    views = [node for _, (reply,) in answers for node in _read_nodes(reply) if node.id == node_id]
    votes = 1 + sum(not view.is_suspected for view in views)
    return all(view.is_primary for view in views) and votes > (len(others) + 1) / 2


class SlotMap:
    """Finds the node that has each of `keys`, starting from the seeds."""

    def __init__(self, seed: Endpoint, others: Sequence[Endpoint], keys: Sequence[bytes]) -> None:
        self.template = seed
        self._seeds = {endpoint.address for endpoint in (seed, *others)}
        self._known = {seed.address}
        self._slots = [key_slot(key) for key in keys]
        self.primaries: list[Address | None] = [None] * SLOTS  # by slot, as last read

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
        self._known = {_address(node, asked) for _, _, *nodes in ranges for node in nodes} or self._known
        self.primaries = [None] * SLOTS
        for first, last, primary, *_ in ranges:
            self.primaries[first : last + 1] = [_address(primary, asked)] * (last + 1 - first)
        return [self.primaries[slot] for slot in self._slots]
