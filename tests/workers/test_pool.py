import asyncio

import pytest

from aiolocks import LockError, LockTimeoutError
from aiolocks.protocol import layout, pools, registry
from tests.rig import soon, until
from tests.workers.checks import fields, lined_up, runs, sweep


async def test_no_item_has_two_holders_and_its_tokens_rise(connect, backend):
    lists = [["a", "b", "c"], ["c", "b"], ["d", "a"]]
    counts, tokens = dict.fromkeys("abcd", 0), {item: [] for item in "abcd"}

    async def work(pool):
        for _ in range(8):
            async with pool as hold:
                assert hold.item in pool.items
                count = counts[hold.item]
                await asyncio.sleep(0.002)
                counts[hold.item] = count + 1
                tokens[hold.item].append(hold.token)

    await soon(asyncio.gather(*map(work, [connect().pool("p", items) for items in lists] * 3)), 20)

    assert sum(counts.values()) == 72
    assert all(each == sorted(set(each)) for each in tokens.values())
    assert {type(token) for each in tokens.values() for token in each} == {int}


async def test_an_item_that_only_one_list_has_is_free_for_it(connect, basic_backend):
    old, new = connect().pool("p", ["a", "b"]), connect().pool("p", ["b", "c"])
    holds = [await old.acquire(), await old.acquire()]

    assert (await old.available(), await new.available()) == (0, 1)
    assert [hold.item for hold in (*holds, await new.acquire(wait=0))] == ["a", "b", "c"]
    assert await new.try_acquire() is None


async def test_waiters_get_the_freed_item_in_order(connect, backend, background):
    pool = connect().pool("p", ["a", "b"])
    a, b = await pool.acquire(), await pool.acquire()
    first, second = await lined_up(
        pool, background, [connect().pool("p", ["b", "a"]).acquire() for _ in "12"]
    )

    await a.release()
    assert (await soon(first)).item == "a" and not second.done()
    await b.release()
    assert (await soon(second)).item == "b"


async def test_a_waiter_that_hears_no_message_still_learns_its_item(connect, proxy, background):
    pool = connect().pool("p", ["a", "b"])
    _, b = await pool.acquire(), await pool.acquire()
    [waiter] = await lined_up(pool, background, [connect(proxy).pool("p", ["a", "b"]).acquire()])

    with proxy.hold("replies", "subscribers"):
        await b.release()
        assert (await soon(waiter)).item == "b"


async def test_one_item_is_taken_when_a_reply_is_lost(connect, proxy):
    pool = connect(proxy).pool("p", ["a", "b", "c"])
    first, trap = await pool.acquire(), proxy.drop_reply(runs(registry.POOL_ACQUIRE))

    second = await soon(pool.acquire())

    assert trap.fired and (first.item, second.item, await pool.available()) == ("a", "b", 1)


async def test_a_lapsed_hold_frees_its_item(connect, basic_backend, namespace):
    client = connect()
    pool = client.pool("p", ["a", "b"])
    a, _ = await pool.acquire(), await pool.acquire(lease=0.1)

    assert (await pool.acquire(wait=5, lease=0.1)).item == "b"

    await a.release()
    await asyncio.sleep(0.1)
    await sweep(client, layout.POOL, "p")
    await until(lambda: not fields(basic_backend, namespace), 1)


async def test_any_text_is_an_item_and_the_longest_list_works(connect, basic_backend):
    items = ["a,b c", "\0\n", "\ud800", "鍵" * 1000, *map(str, range(pools.MOST_ITEMS - 4))]
    pool = connect().pool("p", items)
    holds = [await pool.acquire() for _ in range(5)]
    assert [hold.item for hold in holds] == items[:5] and await pool.available() == len(items) - 5


async def test_it_takes_a_semaphores_keywords_and_shows_in_scan_and_events(connect):
    events = []
    client = connect(on_event=events.append)
    async with client.pool("p", ["a"], label="import 7") as hold:
        with pytest.raises(LockTimeoutError, match="import 7"):
            async with client.pool("p", ["a"], wait=0):
                pass
        with pytest.raises(LockError, match="cannot be detached"):
            await hold.detach(10)
        [info] = [info async for info in client.scan()]

    assert (info.kind, info.holders[0].token) == ("pool", hold.token)
    await until(lambda: len(events) == 3)
    assert [(e.kind, e.primitive) for e in events] == [(k, "pool") for k in ("grant", "timeout", "release")]


async def test_other_holds_have_no_item(connect):
    async with connect().lock("a") as hold:
        assert not hasattr(hold, "item")


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        ([], ValueError, "between 1 and 2048 items, not 0"),
        (map(str, range(2049)), ValueError, "not 2049"),
        (["a", "b", "a"], ValueError, "'a' more than once"),
        ("ab", TypeError, "a list of str, not str"),
        (3, TypeError, "a list of str, not int"),
        (["a", 1], TypeError, "an item must be a str"),
        ([""], ValueError, "an item must not be empty"),
    ],
)
async def test_bad_items_are_refused(connect, items, error, message):
    with pytest.raises(error, match=message):
        connect().pool("p", items)
