"""A process that runs every workload until it is told to stop."""

import asyncio
import contextlib
import gc
import io
import logging
import traceback
from random import Random
from time import monotonic

import aiolocks
import aiolocks.sync
from tests.rig import workers

from .history import LEASE, Log
from .visits import Scene
from .workloads import WORKLOADS

NAMESPACE = "campaign"
ENDING = 90  # seconds in which the operations under way must end


async def _attempt(scene, operation):
    try:
        await operation(scene)
    except aiolocks.LockTimeoutError, aiolocks.LockLostError, aiolocks.UnavailableError:
        pass
    except Exception:
        scene.log.text("error", traceback.format_exc())


async def _repeat(scene, workload):
    while not scene.stopping:
        await _attempt(scene, workload.operation)
        due = monotonic() + scene.random.uniform(0, 2 * workload.rest)
        while not scene.stopping and (left := due - monotonic()) > 0:
            await asyncio.sleep(min(left, 1))


async def _at_a_fixed_rate(scene, workload):
    async with asyncio.TaskGroup() as group:
        due = monotonic()
        while not scene.stopping:
            group.create_task(_attempt(scene, workload.operation))
            due = max(due + workload.rest, monotonic() - 1)  # after a freeze, make up only the last second
            await asyncio.sleep(due - monotonic())


async def _connect(opening):
    """A first connection fails fast, so try until it is made, as a supervisor would."""
    while True:
        with contextlib.suppress(aiolocks.UnavailableError):
            return await opening()
        await asyncio.sleep(0.3)


async def _run_workloads(scene):
    for client, blocking in zip(scene.clients, scene.blocking_clients, strict=True):
        await _connect(client.__aenter__)
        await _connect(lambda blocking=blocking: asyncio.to_thread(blocking.__enter__))
    async with asyncio.TaskGroup() as group:
        for workload in WORKLOADS:
            if workload.on_redlock or not scene.redlock:
                group.create_task((_at_a_fixed_rate if workload.fixed_rate else _repeat)(scene, workload))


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


async def work(directory, name, seed, targets, lease, observed):
    """Obeys a number (block the loop for that long), "stop" and then "close"."""
    log = Log(directory, name)
    _keep_logs(log)
    gc.freeze()
    watcher = asyncio.create_task(log.watch_for_stalls(name))
    ours = asyncio.all_tasks()
    scene = Scene(log, Random(f"{seed} {name}"), lease)
    options = {"namespace": NAMESPACE} | ({} if lease == LEASE else {"watchdog_lease": lease})
    on_event = scene.on_event if observed else None
    scene.clients = [aiolocks.Client(target, on_event=on_event, **options) for target in targets]
    scene.blocking_clients = [aiolocks.sync.Client(target, **options) for target in targets]
    running = asyncio.create_task(_run_workloads(scene))
    workers.send("started")
    while (order := await workers.receive()) != "stop":
        scene.block_for = order

    scene.stopping = True
    await asyncio.wait([running], timeout=ENDING)
    if not running.done():
        log.text("error", f"operations never ended: {_stacks(asyncio.all_tasks() - ours)}")
    elif error := running.exception():
        log.text("error", "".join(traceback.format_exception(error)))
    workers.send("stopped")
    await workers.receive()
    async with asyncio.timeout(15):
        await asyncio.gather(
            *(client.aclose() for client in scene.clients),
            *(asyncio.to_thread(client.close) for client in scene.blocking_clients),
        )
    if running.done() and (left := asyncio.all_tasks() - ours):
        log.text("error", f"tasks are left after closing: {_stacks(left)}")
    gc.collect()
    watcher.cancel()
