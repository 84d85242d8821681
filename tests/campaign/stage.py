"""The servers of one campaign, and its workers, each behind a network of its own."""

import asyncio
import contextlib
import itertools

from tests.rig import Cluster, Proxy, Sentinel, Server, Worker

from .worker import work

WORKERS = 4
DEPLOYMENTS = {
    "single": lambda: [Server()],
    "sentinel": lambda: [Sentinel()],
    "cluster": lambda: [Cluster(replicas=1)],
    "redlock": lambda: [Server() for _ in range(3)],
}


class Seat:
    """A proxy to every server, and the worker that uses them now."""

    def __init__(self, stage, number):
        self._stage, self._names = stage, (f"w{number}-{life}" for life in itertools.count(1))
        self._observed = number > 0  # `on_event` changes the path that a call takes
        self.proxies = [stage.stack.enter_context(Proxy(server)) for server in stage.servers]
        self._life = stage.stack.enter_context(contextlib.ExitStack())

    async def fill(self):
        """Start a worker, in place of any that has been killed."""
        stage, self.name = self._stage, next(self._names)
        ports = {proxy.server.port: proxy.port for proxy in self.proxies}
        self._life.close()
        self.worker = self._life.enter_context(
            Worker(work, stage.directory, self.name, stage.seed, stage.targets, ports, self._observed)
        )
        await self.worker.receive(120)


class Stage:
    def __init__(self, stack, kind, directory, seed):
        self.stack, self.kind, self.directory, self.seed = stack, kind, directory, seed
        self.deployments = [stack.enter_context(deployment) for deployment in DEPLOYMENTS[kind]()]
        self.servers = [server for deployment in self.deployments for server in deployment.servers]
        self.targets = [deployment.target for deployment in self.deployments]
        self.seats = [Seat(self, number) for number in range(WORKERS)]

    def primaries(self):
        return [server for deployment in self.deployments for server in deployment.primaries()]

    async def forget_traffic(self):
        """A proxy records every command, which a long run has no room for."""
        while True:
            await asyncio.sleep(0.2)
            for seat in self.seats:
                for proxy in seat.proxies:
                    proxy.commands.clear()
