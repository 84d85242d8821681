"""Find the primary through Sentinel, and hear when it changes.

A primary goes without a replica only on the word of a majority of all the Sentinels there are, so those
that the URL leaves out are discovered.
"""

import contextlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from aiolocks import clock
from aiolocks.config import Config, Endpoint
from aiolocks.errors import ConfigError, LockError
from aiolocks.link.failures import Forbidden, LoginRefused, NotReady, UnknownCommand, UnknownService
from aiolocks.link.primary import Address, Primary, Status
from aiolocks.link.wire import Wire, open_wire, pack_command
from aiolocks.topology.survey import survey

log = logging.getLogger("aiolocks")

_GONE_AFTER = 2000  # milliseconds; Sentinels ping every second
_UNFIT_AFTER = 5000  # milliseconds without a reply to those, after which Sentinel will not promote a replica


def _as_dict(flat: list[bytes]) -> dict[str, str]:
    texts = [item.decode() for item in flat]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def _address(server: dict[str, str]) -> Address:
    return server["ip"], int(server["port"])


def _is_up(replica: dict[str, str]) -> bool:
    flags = replica["flags"].split(",")
    # A promotion also disconnects it from every Sentinel, for a moment.
    gone = int(replica["last-ok-ping-reply"]) > (_GONE_AFTER if "disconnected" in flags else _UNFIT_AFTER)
    return bool(replica["runid"]) and not gone and "s_down" not in flags  # with no id, never heard from


class _View:
    """What one Sentinel believes."""

    def __init__(
        self,
        named: list[bytes],
        primary: list[bytes],
        replicas: list[list[bytes]],
        peers: list[list[bytes]] | None = None,
    ) -> None:
        described = _as_dict(primary)
        self.address = named[0].decode(), int(named[1])
        self.epoch = int(described["config-epoch"])
        self.sentinels = int(described["num-other-sentinels"]) + 1
        # Late in a failover, a Sentinel names the new primary while it still describes the old one.
        self.flags = set(described["flags"].split(",")) if _address(described) == self.address else set()
        self.replicas = {_address(replica): _is_up(replica) for replica in map(_as_dict, replicas)}
        self.peers = {peer["runid"]: _address(peer) for peer in map(_as_dict, peers or ())}


class Sentinels:
    """The Sentinels of one service. `on_switch` is given each new primary that one of them announces."""

    def __init__(self, config: Config, on_switch: Callable[[Address], None]) -> None:
        assert config.service is not None and config.primary is not None
        self._service, self._template, self.endpoints = config.service, config.primary, config.endpoints
        self._on_switch = on_switch
        self._discovered: list[Endpoint] = []
        self._may_discover = True
        self.wires: set[Wire] = set()

    async def locate(self) -> Primary:
        views = await self._poll()
        if self._may_discover and max(view.sentinels for view in views) > len(
            self._discovered or self.endpoints
        ):
            await self._discover(max(view.sentinels for view in views))
        address = max(views, key=lambda view: view.epoch).address
        # What Sentinel knows of a replica's role may be ten seconds old, so only "down" is taken from it.
        agreeing = [view for view in views if view.address == address]
        replicas = {
            replica: Status.UNASKED if any(view.replicas.get(replica) for view in agreeing) else Status.DOWN
            for view in agreeing
            for replica in view.replicas
            if replica != address
        }
        return Primary(self._template.at(*address), True, replicas, partial(self._vouch, address))

    async def _vouch(self, address: Address) -> bool:
        """Whether most Sentinels take this for a healthy primary, and none is replacing it."""
        views = await self._poll()
        if max(views, key=lambda view: view.epoch).address != address:
            return False
        agreeing = [view for view in views if view.address == address]
        if any(view.flags & {"o_down", "failover_in_progress"} for view in agreeing):
            return False
        healthy = [view for view in agreeing if "s_down" not in view.flags]
        # One Sentinel may be reached under two names. Each lists all but itself, which tells them apart.
        votes = len({frozenset(view.peers) for view in healthy}) if self._discovered else len(healthy)
        return votes > max(view.sentinels for view in views) / 2

    async def _poll(self, with_peers: bool = False) -> list[_View]:
        subjects = ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS"]
        if with_peers or self._discovered:
            subjects.append("SENTINELS")
        endpoints = {endpoint.address: endpoint for endpoint in (*self._discovered, *self.endpoints)}
        try:
            answers = await survey([*endpoints.values()], *(("SENTINEL", s, self._service) for s in subjects))
        except UnknownService:
            raise ConfigError(f"Sentinel knows no service named {self._service!r}") from None
        except UnknownCommand as error:
            raise ConfigError(f"A Sentinel's address is that of something else. {error}") from None
        except LoginRefused as error:
            raise ConfigError(f"{error}. Sentinels take sentinel_username and sentinel_password") from None
        views = [_View(*replies) for _, replies in answers]
        if peers := {address for view in views for address in view.peers.values()}:
            # Sentinels move, so keep those that are known now, and those that answered.
            peers |= {endpoint.address for endpoint, _ in answers}
            self._discovered = [self.endpoints[0].at(*address) for address in peers]
        return views

    async def _discover(self, total: int) -> None:
        try:
            await self._poll(with_peers=True)
        except Forbidden:
            self._may_discover = False
            log.warning(
                "The URL lists %d of the %d Sentinels of %r, and their user may not discover the others. "
                "While a replica is away, nothing is granted unless most of the %d answer. "
                "List them all, or grant +sentinel|sentinels",
                len(self.endpoints), total, self._service, total,
            )  # fmt: skip

    async def listen(self, endpoint: Endpoint) -> None:
        """Follow one Sentinel's announcements, for ever."""
        while True:
            with contextlib.suppress(NotReady, LockError, TimeoutError):
                async with clock.timeout(3):
                    wire = await open_wire(endpoint)
                self.wires.add(wire)
                try:
                    await self._follow(wire)
                finally:
                    self.wires.discard(wire)
                    wire.close()
            await clock.sleep(1)

    async def _follow(self, wire: Wire) -> None:
        heard = True

        def receive(reply: Any) -> None:
            nonlocal heard
            heard = True
            if isinstance(reply, list) and reply[0] == b"message":
                service, _, _, host, port = reply[2].decode().rsplit(" ", 4)
                if service == self._service:
                    self._on_switch((host, int(port)))

        wire.on_reply = receive
        wire.write(pack_command(("SUBSCRIBE", "+switch-master")))
        while heard and wire.is_open:
            heard = False
            wire.write(pack_command(("PING",)))
            await clock.sleep(2)
