"""Use ever-new names, with timeouts and cancellations, and judge whether memory stays flat.

Run it as `python -X dev -m tests.campaign.soak`. The exit status is 1 if anything grows, an exception
goes unretrieved or a warning is raised.
"""

import argparse
import asyncio
import contextlib
import gc
import logging
import statistics
import sys
import warnings
from random import Random
from time import monotonic

import aiolocks
from tests.rig import Server

from .remains import fields_left_for_ever

SAMPLES, TASKS = 30, 32
# How much the last third of the run may exceed the middle third, however many names lie between them.
# Redis gets more, for latches that are within their `keep` or not yet swept.
SLACK = {"blocks": 2000, "objects": 300, "tasks": 0, "redis fields": 1500, "redis bytes": 300_000}


class Churn:
    """Two clients contend for each name once."""

    def __init__(self, clients, seed):
        self._clients, self._random = clients, Random(seed)
        self.names = 0
        self._next_latch = 0  # they are paced, or how many are stored would follow the machine's speed

    async def _hold(self, kind, client, name):
        choice = self._random.choice
        options = {"wait": choice([None, 0, 0.002]), "lease": choice([None, None, 0.3])}
        if kind == "semaphore":
            lock = client.semaphore(name, 1, **options)
        elif kind == "multi":
            lock = aiolocks.MultiLock(client.lock(name), client.fair_lock(name + "+"), **options)
        else:
            pair = client.read_write_lock(name, **options)
            lock = choice(
                [client.lock(name, **options), client.fair_lock(name, **options), pair.read, pair.write]
            )
        async with lock:
            await asyncio.sleep(choice([0, 0, 0.003, 0.02] * 10 + [0.4]))

    async def _contend(self, name, uses):
        tasks = [asyncio.create_task(use(self._random.choice(self._clients), name)) for use in uses]
        await asyncio.sleep(self._random.choice([0, 0, 0.001, 0.005]))
        self._random.choice(tasks).cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if not isinstance(outcome, asyncio.CancelledError | TimeoutError | aiolocks.LockLostError | None):
                raise outcome

    async def _use_a_name(self):
        self.names += 1
        name, client = f"name-{self.names}", self._clients[0]
        kind = self._random.choice(
            ["lock"] * 6 + ["semaphore", "semaphore", "multi", "seats", "latch", "counter"]
        )
        if kind == "seats":
            # On another client, a cancelled request could arrive after the deletion and seed it again.
            await self._contend(name, [lambda _, n: client.counting_semaphore(n, 1).acquire(wait=0.002)] * 3)
            await client.counting_semaphore(name).delete()
        elif kind == "latch" and monotonic() > self._next_latch:
            self._next_latch = monotonic() + 0.25
            latch = client.latch(name, keep=10)
            await latch.try_set_count(2)
            await latch.count_down(key=name)
            await self._contend(name, [lambda c, n: c.latch(n, keep=10).wait(0.002)] * 2)
        elif kind == "counter":
            await client.atomic_long(name).add(1)
            await client.atomic_long(name).delete()
        else:
            await self._contend(name, [lambda c, n: self._hold(kind, c, n)] * 3)

    async def until(self, end):
        async def churn():
            while monotonic() < end:
                await self._use_a_name()

        await asyncio.gather(*(churn() for _ in range(TASKS)))


def _measure(server):
    pipeline = server.admin.pipeline(transaction=False)
    for key in server.admin.scan_iter(count=1000):
        pipeline.hlen(key).memory_usage(key, samples=0)
    replies = pipeline.execute()
    fields, stored = sum(replies[::2]), sum(replies[1::2])
    gc.collect()
    sizes = sys.getallocatedblocks(), len(gc.get_objects()), len(asyncio.all_tasks()), fields, stored
    return dict(zip(SLACK, sizes, strict=True))


def growth(samples):
    """For each measure, the median of the last third of the samples less that of the middle third."""
    third = len(samples) // 3
    parts = samples[third : 2 * third], samples[-third:]
    medians = [{what: statistics.median(sample[what] for sample in part) for what in SLACK} for part in parts]
    return {what: medians[1][what] - medians[0][what] for what in SLACK}


async def soak(server, seconds, seed):
    samples, start = [], monotonic()
    async with contextlib.AsyncExitStack() as stack:
        clients = [aiolocks.Client(server.url, restart_grace=0, watchdog_lease=6) for _ in range(2)]
        churn = Churn([await stack.enter_async_context(client) for client in clients], seed)
        print(*(f"{title:>13}" for title in ("seconds", "names", *SLACK)))
        for _ in range(SAMPLES):
            await churn.until(monotonic() + seconds / SAMPLES)
            await asyncio.sleep(0.5)  # for releases and acknowledgements to go out
            samples.append(_measure(server))
            row = round(monotonic() - start), churn.names, *samples[-1].values()
            print(*(f"{value:>13,}" for value in row), flush=True)
    return samples


def main():
    parser = argparse.ArgumentParser(prog="python -X dev -m tests.campaign.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not sys.flags.dev_mode:
        parser.error("run it under `python -X dev`, which reports unclosed resources")

    problems = []
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, kind, *_: problems.append(f"{kind.__name__}: {message}")
    sys.unraisablehook = lambda hook: problems.append(f"unraisable: {hook.exc_value!r}")
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: problems.append(handler.format(record))
    logging.getLogger().addHandler(handler)
    with Server() as server:
        samples = asyncio.run(soak(server, options.seconds, options.seed))
        if fields := fields_left_for_ever(server):
            problems.append(f"not flat: {len(fields)} fields are left for ever, such as {fields[0]}")
    gc.collect()

    for what, grown in growth(samples).items():
        print(f"{what} grew by {grown:,.0f}; {SLACK[what]:,} is allowed")
        if grown > SLACK[what]:
            problems.append(f"not flat: {what}")
    print(*problems[:20] or ["flat, with no unretrieved exception and no warning"], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
