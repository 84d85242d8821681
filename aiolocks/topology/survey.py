"""Put one question to several servers at once."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from aiolocks.clock import now
from aiolocks.config import Endpoint
from aiolocks.errors import LockError
from aiolocks.link.handshake import checked, is_standby, read_info
from aiolocks.link.wire import Command, NotReady, Refused, open_wire
from aiolocks.tasks import spawn

Address = tuple[str, int]
Answers = list[tuple[Endpoint, list[Any]]]

_STANDBY_GETS = 0.5  # seconds to say that it is none


async def _ask(endpoint: Endpoint, commands: Sequence[Command]) -> list[Any] | Exception:
    try:
        wire = await open_wire(endpoint)
        try:
            return [checked(reply, endpoint) for reply in await wire.ask(commands)]
        finally:
            wire.close()
    except (NotReady, LockError) as error:
        return error


async def survey(endpoints: Sequence[Endpoint], *commands: Command) -> Answers:
    """Give the replies of those that answer about as soon as the first. Raises if none does."""
    return (await roll_call(endpoints, *commands))[0]


async def roll_call(endpoints: Sequence[Endpoint], *commands: Command) -> tuple[Answers, set[Endpoint]]:
    """Like `survey`, and also give those that neither answered nor refused the connection."""
    started = now()
    tasks = [spawn(_ask(endpoint, commands), "survey") for endpoint in endpoints]
    try:
        pending = set(tasks)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if any(isinstance(task.result(), list) for task in done):
                await asyncio.wait(tasks, timeout=0.2 + now() - started)
                break
    finally:
        for task in tasks:
            task.cancel()
    outcomes = [(e, task.result()) for e, task in zip(endpoints, tasks, strict=True) if task.done()]
    answers = [(endpoint, outcome) for endpoint, outcome in outcomes if isinstance(outcome, list)]
    if answers:
        known = {endpoint for endpoint, outcome in outcomes if isinstance(outcome, list | Refused)}
        return answers, set(endpoints) - known
    errors = [outcome for _, outcome in outcomes if isinstance(outcome, Exception)]
    raise min(errors, key=lambda error: (isinstance(error, NotReady), isinstance(error, Refused)))


async def any_standby(endpoints: Sequence[Endpoint]) -> bool:
    """Whether any of these could take over, by its own word. One that is up and will not say, could."""

    async def could(endpoint: Endpoint) -> bool:
        try:
            async with asyncio.timeout(_STANDBY_GETS):
                outcome = await _ask(endpoint, [("INFO", "replication")])
        except TimeoutError:
            return True
        if isinstance(outcome, list):
            return is_standby(read_info(outcome[0]))
        return not isinstance(outcome, Refused)

    return any(await asyncio.gather(*map(could, endpoints)))
