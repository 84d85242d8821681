"""The ways in which a worker takes a hold. Each is one operation, chosen and shaped at random."""

import aiolocks

from .history import ALL, LEASE
from .visits import Visit, together

PERMITS = 5
FIXED_LEASE = 0.3
_KINDS = {
    "plain": lambda client, name, **options: client.lock(name, **options),
    "fair": lambda client, name, **options: client.fair_lock(name, **options),
    "read": lambda client, name, **options: client.read_write_lock(name, **options).read,
    "write": lambda client, name, **options: client.read_write_lock(name, **options).write,
}


class Holds:
    """With several clients, every lock is a Redlock. Each operation takes a name and how long to stay."""

    def __init__(self, clients, visitors, random):
        self._clients, self._visitors, self._random = clients, visitors, random

    def _lock(self, kind, name, **options):
        if len(self._clients) == 1:
            return _KINDS[kind](self._clients[0], name, **options)
        return aiolocks.RedLock(*(_KINDS[kind](client, name) for client in self._clients), **options)

    def _wait(self):
        return self._random.choice([None, None, None, None, 5, 1, 0.02, 0])

    def _visit(self, name, kind, wait):
        mode = kind if len(self._clients) == 1 else "redlock"
        return Visit(self._visitors, [name], mode, 1 if kind == "read" else ALL, wait)

    async def _block(self, kind, name, seconds, **options):
        wait, watch = self._wait(), seconds > 0.1 and self._random.random() < 0.2
        lock = self._lock(kind, name, wait=wait, on_lost="finish" if watch else "cancel", **options)
        with self._visit(name, kind, wait) as visit:
            async with lock as hold:
                await visit.stay(hold, seconds, watch)

    async def plain(self, name, seconds):
        await self._block("plain", name, seconds)

    async def burst(self, name, seconds):
        """Enough tasks at once for the lock to be relayed between them."""
        lock = self._lock("plain", name, lease=self._random.choice([None, None, LEASE]))

        async def take_turns():
            for _ in range(50 if len(self._clients) == 1 else 1):
                with Visit(self._visitors, [name], "burst") as visit:
                    async with lock as hold:
                        await visit.stay(hold, seconds)

        await together(*(take_turns() for _ in range(4)))

    async def fair(self, name, seconds):
        await self._block("fair", name, seconds)

    async def read(self, name, seconds):
        await self._block("read", name, seconds)

    async def write(self, name, seconds):
        await self._block("write", name, seconds)

    async def at_least(self, name, seconds):
        await self._block("fair", name, seconds, at_least=0.01)

    async def reenter(self, name, seconds):
        with self._visit(name, "plain", None) as visit:
            async with await self._lock("plain", name).acquire() as hold:
                async with self._lock("write", name):
                    pass
                await visit.stay(hold, seconds)

    async def fixed(self, name, seconds):
        """A long stay outlasts the lease, and must be stopped."""
        with Visit(self._visitors, [name], "fixed") as visit:
            async with self._lock("fair", name, lease=FIXED_LEASE) as hold:
                await visit.stay(hold, seconds)

    async def downgrade(self, name, seconds):
        with self._visit(name, "write", None) as visit:
            async with self._lock("write", name) as writing:
                await visit.stay(writing, 0)
                with Visit(self._visitors, [name], "downgrade", 1) as visit:
                    async with self._lock("read", name) as reading:
                        await writing.release()
                        await visit.stay(reading, seconds)

    async def hand_over(self, name, seconds):
        with self._visit(name, "plain", None) as visit:
            async with self._lock("plain", name) as hold:
                await visit.stay(hold, 0)
                ticket = await hold.detach(0.5)
        with Visit(self._visitors, [name], "adopted", wait=0) as visit:
            async with await self._clients[0].adopt(ticket) as hold:
                await visit.stay(hold, seconds)

    async def permits(self, name, seconds):
        weight, wait = self._random.choice([1, 1, 2, 3, PERMITS]), self._wait()
        with Visit(self._visitors, [name], "permits", weight * ALL // PERMITS, wait) as visit:
            async with self._clients[0].semaphore(name, PERMITS, wait=wait).using(weight) as hold:
                await visit.stay(hold, seconds)

    async def multi(self, group, seconds):
        names = [f"{group}.{member}" for member in self._random.sample(range(5), self._random.randint(1, 3))]
        wait = self._wait()
        locks = [self._lock(self._random.choice(["plain", "fair"]), name) for name in names]
        with Visit(self._visitors, names, "multi", wait=wait) as visit:
            async with aiolocks.MultiLock(*locks, wait=wait) as hold:
                await visit.stay(hold, seconds)
