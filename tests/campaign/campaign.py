"""Run workers through storms of faults with calms between, and see what they leave behind."""

import asyncio
import collections
import contextlib
from random import Random
from time import monotonic

from .checker import IDLE, Checker
from .faults import BLIPS, ON_SERVERS, ON_WORKERS, Faults
from .history import EVERYONE, LEASE, Log, read_events, read_facts
from .remains import claims_left, fields_left_for_ever
from .stage import Stage
from .worker import ENDING, NAMESPACE

CALM = LEASE + 3 * IDLE  # long enough for a stall to show, once the last fault has been paid for


def _deck(random, kinds):
    """Every kind comes up once before any comes again."""
    while True:
        yield from random.sample(kinds, len(kinds)) or [None]


async def _storms(stage, log, random, seconds, only):
    """A storm is a fault on each of a few workers, two blips, and mostly a fault on a server."""
    on_workers, blips, on_servers = (
        _deck(random, [kind for kind in kinds if not only or kind in only])
        for kinds in (ON_WORKERS, BLIPS, ON_SERVERS[stage.kind])
    )

    async def inflict(kind, seat, delay, faults):
        await asyncio.sleep(delay)
        await faults.inflict(kind, seat)

    end = monotonic() + seconds
    await asyncio.sleep(2)
    while monotonic() < end - CALM:
        seats = random.sample(stage.seats, len(stage.seats))
        storm = [(next(on_workers), seat) for seat in seats[: random.randint(1, 3)]]
        storm += [(next(blips), seats[-1]) for _ in range(2)]
        storm += [(next(on_servers), None)] * (random.random() < 0.6 or bool(only))
        async with asyncio.TaskGroup() as group:
            for kind, seat in storm:
                delay, faults = random.uniform(0, 1.5), Faults(stage, log, Random(random.random()))
                if kind is not None:
                    group.create_task(inflict(kind, seat, delay, faults))
        await asyncio.sleep(CALM)
    await asyncio.sleep(end - monotonic())


async def _conduct(stage, log, seconds, only):
    chores = [
        asyncio.create_task(chore) for chore in (log.watch_for_stalls(EVERYONE), stage.forget_traffic())
    ]
    await asyncio.gather(*(seat.fill() for seat in stage.seats))
    await _storms(stage, log, Random(stage.seed), seconds, only)
    assert all(any(proxy.accepted for proxy in seat.proxies) for seat in stage.seats), "a proxy was bypassed"

    workers = [seat.worker for seat in stage.seats]
    for worker in workers:
        worker.send("stop")
    await asyncio.gather(*(worker.receive(ENDING + 30) for worker in workers))
    for target in stage.targets:
        for info in await claims_left(target, NAMESPACE):
            log.text("error", f"left at the end: {info}")
    for worker in workers:
        worker.send("close")
    await asyncio.gather(*(worker.result() for worker in workers))
    for server in stage.primaries():
        if fields := fields_left_for_ever(server):
            log.text("error", f"left for ever: {fields}")
    for chore in chores:
        chore.cancel()


def run(deployment, seed, seconds, directory, only=()):
    """Run a campaign that logs to `directory`, with all faults or `only` some."""
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(contextlib.closing(Log(directory, "conductor")))
        asyncio.run(_conduct(Stage(stack, deployment, directory, seed), log, seconds, only))


def check(directory):
    return Checker(read_facts(directory)).check(read_events(directory))


def summary(checker):
    conditions = checker.conditions
    start, end = checker.first, checker.last
    calm = conditions.disturbed.outside(start, end)
    counts = {
        "holds": checker.holds,
        "faults": collections.Counter(fault.kind for fault in conditions.faults),
        "excused": checker.excused,
        "violations": checker.violations,
    }
    lines = [
        *checker.reports,
        f"{end - start:.0f} s, of which {calm:.0f} s were calm enough to judge progress",
    ]
    lines.append("seen: " + ", ".join(f"{count:,} {what}" for what, count in checker.outcomes.most_common()))
    for title, counter in counts.items():
        lines.append(f"{title}: {counter.total():,}")
        lines += [f"{count:>12,}  {what}" for what, count in counter.most_common()]
    return "\n".join(lines)
