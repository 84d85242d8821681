"""Put one question to several servers at once."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from aiolocks import clock
from aiolocks.clock import now
from aiolocks.config import Endpoint
from aiolocks.link.failures import CannotConnect, NotReady
from aiolocks.link.query import query
from aiolocks.link.wire import Command
from aiolocks.tasks import spawn

type Answers = list[tuple[Endpoint, list[Any]]]


async def survey(endpoints: Sequence[Endpoint], *commands: Command) -> Answers:
    """Give the replies of those that answer about as soon as the first. Raises if none does."""
    return (await roll_call(endpoints, *commands))[0]


async def roll_call(
    endpoints: Sequence[Endpoint], *commands: Command
) -> tuple[Answers, dict[Endpoint, Exception | None]]:
    """Like `survey`, and also give the others, each with its error, or None if it was too slow."""
    started = now()
    tasks = [spawn(query(endpoint, commands), "survey") for endpoint in endpoints]
    try:
        pending = set(tasks)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if pending and any(isinstance(task.result(), list) for task in done):
                with contextlib.suppress(TimeoutError):
                    async with clock.timeout(0.2 + now() - started):
                        await asyncio.wait(pending)
                break
    finally:
        for task in tasks:
            task.cancel()
    outcomes = [(e, task.result() if task.done() else None) for e, task in zip(endpoints, tasks, strict=True)]
    answers = [(endpoint, outcome) for endpoint, outcome in outcomes if isinstance(outcome, list)]
    failures = {endpoint: outcome for endpoint, outcome in outcomes if not isinstance(outcome, list)}
    if answers:
        return answers, failures
    errors = [error for error in failures.values() if error is not None]
    raise min(errors, key=lambda error: (isinstance(error, NotReady), isinstance(error, CannotConnect)))
