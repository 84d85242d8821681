"""What worker processes run."""

import asyncio
import random
from functools import partial

import redis.asyncio

from aiolocks import Client, MultiLock
from tests.rig.workers import receive, send

ACCOUNTS = [f"account:{number}" for number in range(10)]


async def _loop_until_told(*steps):
    """Say "ready", repeat each step until the parent's next word, and give how many times each ran."""
    stop = asyncio.create_task(receive())

    async def repeat(step):
        rounds = 0
        while not stop.done():
            await step()
            rounds += 1
        return rounds

    send("ready")
    return await asyncio.gather(*map(repeat, steps))


async def overlap(url, options):
    """Keep a read lock and a semaphore always in use, and record in plain keys how many are inside."""
    async with Client(url, **options) as client, redis.asyncio.from_url(url) as store:

        async def use(thing):
            inside = f"{options['namespace']}-inside-{thing.name}"
            async with thing:
                await store.incr(inside)
                await asyncio.sleep(random.uniform(0.04, 0.08))
                await store.decr(inside)

        things = [client.read_write_lock("doc").read, client.semaphore("pool", 5)]
        return await _loop_until_told(*(partial(use, thing) for thing in things * 4))


async def hold_for_ever(url, options):
    async with Client(url, **options) as client:
        await client.semaphore("pool", 5).acquire(3)
        await client.read_write_lock("doc").read.acquire()
        send("ready")
        await receive()


async def adopt_and_release(url, options, ticket, hold_id):
    async with Client(url, **options) as client:
        await client.semaphore("pool", 5).release(hold_id)
        async with await client.adopt(ticket) as hold:
            return hold.token


async def wait_on_latch(url, options, count):
    async with Client(url, **options) as client:
        return len(await asyncio.gather(*(client.latch("import").wait() for _ in range(count))))


async def bank(url, options, seed, transfers):
    """Make transfers in 4 tasks, while 2 more rewrite single accounts."""
    chance, ledger = random.Random(seed), f"{options['namespace']}-ledger"
    async with Client(url, **options) as client, redis.asyncio.from_url(url) as store:

        async def rewrite(changes):
            balances = await store.hmget(ledger, list(changes))
            for (name, change), balance in zip(changes.items(), balances, strict=True):
                await store.hset(ledger, name, int(balance) + change)

        async def transfer():
            for _ in range(transfers):
                source, *targets = chance.sample(ACCOUNTS, chance.choice([2, 3]))
                async with MultiLock(*map(client.lock, [source, *targets])):
                    await rewrite({source: -len(targets), **dict.fromkeys(targets, 1)})

        async def touch():
            name = chance.choice(ACCOUNTS)
            async with chance.choice([client.lock, client.fair_lock])(name):
                await rewrite({name: 0})
                await asyncio.sleep(0.002)

        await client.latch("start").count_down()
        await client.latch("start").wait()
        traffic = asyncio.create_task(_loop_until_told(touch, touch))
        await asyncio.sleep(0)
        await asyncio.gather(*(transfer() for _ in range(4)))
        send("finished")
        return await traffic
