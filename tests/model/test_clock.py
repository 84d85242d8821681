"""Tokens that real clients hand out keep rising when the server's clock is stepped back."""

import asyncio
import hashlib
import itertools

import pytest

from aiolocks.protocol import call, claims, registry
from aiolocks.protocol.resources import ResourceRequest

from .bucket import NAMES, source

# The offset is a field of every bucket, because a script may touch no other key.
SHIFTED = "(function(t) return {t[1] - (call('HGET', KEYS[1], '!') or 0), t[2]} end)(redis.call('TIME'))"
PACKED = {"ACQUIRE": 7, "RELEASE": 2}


@pytest.fixture
def step_back(monkeypatch, server, namespace):
    """Make clients load scripts that read a clock which `step_back(seconds)` moves."""
    for name in NAMES:
        text = source(name, SHIFTED).encode()
        sha = hashlib.sha1(text).hexdigest().encode()
        monkeypatch.setitem(registry.SOURCES, sha, text)
        monkeypatch.setattr(registry, name, sha)
        if name in PACKED:
            monkeypatch.setattr(claims, f"_PACKED_{name}", call.packed_prefix(sha, PACKED[name]))
        if hasattr(claims, f"_{name}"):
            monkeypatch.setattr(claims, f"_{name}", call.script_prefix(sha))
    monkeypatch.setattr(ResourceRequest, "script", call.script_prefix(registry.ACQUIRE))
    monkeypatch.setattr(claims, "_USUAL_SCRIPT", ResourceRequest.script)

    def step(seconds):
        for key in server.admin.scan_iter(f"{namespace}:*", count=1000):
            server.admin.hincrby(key, "!", seconds)

    return step


async def relay(lock):
    """The hold that is still open after tasks of one client have passed a lock along without Redis."""

    async def take_turn():
        hold = await lock.acquire()
        if passed and hold.id.startswith(passed[-1].id + "."):
            return hold
        passed.append(hold)
        return await hold.release()

    while True:
        passed = []
        _, second = await asyncio.gather(take_turn(), take_turn())
        if second is not None:
            return second


async def test_the_injected_clock_is_the_one_that_leases_run_on(step_back, connect):
    lock = connect().lock("a")
    await lock.acquire(lease=60)
    step_back(3600)
    assert (await lock.info()).holders[0].remaining > 3600


@pytest.mark.parametrize("kind", ["lock", "fair_lock", "semaphore"])
async def test_tokens_rise_under_contention_while_the_clock_steps_back(step_back, connect, kind):
    tokens = []

    async def work(client):
        lock = client.semaphore("a", 1) if kind == "semaphore" else getattr(client, kind)("a")
        for _ in range(25):
            async with lock as hold:
                tokens.append(hold.token)
                if len(tokens) % 40 == 0:
                    step_back(3600)
                await asyncio.sleep(0)

    await asyncio.gather(*(work(client) for client in (connect(), connect()) for _ in range(4)))
    assert len(tokens) == 200
    assert all(earlier < later for earlier, later in itertools.pairwise(tokens))


@pytest.mark.parametrize("ending", ["released", "forced", "adopted"])
async def test_the_token_after_a_relayed_one_is_greater_with_the_clock_behind(step_back, connect, ending):
    ours, theirs = connect(), connect()
    async with ours.lock("a"):
        step_back(3600)
    relayed = await relay(ours.lock("a"))
    if ending == "adopted":
        following = await theirs.adopt(await relayed.detach(60))
    else:
        await (relayed.release() if ending == "released" else theirs.lock("a").force_release())
        following = await theirs.lock("a").acquire()
    assert following.token > relayed.token
