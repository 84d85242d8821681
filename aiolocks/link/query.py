"""Ask a server something on a short connection of its own."""

from collections.abc import Sequence
from typing import Any

from aiolocks.config import Endpoint
from aiolocks.errors import LockError
from aiolocks.link.failures import NotReady
from aiolocks.link.handshake import checked
from aiolocks.link.wire import Command, open_wire


async def query(endpoint: Endpoint, commands: Sequence[Command]) -> list[Any] | Exception:
    """Give the replies, or the NotReady or LockError that says why there are none."""
    try:
        wire = await open_wire(endpoint)
        try:
            return [checked(reply, endpoint) for reply in await wire.ask(commands)]
        finally:
            wire.close()
    except (NotReady, LockError) as error:
        return error
