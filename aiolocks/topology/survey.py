"""Put one question to several servers at once."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from aiolocks.clock import now
from aiolocks.config import Endpoint
from aiolocks.link.handshake import checked
from aiolocks.link.wire import Command, NotReady, Refused, open_wire, spawn


async def _ask(endpoint: Endpoint, commands: Sequence[Command]) -> list[Any] | Exception:
    try:
        wire = await open_wire(endpoint)
        try:
            return [checked(reply, endpoint) for reply in await wire.ask(commands)]
        finally:
            wire.close()
    except Exception as error:
        return error


async def survey(endpoints: Sequence[Endpoint], *commands: Command) -> list[tuple[Endpoint, list[Any]]]:
    """Give the replies of those that answer about as soon as the first. Raises if none does."""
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
        return answers
    errors = [outcome for _, outcome in outcomes if isinstance(outcome, Exception)]
    raise min(errors, key=lambda error: (isinstance(error, NotReady), isinstance(error, Refused)))
