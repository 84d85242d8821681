"""Everything that is done to workers, networks and servers. Each fault mends itself, and logs its span."""

import asyncio
import contextlib
import time
from time import monotonic

import redis

from tests.rig import block_until

from .history import EVERYONE, LEASE
from .worker import NAMESPACE

ON_WORKERS = ["kill", "freeze", "block", "silence", "hold", "delay", "refuse", "deafen"]
BLIPS = ["reset", "drop_reply", "busy", "flush_scripts"]
_ON_ANY_SERVER = ["restart", "restart_from_snapshot", "freeze_server"]
_ON_REPLICATED = [
    "failover",
    "failover_cut_off",
    "kill_primary",
    "stop_replication",
    "freeze_server",
    "restart",
]
ON_SERVERS = {
    "single": _ON_ANY_SERVER,
    "redlock": _ON_ANY_SERVER,
    "sentinel": _ON_REPLICATED,
    "cluster": [*_ON_REPLICATED, "migrate", "migrate"],
}


def _is_script(command):
    return command.name == b"EVALSHA"


class Faults:
    """Those on servers block, and are run in a thread. `random` makes the choices of one fault."""

    def __init__(self, stage, log, random):
        self._stage, self._log, self._random = stage, log, random
        self._seconds = LEASE * random.choice([0.1, 0.3, 0.6, 0.9, 1.1, 1.4, 1.8, 2.5])

    async def inflict(self, kind, seat):
        if kind in ON_WORKERS + BLIPS:
            await getattr(self, f"_{kind}")(seat)
            return
        deployment = self._random.choice(self._stage.deployments)
        await asyncio.to_thread(self._on_server, kind, deployment)

    @contextlib.contextmanager
    def _span(self, kind, seat=None):
        start, worker = monotonic(), seat.name if seat else EVERYONE
        yield
        self._log.fact(start, monotonic(), kind, worker)

    # Workers.

    async def _kill(self, seat):
        with self._span("kill", seat):
            seat.worker.kill()
        await seat.fill()

    async def _freeze(self, seat):
        with self._span("freeze", seat):
            seat.worker.freeze()
            await asyncio.sleep(self._seconds)
            seat.worker.thaw()

    async def _block(self, seat):
        seat.worker.send(self._seconds)  # the worker logs it, as it next gets in
        await asyncio.sleep(self._seconds)

    # Networks.

    async def _on_network(self, kind, seat, begin):
        """Apply `begin` to the worker's way to one server, or to all."""
        proxies = self._random.choice([seat.proxies, seat.proxies, [self._random.choice(seat.proxies)]])
        with self._span(kind, seat), contextlib.ExitStack() as faults:
            for proxy in proxies:
                faults.enter_context(begin(proxy))
            await asyncio.sleep(self._seconds)

    def _where(self):
        """Sparing new connections leaves old requests to arrive long after their copies."""
        choice = self._random.choice
        return {
            "direction": choice(["requests", "replies", "both"]),
            "only": choice(["all", "all", "commands"]),
            "new": choice([True, False]),
        }

    async def _silence(self, seat):
        where = self._where()
        await self._on_network("silence", seat, lambda proxy: proxy.silence(**where))

    async def _hold(self, seat):
        where = self._where()
        await self._on_network("hold", seat, lambda proxy: proxy.hold(**where))

    async def _delay(self, seat):
        where, seconds = self._where(), self._random.choice([0.005, 0.05, 0.2, 0.6])
        await self._on_network("delay", seat, lambda proxy: proxy.delay(seconds, **where))

    async def _refuse(self, seat):
        def refuse(proxy):
            fault = proxy.refuse()
            proxy.reset()
            return fault

        await self._on_network("refuse", seat, refuse)

    async def _deafen(self, seat):
        how = self._random.choice(["hold", "silence"])
        await self._on_network("deafen", seat, lambda proxy: getattr(proxy, how)("replies", "subscribers"))

    async def _reset(self, seat):
        only = self._random.choice(["all", "commands", "subscribers"])
        with self._span("reset", seat):
            for proxy in seat.proxies:
                proxy.reset(only)

    async def _trap(self, kind, seat, set_trap):
        """It counts only if a request falls into it."""
        start = monotonic()
        traps = [(proxy, set_trap(proxy)) for proxy in seat.proxies]
        while not any(trap.fired for _, trap in traps) and monotonic() < start + 1:
            await asyncio.sleep(0.01)
        for _, trap in traps:
            trap.matches = lambda _: False
        if any(trap.command for _, trap in traps):
            self._log.fact(start, monotonic(), kind, seat.name)

    async def _drop_reply(self, seat):
        # Requests that are not safe to repeat are few, so mostly they are singled out.
        prefix = self._random.choice([b"N", b"C", b"T", b""]) if self._stage.kind != "redlock" else b""

        def chosen(command):
            return _is_script(command) and command[4].startswith(prefix)

        await self._trap("drop_reply", seat, lambda proxy: proxy.drop_reply(chosen))

    async def _busy(self, seat):
        await self._trap("busy", seat, lambda proxy: proxy.fail(_is_script, "BUSY"))

    async def _flush_scripts(self, _):
        def flush():
            for server in self._stage.servers:
                with contextlib.suppress(redis.ConnectionError):  # another fault has killed it
                    if server.responsive:
                        server.admin.script_flush()

        with self._span("flush_scripts"):
            await asyncio.to_thread(flush)

    # Servers.

    def _on_server(self, kind, deployment):
        deployment.settle()
        primary = self._random.choice(deployment.primaries())
        if kind == "restart_from_snapshot":
            primary.admin.save()
            time.sleep(0.3)
        with self._span(kind):
            getattr(self, f"_{kind}")(deployment, primary)
        if kind != "migrate":
            restarted_at = monotonic()
            with self._span("settling"):
                deployment.settle()
            # Sentinel may at once fail over again, back to a server that has come up without its data.
            if kind == "kill_primary" and primary in deployment.primaries():
                self._log.fact(restarted_at, monotonic(), "restart_and_promotion", EVERYONE)

    def _restart(self, _, primary):
        (primary.dir / "dump.rdb").unlink(missing_ok=True)
        self._restart_from_snapshot(_, primary)

    def _restart_from_snapshot(self, _, primary):
        primary.kill()
        if len(self._stage.servers) == len(self._stage.deployments):  # no replica would take over
            time.sleep(self._random.choice([0, 0, self._seconds]))
        primary.start()

    def _freeze_server(self, _, primary):
        primary.freeze()
        time.sleep(self._seconds)
        primary.thaw()

    def _stop_replication(self, deployment, primary):
        deployment.cut(primary, silent=self._random.random() < 0.5)
        time.sleep(self._seconds)
        deployment.heal()

    def _failover(self, deployment, primary):
        self._promote(deployment, primary)
        time.sleep(self._seconds / 4)  # under Sentinel, the old primary still takes writes

    def _failover_cut_off(self, deployment, primary):
        deployment.cut(primary, silent=self._random.random() < 0.5)
        time.sleep(self._seconds / 4)
        self._promote(deployment, primary, "FORCE")
        deployment.heal()

    def _promote(self, deployment, primary, *mode):
        """On a loaded machine, Sentinel or the cluster may abandon a failover, and is then asked again."""
        for _ in range(3):
            with contextlib.suppress(AssertionError):
                deployment.failover(*((primary, *mode) if self._stage.kind == "cluster" else ()))
            if primary not in deployment.primaries():
                return
            deployment.heal()
            deployment.settle()
        raise AssertionError(f"no replica took over from {primary}")

    def _kill_primary(self, deployment, primary):
        primary.kill()
        block_until(lambda: primary not in deployment.primaries(), timeout=90)
        primary.start()

    def _migrate(self, cluster, _):
        for slot in self._random.sample(self._busy_slots(cluster), 4):
            with cluster.migrating(slot) as move_keys:
                time.sleep(self._seconds / 16)
                move_keys()
                time.sleep(self._seconds / 16)

    @staticmethod
    def _busy_slots(cluster):
        """The slots of the dozen buckets whose token counters have moved last."""
        headers = [
            (server.admin.hget(key, "#") or b"", cluster.slot(key))
            for server in cluster.primaries()
            for key in server.admin.keys(f"{NAMESPACE}:*")
        ]
        return [slot for _, slot in sorted(headers)[-12:]]
