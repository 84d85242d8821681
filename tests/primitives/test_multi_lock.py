import asyncio

import pytest

from aiolocks import DeadlockError, LockLostError, LockTimeoutError, MultiLock, NotOwnerError
from aiolocks.protocol import registry
from tests.primitives.scene import Tally, claimed, queued, running, standing
from tests.rig import soon, until


def locks(client, names):
    return [client.lock(name) for name in names]


async def are_locked(client, names):
    return [await lock.locked() for lock in locks(client, names)]


async def test_it_takes_all_or_none(backend, connect, guest):
    client = connect()
    multi = MultiLock(*locks(client, "abc"))
    blocker = await guest(connect().lock("b")).entered()
    with pytest.raises(LockTimeoutError) as raised:
        await multi.acquire(wait=0.1)
    assert [holder.id for holder in raised.value.holders] == [blocker.hold.id]
    assert not await multi.try_lock()
    assert await are_locked(client, "abc") == [False, True, False]

    waiter = guest(multi)
    await queued(client.lock("b"))
    await blocker.leave()
    await waiter.entered()
    assert await are_locked(client, "abc") == [True] * 3
    assert waiter.hold.tokens["b"] > blocker.hold.token
    await waiter.leave()
    assert await are_locked(client, "abc") == [False] * 3


async def test_each_name_has_its_own_token(basic_backend, connect):
    members = locks(connect(), "ab")
    async with MultiLock(*members) as hold:
        assert hold.tokens == {member.name: member.hold.token for member in members}
        with pytest.raises(AttributeError, match="tokens"):
            _ = hold.token


async def test_ten_free_names_take_one_round_trip_each_way(proxy, connect):
    multi = MultiLock(*locks(connect(proxy), "abcdefghij"))
    await multi.locked()
    proxy.commands.clear()
    # With no reply let through, whatever has been asked was asked without waiting for one.
    for call, script in ((multi.acquire(), registry.ACQUIRE), (multi.release(), registry.RELEASE)):
        with proxy.hold("replies"):
            task = asyncio.ensure_future(call)
            await until(lambda script=script: sum(map(running(script), proxy.commands)) == 10)
        await task
        scripts = [command for command in proxy.commands if command.name == b"EVALSHA"]
        assert [command[1] for command in scripts if command[1] != registry.SWEEP] == [script] * 10
        assert proxy.round_trips(running(script)) == 1
        proxy.commands.clear()


async def test_where_each_step_is_slow_it_keeps_its_members_long_enough_for_a_hand_off(proxy, connect):
    client, near = await connect(proxy).__aenter__(), connect()
    hold = await near.lock("b").acquire()
    proxy.delay(0.2, "replies")
    entering = asyncio.create_task(MultiLock(*locks(client, "ab")).acquire())
    await until(near.lock("a").locked)
    (first,) = (await near.lock("a").info()).holders

    await asyncio.sleep(0.8)  # a try, a place in the queue and the usual wait would all be over
    await hold.release()

    assert (await soon(entering)).tokens["a"] == first.token


async def test_cancelling_it_while_blocked_on_its_third_member_leaves_nothing(basic_backend, connect, guest):
    client = connect()
    await guest(connect().lock("c")).entered()
    waiter = guest(MultiLock(*locks(client, "abc")))
    await queued(client.lock("c"))
    waiter.task.cancel()
    await asyncio.wait([waiter.task])
    assert [(info.name, info.holder_count, info.waiter_count) for info in await claimed(client)] == [
        ("c", 1, 0)
    ]


async def test_it_does_not_sit_on_free_members_while_it_waits(basic_backend, connect, guest):
    other = connect()
    await guest(other.lock("c")).entered()
    waiter = guest(MultiLock(*locks(connect(), "abc")))
    await queued(other.lock("c"))
    for lock in locks(other, "ab"):
        assert await lock.try_lock(10)
    assert not waiter.inside


@pytest.mark.parametrize(("kind", "clients"), [("lock", 1), ("lock", 2), ("fair_lock", 2)])
async def test_opposite_orders_do_not_deadlock(basic_backend, connect, kind, clients):
    tally, makers = Tally(), [getattr(connect(), kind) for _ in range(clients)]

    async def work(make, names):
        for _ in range(5):
            async with MultiLock(*map(make, names)):
                await tally.add(0.001)

    await soon(asyncio.gather(*map(work, (makers * 4)[:4], ["ab", "ba", "ba", "ab"], strict=True)), 30)
    assert tally.value == 20


async def test_it_gets_through_steady_traffic_on_every_member(basic_backend, connect, background):
    busy = connect()

    async def traffic(name):
        while True:
            async with busy.fair_lock(name):
                await asyncio.sleep(0.04)

    for name in "abc" * 3:
        background(traffic(name))
    await queued(busy.lock("c"), 2)
    assert await MultiLock(*locks(connect(), "abc")).try_lock(20)


async def test_duplicates_collapse(basic_backend, connect):
    client, other = connect(), connect()
    a, doc = client.lock("a"), client.read_write_lock("doc")
    nested = MultiLock(client.fair_lock("a"), other.lock("a"))
    async with MultiLock(a, doc.read, a, nested, doc.write, doc.read, wait=0) as hold:
        assert sorted(hold.tokens) == ["a", "doc"]
        assert not await other.read_write_lock("doc").read.try_lock()
        await a.release()
        assert not await a.locked()
    assert await claimed(client) == []


async def test_read_members_are_shared(basic_backend, connect, guest):
    client = connect()
    doc = client.read_write_lock("doc")
    for name in "ab":
        await guest(MultiLock(doc.read, client.lock(name))).entered()
    assert await standing(doc.read) == (2, 0)


async def test_an_upgrade_through_it_raises_and_leaves_nothing(basic_backend, connect):
    client = connect()
    async with client.read_write_lock("b").read:
        with pytest.raises(DeadlockError):
            await MultiLock(*locks(client, "abc")).acquire()
        assert await are_locked(client, "abc") == [False, True, False]


async def test_it_spans_servers(connect, guest):
    near, far = connect(), connect("memory://")
    blocker = await guest(far.fair_lock("b")).entered()
    waiter = guest(MultiLock(near.lock("a"), far.lock("b")))
    await queued(far.lock("b"))
    await blocker.leave()
    await waiter.entered()
    assert await near.lock("a").locked()

    await far.aclose()
    with pytest.raises(LockLostError):
        await soon(waiter.task)
    assert not await near.lock("a").locked()


async def test_losing_one_loses_all(basic_backend, connect, guest):
    client = connect()
    holder = await guest(MultiLock(*locks(client, "abc"))).entered()
    await connect().lock("b").force_release()
    with pytest.raises(LockLostError, match="'b'"):
        await soon(holder.task)
    assert await claimed(client) == []


async def test_a_member_can_be_released_by_itself(basic_backend, connect):
    client, other = connect(), connect()
    a, b = locks(client, "ab")
    async with MultiLock(a, b) as hold:
        await a.release()
        theirs = await other.lock("a").acquire(wait=0)
        assert (hold.lost, b.owned()) == (False, True)
    assert [holder.id for holder in (await a.info()).holders] == [theirs.id]
    assert not await b.locked()


async def test_releasing_every_member_ends_it(basic_backend, connect):
    a, b = locks(connect(), "ab")
    multi = MultiLock(a, b)
    await multi.acquire()
    await a.release()
    await b.release()
    assert not multi.owned()
    with pytest.raises(NotOwnerError):
        await multi.release()


async def test_reentry_does_not_pass_for_a_member_that_was_released(basic_backend, connect):
    a, b = locks(connect(), "ab")
    multi, theirs = MultiLock(a, b), connect().lock("a")
    async with multi:
        await a.release()
        async with theirs:
            assert not await multi.try_lock()
        async with multi:
            assert not await theirs.try_lock()
    assert not await multi.locked()


async def test_a_member_that_the_caller_already_holds_stays_held(basic_backend, connect, guest):
    a, b, c = locks(connect(), "abc")
    await guest(c).entered()
    async with a as hold:
        async with MultiLock(a, b):
            assert hold.count == 2
        assert not await MultiLock(a, c).try_lock(0.1)
        assert (hold.count, await a.locked(), await b.locked()) == (1, True, False)


@pytest.mark.parametrize("second", ["itself", "a member", "an overlapping one"])
async def test_one_owner_asking_twice_at_once_reenters(basic_backend, connect, second):
    client = connect()
    a, b, c = locks(client, "abc")
    multi = MultiLock(a, b)
    again = {"itself": multi, "a member": b, "an overlapping one": MultiLock(b, c)}[second]
    await soon(asyncio.gather(multi.acquire(), again.acquire()), 5)
    await multi.release()
    assert await b.locked()
    await again.release()
    assert await are_locked(client, "abc") == [False] * 3


async def test_a_fixed_lease_starts_when_the_caller_gets_in(connect):
    multi = MultiLock(*locks(connect(), "ab"))
    await connect().lock("b").acquire(lease=1.1)
    async with await multi.acquire(lease=1):
        assert [holder.remaining <= 1 for holder in (await multi.info()).holders] == [True, True]


async def test_the_watchdog_renews_every_member(basic_backend, connect):
    async with MultiLock(*locks(connect(watchdog_lease=1), "ab")):
        waits = [lock.try_lock(1.3) for lock in locks(connect(), "ab")]
        assert await asyncio.gather(*waits) == [False, False]


@pytest.mark.parametrize(("members", "error"), [((), ValueError), (("a",), TypeError), (([],), TypeError)])
def test_it_is_made_of_locks(members, error):
    with pytest.raises(error, match="MultiLock"):
        MultiLock(*members)
