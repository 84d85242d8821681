"""One client through forks and successive event loops."""

import asyncio
import contextlib
import multiprocessing
import os

import pytest

from aiolocks import LockLostError
from tests.contract.kinds import Party, token, try_lock, visit

pytestmark = pytest.mark.asyncio_only


@pytest.mark.basic
async def test_one_client_serves_several_runs_and_each_run_releases_what_it_kept(kind):
    lock = Party(kind.column, kind.targets, namespace=kind.namespace).lock(wait=5)

    async def keep():
        return token(await lock.acquire())

    def runs():
        return [asyncio.run(visit(lock)), asyncio.run(keep()), asyncio.run(visit(lock))]

    tokens = await asyncio.to_thread(runs)

    assert tokens == sorted(set(tokens))
    await kind.nothing_left()


async def deposit(lock, balance):
    for _ in range(10):
        async with lock:
            seen = balance.value
            await asyncio.sleep(0.001)
            balance.value = seen + 1


async def in_the_child(client, inherited, balance):
    assert inherited.lost
    with contextlib.suppress(LockLostError):
        await inherited.release()
    assert await try_lock(client.lock("the parent's")) is False
    await deposit(client.lock(), balance)
    await client.aclose()


def run(function, *args):
    asyncio.run(function(*args))


async def fork_and_contend(parties):
    """In a worker, which unlike the test's process has no other threads."""
    context = multiprocessing.get_context("fork")
    for column, targets, namespace in parties:
        client, balance = Party(column, targets, namespace=namespace), context.RawValue("i")

        async with client.lock("the parent's") as hold:
            children = [
                context.Process(target=run, args=[in_the_child, client, hold, balance]),
                context.Process(target=run, args=[client.aclose]),
            ]
            for child in children:
                child.start()
            await deposit(client.lock(), balance)
            for child in children:
                while child.is_alive():
                    await asyncio.sleep(0.005)

            assert [child.exitcode for child in children] == [0, 0], column
            assert balance.value == 20, column
            assert {holder.pid for holder in (await client.lock("the parent's").info()).holders} == {
                os.getpid()
            }
        await client.aclose()


@pytest.mark.one_server
async def test_a_forked_child_starts_afresh_and_leaves_its_parents_holds_alone(kinds, spawn):
    await spawn(fork_and_contend, [(kind.column, kind.targets, kind.namespace) for kind in kinds]).result()

    for kind in kinds:
        await kind.nothing_left()
