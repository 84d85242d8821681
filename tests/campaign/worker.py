"""A process that uses every primitive until it is told to stop."""

import asyncio
import contextlib
import gc
import io
import logging
import traceback
from functools import partial
from random import Random

import anyio

import aiolocks
from tests.rig import workers

from .history import GRACE, LEASE, OUTAGE, Log
from .holds import Holds
from .tallies import Tallies
from .visits import Visitors

NAMESPACE = "campaign"
ENDING = 90  # seconds in which the operations under way must end

_ANY_LOCK = ["plain", "fair", "read", "read", "write", "fixed", "at_least"]
_NOT_REDLOCK = ["reenter", "downgrade", "hand_over"]
BRIEF, LONG = [0, 0, 0, 0.001], [0.02, 0.05, 0.2, 0.5, 0.5, 1, 3]
# Each row is a task: its names, its ways, its stays, and the rest between them.
# Brief stays make many hand-offs. Long ones make sure that every fault meets holders and waiters.
PLAN = [
    (["relayed"], ["burst"], [0], 0.05),
    (["relayed"], ["plain"], BRIEF, 0.06),
    (["fair"], ["fair"], BRIEF, 0.03),
    *[(["mixed"], _ANY_LOCK + _NOT_REDLOCK, BRIEF, 0.06)] * 2,
    ([f"quiet-{n}" for n in range(32)], ["plain", "fair"], BRIEF, 0.03),
    (["pool"], ["permits"], BRIEF, 0.03),
    (["accounts"], ["multi"], BRIEF, 0.08),
    *[([f"slow-{n}"], ["plain", "fair", "fixed"], LONG, 0.1) for n in range(3)],
    (["slow-fair"], ["fair"], LONG[:3], 0.01),
    (["slow-mixed"], _ANY_LOCK + _NOT_REDLOCK, LONG, 0.1),
    (["slow-pool"], ["permits"], LONG, 0.1),
    (["slow-accounts"], ["multi"], LONG[:5], 0.3),
]


def _route_through(ports):
    """Send each connection to its server's proxy, even where Sentinel or a cluster gave the address."""
    dial = asyncio.open_connection
    asyncio.open_connection = lambda host, port, **rest: dial(host, ports.get(port, port), **rest)


async def _in_scope(scope, operation):
    with scope:
        await operation()


class Work:
    def __init__(self, log, clients, visitors, random):
        self._log, self._random, self.stopping = log, random, False
        self._holds, tallies = Holds(clients, visitors, random), Tallies(clients[0], log, random)
        redlock = len(clients) > 1
        self.tasks = []
        for names, ways, stays, rest in PLAN:
            if ways := [way for way in ways if not redlock or way not in ("permits", *_NOT_REDLOCK)]:
                self._repeat(partial(self._hold, names, ways, stays), rest)
        for tally in () if redlock else (tallies.counter, tallies.seats, tallies.latch):
            self._repeat(tally, 0.2)

    def _repeat(self, operation, rest):
        async def repeat():
            while not self.stopping:
                try:
                    await operation()
                except (aiolocks.LockTimeoutError, aiolocks.LockLostError, aiolocks.UnavailableError):
                    pass
                except Exception:
                    self._log.text("error", traceback.format_exc())
                await asyncio.sleep(self._random.uniform(0, 2 * rest))

        self.tasks.append(asyncio.create_task(repeat()))

    async def _hold(self, names, ways, stays):
        """Take a hold, and now and then be cancelled at some point of that."""
        choice, loop = self._random.choice, asyncio.get_running_loop()
        operation = partial(getattr(self._holds, choice(ways)), choice(names), choice(stays))
        if self._random.random() > 0.15:
            await operation()
            return
        scope = anyio.CancelScope()
        task = asyncio.create_task(_in_scope(scope, operation))
        delay = self._random.random() * choice([0, 0.001, 0.01, max(stays)])
        cancels = choice([[task.cancel], [task.cancel, task.cancel], [scope.cancel]])
        timers = [loop.call_later(delay + again * 1e-4, cancel) for again, cancel in enumerate(cancels)]
        await asyncio.wait([task])
        for timer in timers:
            timer.cancel()
        if not task.cancelled():
            task.result()


def _keep_logs(log):
    for logger, level, kind in (("aiolocks", logging.DEBUG, "note"), ("asyncio", logging.ERROR, "error")):
        handler = logging.Handler(level)
        handler.emit = lambda record, kind=kind, handler=handler: log.text(kind, handler.format(record))
        logging.getLogger(logger).setLevel(level)
        logging.getLogger(logger).addHandler(handler)


def _stacks(tasks):
    text = io.StringIO()
    for task in tasks:
        task.print_stack(file=text)
    return text.getvalue()


async def work(directory, name, seed, targets, ports, observed):
    """Obeys a number (block the loop for that long), "stop" and then "close"."""
    with contextlib.closing(Log(directory, name)) as log:
        _route_through(ports)
        _keep_logs(log)
        gc.freeze()
        watcher = asyncio.create_task(log.watch_for_stalls(name))
        ours = asyncio.all_tasks()
        visitors = Visitors(log)
        options = {"watchdog_lease": LEASE, "restart_grace": GRACE, "outage_timeout": OUTAGE}
        options |= {"namespace": NAMESPACE, "on_event": visitors.on_event if observed else None}
        clients = [aiolocks.Client(target, **options) for target in targets]
        running = Work(log, clients, visitors, Random(f"{seed} {name}"))
        workers.send("started")
        while (order := await workers.receive()) != "stop":
            visitors.block_for = order

        running.stopping = True
        if stuck := (await asyncio.wait(running.tasks, timeout=ENDING))[1]:
            log.text("error", f"operations never ended: {_stacks(stuck)}")
        workers.send("stopped")
        await workers.receive()
        async with asyncio.timeout(15):
            await asyncio.gather(*(client.aclose() for client in clients))
        if left := asyncio.all_tasks() - ours - stuck:
            log.text("error", f"tasks are left after closing: {_stacks(left)}")
        gc.collect()
        watcher.cancel()
