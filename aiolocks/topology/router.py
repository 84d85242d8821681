"""Send each request to the primary that has its bucket, and keep that mapping true.

A client that has been idle for a while closes its connections and sends nothing, since some services bill
each command. Its next request connects afresh, so it relies on nothing that it knew before.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from aiolocks import clock
from aiolocks.config import Config, Endpoint
from aiolocks.errors import ConfigError, LockError, UnavailableError
from aiolocks.link.failures import NotReady
from aiolocks.link.link import Link
from aiolocks.link.primary import Address, Primary
from aiolocks.link.request import Request
from aiolocks.protocol import layout, marks
from aiolocks.tasks import ignore, spawn
from aiolocks.topology.cluster import SLOTS, SlotMap, locate_node
from aiolocks.topology.replicated import Replicated
from aiolocks.topology.sentinel import Sentinels
from aiolocks.topology.survey import survey

_RETRY = 0.02  # seconds
_SILENT_AFTER = 20.0  # seconds with no hold, waiter or call


class Router:
    """`links[bucket]` is the way to a bucket. It is one link, unless the server proves to be a cluster.

    Once a client has used another library's lock, entries for the cluster's slots follow the buckets'.

    `deliver` is given each message about claims. `recheck` is given a link whose claims must be checked now,
    and `has_holds` says whether any behind a link is held. The other callbacks report on a server.
    """

    def __init__(
        self,
        config: Config,
        client_id: bytes,
        deliver: Callable[[bytes], None],
        recheck: Callable[[Link], None],
        reconnected: Callable[[str, float], None],
        *,
        disconnected: Callable[[str], None] = ignore,
        data_lost: Callable[[str], None] = ignore,
        has_holds: Callable[[Link], bool] = lambda link: True,
    ) -> None:
        self.config = config
        self.clock = 0.0
        self.keys = layout.bucket_keys(config.namespace)
        self._client_id = client_id
        self.deliver, self.recheck, self.has_holds = deliver, recheck, has_holds
        self.disconnected, self.reconnected, self.data_lost = disconnected, reconnected, data_lost
        self._tasks: set[asyncio.Task[None]] = set()
        self._sentinels: Sentinels | None = None
        self._slots: SlotMap | None = None
        self._nodes: dict[Address, Link] = {}
        self._remapping: asyncio.Task[None] | None = None
        self._used_at: float | None = None  # on `clock`; None while it is silent
        self._closed = False

        locate: Callable[[], Awaitable[Primary]] = self._locate_seed
        if config.mode == "sentinel":
            self._sentinels = Sentinels(config, self._switched)
            locate = self._sentinels.locate
        elif config.mode == "replicated":
            locate = Replicated(config.endpoints).locate
        self._first = Link(self, locate, sharded=False)
        self._first.inbox.channels = {self.channels(self.keys[0], sharded=False)[:2]}
        self.links = [self._first] * layout.BUCKETS

    def send(self, request: Request, at_once: bool = False) -> None:
        request.born = self.clock
        if self._used_at != self.clock and not marks.is_sweep(request.command):
            self._note_use()
        self.links[request.bucket].send(request, at_once)

    def link_to(self, bucket: int) -> Link:
        """The way to a bucket or a slot. Ask for a slot's before sending anything there."""
        if bucket >= len(self.links):
            self.links += [self._first] * SLOTS
            if self._slots is not None:
                self._assign([None] * layout.BUCKETS, self._slots)
        return self.links[bucket]

    @property
    def is_cluster(self) -> bool:
        return self._slots is not None

    def all_links(self) -> list[Link]:
        return [self._first, *self._nodes.values()]

    def flush(self) -> None:
        for link in self.all_links():
            link.flush()

    def tick(self, elapsed: float) -> None:
        self.clock += elapsed
        for link in self.all_links():
            link.tick(elapsed)
        if any(link.is_stalled for link in self._nodes.values()):
            self.remap()

    def beat(self, needed: bool) -> bool:
        """Once a second: check the connections, which are `needed` while anything is held or waited for.

        Says whether background traffic is wanted.
        """
        if needed:
            self._note_use()
        if self._used_at is None:
            return False
        if self.clock - self._used_at > _SILENT_AFTER and all(link.idle for link in self.all_links()):
            self._used_at = None
            for link in self.all_links():
                link.hang_up()
            for task in self._tasks:
                task.cancel()
            return False
        for link in set(self.links):
            link.beat(needed)
        return True

    def close(self) -> list[asyncio.Task[None]]:
        """Close every connection, and give the tasks that are ending."""
        links = self.all_links()
        tasks = [*self._tasks, *(task for link in links for task in link.tasks)]
        self._slots, self._closed = None, True
        for link in links:
            link.close()
        for task in tasks:
            task.cancel()
        return tasks

    def disown(self) -> None:
        self._closed = True
        for link in self.all_links():
            link.disown()
        for wire in self._sentinels.wires if self._sentinels else ():
            wire.disown()

    def _note_use(self) -> None:
        if self._used_at is None and self._sentinels is not None and not self._closed:
            for endpoint in self._sentinels.endpoints:
                self._spawn(self._sentinels.listen(endpoint))
        self._used_at = self.clock

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = spawn(coroutine, "topology")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # What links ask.

    def keys_of(self, link: Link) -> list[bytes]:
        return [key for key, way in zip(self.keys, self.links, strict=False) if way is link]

    def channels(self, key: bytes, sharded: bool) -> marks.Channels:
        return marks.channels(self.config.namespace, key, self._client_id, sharded)

    # One primary.

    async def _locate_seed(self) -> Primary:
        seeds = self.config.endpoints
        return Primary(seeds[0] if len(seeds) == 1 else (await survey(seeds, ("PING",)))[0][0])

    def _switched(self, address: Address) -> None:
        if self._first.endpoint.address != address:
            self._first.drop(NotReady("Sentinel has named another primary"))

    # A cluster.

    def found_cluster(self, endpoint: Endpoint) -> None:
        self._slots = self._slots or SlotMap(endpoint, self.config.endpoints, self.keys)
        self.remap()

    def redirect(self, request: Request, said: str, link: Link) -> None:
        verb, _, target = said.split(" ", 2)
        host, _, port = target.rpartition(":")
        node = self._node((host or link.endpoint.address[0], int(port)), link.endpoint)
        request.asking = verb == "ASK"
        if not request.asking:
            self.links[request.bucket] = node
            self.remap()
        if self.clock - request.born > self.config.outage_timeout:
            request.answer(UnavailableError(f"The cluster's nodes keep redirecting to each other: {said}"))
        else:
            node.send(request)

    def retry(self, request: Request, said: str) -> None:
        """Send again, in a moment, a request whose keys are partly on one node and partly on another."""
        if self.clock - request.born > self.config.outage_timeout:
            request.answer(UnavailableError(f"The lock's cluster slot is still migrating: {said}"))
        else:
            request.asking = False
            clock.call_later(
                asyncio.get_running_loop(), _RETRY, lambda: self.links[request.bucket].send(request)
            )

    def remap(self) -> None:
        if self._slots is not None and (self._remapping is None or self._remapping.done()):
            self._remapping = self._spawn(self._remap(self._slots))

    def _node(self, address: Address, template: Endpoint) -> Link:
        if address not in self._nodes:
            endpoint = template.at(*address)
            link = self._nodes[address] = Link(self, partial(locate_node, endpoint), sharded=True)
            link.endpoint = endpoint
        return self._nodes[address]

    async def _remap(self, slots: SlotMap) -> None:
        down = [address for address, link in self._nodes.items() if link.failing or link.is_stalled]
        try:
            async with clock.timeout(2):
                addresses = await slots.read(avoid=down)
        except ConfigError as error:
            for link in self.all_links():
                link.fail(error)
        except NotReady, LockError, TimeoutError:
            pass
        else:
            self._assign(addresses, slots)
        await clock.sleep(0.05)

    def _assign(self, addresses: list[Address | None], slots: SlotMap) -> None:
        moves = set()
        for bucket, address in enumerate((addresses + slots.primaries)[: len(self.links)]):
            if address is not None:
                old, self.links[bucket] = self.links[bucket], self._node(address, slots.template)
                if old is not self.links[bucket] and old is not self._first:
                    moves.add((old, self.links[bucket]))
        for old, new in moves:
            if old.failing or old.is_stalled:
                new.succeed(old)
                if old not in self.links:  # what it has in flight may never be answered
                    old.hang_up()

        for address, link in [(None, self._first), *self._nodes.items()]:
            for request in link.take_waiting():
                asked_here = request.asking and link.wire is not None
                request.asking = asked_here
                (link if asked_here else self.links[request.bucket]).send(request)
            if link in self.links:
                if address is not None:
                    link.inbox.channels = {self.channels(key, sharded=True)[:2] for key in link.keys}
                    link.inbox.subscribe()
            elif link.idle and address is not None:
                self._retire(self._nodes.pop(address))
            elif link.idle:
                link.hang_up()
        for link in {
            new for _, new in moves
        }:  # holders must find out within the grace whether their holds came along
            self.recheck(link)

    def _retire(self, link: Link) -> None:
        """Close the link to a node that has no bucket."""
        link.close()
        self._first.data_losses += link.data_losses  # so that the sum over all links never falls
        self._tasks.update(tasks := [task for task in link.tasks if not task.done()])
        for task in tasks:
            task.add_done_callback(self._tasks.discard)
