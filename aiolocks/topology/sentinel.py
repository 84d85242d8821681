"""Find the primary through Sentinel, and hear when it changes."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from aiolocks.config import Config, Endpoint
from aiolocks.errors import ConfigError, LockError
from aiolocks.link.link import Primary
from aiolocks.link.wire import NotReady, Wire, open_wire, pack_command
from aiolocks.topology.survey import Address, any_standby, survey

_GONE_AFTER = 2000  # milliseconds; Sentinels ping every second
_DOUBTS = {"s_down", "o_down", "failover_in_progress"}


def _as_dict(flat: list[bytes]) -> dict[str, str]:
    texts = [item.decode() for item in flat]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def _address(server: dict[str, str]) -> Address:
    return server["ip"], int(server["port"])


def _is_up(replica: dict[str, str]) -> bool:
    flags = replica["flags"].split(",")
    # A promotion also disconnects it from every Sentinel, for a moment.
    gone = "disconnected" in flags and int(replica["last-ok-ping-reply"]) > _GONE_AFTER
    return bool(replica["runid"]) and not gone and "s_down" not in flags  # with no id, never heard from


def _was_in_step(replica: dict[str, str]) -> bool:
    return replica["role-reported"] == "slave" and int(replica["master-link-down-time"]) >= 0


class _View:
    """What one Sentinel believes."""

    def __init__(self, named: list[bytes], primary: list[bytes], replicas: list[list[bytes]]) -> None:
        self.address = named[0].decode(), int(named[1])
        self._primary, self._replicas = _as_dict(primary), list(map(_as_dict, replicas))
        self.epoch = int(self._primary["config-epoch"])

    def may_replace(self, address: Address) -> bool:
        # Late in a failover, a Sentinel names the new primary while it still describes the old one.
        if _address(self._primary) == address and _DOUBTS & set(self._primary["flags"].split(",")):
            return True
        return any(map(_was_in_step, self.others(address)))

    def others(self, address: Address) -> list[dict[str, str]]:
        return [replica for replica in self._replicas if _address(replica) != address and _is_up(replica)]


class Sentinels:
    def __init__(self, config: Config, on_switch: Callable[[Address], None]) -> None:
        assert config.service is not None and config.primary is not None
        self._service, self._template, self.endpoints = config.service, config.primary, config.endpoints
        self._on_switch = on_switch
        self.wires: set[Wire] = set()

    async def locate(self) -> Primary:
        questions = [
            ("SENTINEL", what, self._service) for what in ("GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS")
        ]
        try:
            answers = await survey(self.endpoints, *questions)
        except LockError as error:
            if "No such master" in str(error):
                raise ConfigError(f"Sentinel knows no service named {self._service!r}") from None
            if "unknown command" in str(error):
                raise ConfigError(f"A Sentinel's address is that of something else. {error}") from None
            if "refused the login" in str(error):
                raise ConfigError(
                    f"{error}. Sentinels take sentinel_username and sentinel_password"
                ) from None
            raise
        views = [_View(*replies) for _, replies in answers]
        address = max(views, key=lambda view: view.epoch).address
        # It may go without a replica only on the word of most Sentinels, with none against.
        standby = len(views) <= len(self.endpoints) / 2 or any(view.may_replace(address) for view in views)
        if not standby:  # what Sentinel knows may be ten seconds old, and it looks again before it promotes
            others = {_address(replica) for view in views for replica in view.others(address)}
            standby = await any_standby([self._template.at(*other) for other in others])
        return Primary(self._template.at(*address), elected=True, standby=standby)

    async def listen(self, endpoint: Endpoint) -> None:
        """Follow one Sentinel's announcements, for ever."""
        while True:
            with contextlib.suppress(NotReady, LockError, TimeoutError):
                async with asyncio.timeout(3):
                    wire = await open_wire(endpoint)
                self.wires.add(wire)
                try:
                    await self._follow(wire)
                finally:
                    self.wires.discard(wire)
                    wire.close()
            await asyncio.sleep(1)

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
            await asyncio.sleep(2)
