import asyncio

import pytest

from tests.primitives.scene import Guest


@pytest.fixture
async def background(connect):
    """`background(coroutine)` is a task that is cancelled when the test ends, before its clients close."""
    tasks = []

    def begin(coroutine):
        tasks.append(asyncio.ensure_future(coroutine))
        return tasks[-1]

    yield begin
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
def guest(background):
    return lambda thing: Guest(thing, background)
