"""Waiting on a condition instead of sleeping."""

import asyncio
import inspect
import time

import redis


def _never(predicate, timeout):
    # Not a TimeoutError, which a test could mistake for the library's own.
    code = getattr(predicate, "__code__", None)
    where = f"{code.co_name} at {code.co_filename}:{code.co_firstlineno}" if code else repr(predicate)
    return AssertionError(f"{where} was still false after {timeout} s")


async def until(predicate, timeout=10, *, every=0.005):
    """Return the first true value of `predicate()`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise _never(predicate, timeout)
        await asyncio.sleep(every)


async def soon(awaitable, seconds=5):
    """Await what must not take a lease. Raises no TimeoutError, which could pass for the library's."""
    task = asyncio.ensure_future(awaitable)
    await asyncio.wait([task], timeout=seconds)
    assert not task.cancel(), f"it had not ended after {seconds} s"
    return task.result()


def block_until(predicate, timeout=30, *, every=0.01):
    """A blocking `until`, for which an error from Redis means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if value := predicate():
                return value
        except redis.RedisError as error:
            cause = error
        if time.monotonic() > deadline:
            raise _never(predicate, timeout) from cause
        time.sleep(every)
