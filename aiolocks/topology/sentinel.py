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
from aiolocks.topology.survey import survey


def _as_dict(flat: list[bytes]) -> dict[str, str]:
    texts = [item.decode() for item in flat]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def _could_take_over(replica: dict[str, str]) -> bool:
    return (
        not {"s_down", "disconnected"} & set(replica["flags"].split(","))
        and replica["role-reported"] == "slave"
        and replica["master-host"] != "?"  # not heard from yet
        and int(replica["master-link-down-time"]) >= 0  # below 0, it has never been in step
    )


class Sentinels:
    def __init__(self, config: Config, on_switch: Callable[[tuple[str, int]], None]) -> None:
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
            raise
        views = [(address, _as_dict(primary), replicas) for _, (address, primary, replicas) in answers]
        address, _, _ = max(views, key=lambda view: int(view[1]["config-epoch"]))
        # It may go without a replica only on the word of most Sentinels, with none against.
        alone = len(views) > len(self.endpoints) / 2 and not any(
            map(_could_take_over, (_as_dict(replica) for view in views for replica in view[2]))
        )
        if any(view[0] == address and self._is_being_replaced(*view[:2]) for view in views):
            alone = False
        return Primary(
            self._template.at(address[0].decode(), int(address[1])), elected=True, standby=not alone
        )

    @staticmethod
    def _is_being_replaced(address: list[bytes], primary: dict[str, str]) -> bool:
        # Late in a failover, Sentinel names the new primary while it still describes the old one.
        described = [primary["ip"].encode(), primary["port"].encode()]
        return described == address and primary["flags"] != "master"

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
