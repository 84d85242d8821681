import asyncio

import pytest

from aiolocks import LockError, LockLostError, MultiLock, NotOwnerError
from tests.primitives.scene import claimed, queued, standing
from tests.rig import soon, until

KINDS = {
    "lock": lambda client: client.lock("job"),
    "read": lambda client: client.read_write_lock("job").read,
    "semaphore": lambda client: client.semaphore("job", 3).using(2),
    "multi": lambda client: MultiLock(client.lock("job"), client.read_write_lock("doc").read),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


async def detached(thing, lease=60):
    return await (await thing.acquire()).detach(lease)


async def test_a_ticket_carries_a_hold_past_those_who_wait(backend, connect, guest):
    sender, receiver = connect(), connect()
    hold = await sender.lock("job").acquire()
    waiter = guest(connect().lock("job"))
    await queued(sender.lock("job"))
    ticket = await hold.detach(60)
    assert not sender.lock("job").owned()
    await sender.aclose()

    async with await receiver.adopt(ticket) as adopted:
        assert receiver.lock("job").hold is adopted
        assert await standing(receiver.lock("job")) == (1, 1)
    await waiter.entered()
    assert hold.token < adopted.token < waiter.hold.token


@every_kind
async def test_the_adopter_holds_just_what_was_detached(basic_backend, connect, make):
    sender, receiver = connect(), connect()

    async def shape():
        holders = (await make(receiver).info()).holders
        return sorted((holder.permits, holder.shared) for holder in holders)

    hold = await make(sender).acquire()
    tokens, before = hold.tokens, await shape()
    adopted = await receiver.adopt(await hold.detach(60))
    assert await shape() == before
    assert all(adopted.tokens[name] > token for name, token in tokens.items())
    for release in (hold.release, make(sender).release):
        with pytest.raises(NotOwnerError):
            await release()
    await make(receiver).release()
    assert await shape() == []


@every_kind
async def test_of_several_adopters_one_gets_it(basic_backend, connect, make):
    client, other = connect(), connect()
    ticket = await detached(make(client))
    results = await asyncio.gather(*(c.adopt(ticket) for c in (client, other, other)), return_exceptions=True)
    (hold,) = (result for result in results if not isinstance(result, LockLostError))
    assert hold.count == 1
    await hold.release()
    with pytest.raises(LockLostError):
        await client.adopt(ticket)
    assert await standing(make(client)) == (0, 0)


async def test_a_reader_that_adopts_a_read_lock_has_two_to_release(basic_backend, connect):
    client = connect()
    read = client.read_write_lock("doc").read
    async with read:
        await client.adopt(await detached(connect().read_write_lock("doc").read))
        await read.release()
        assert (read.owned(), await read.locked()) == (True, True)
    assert not await read.locked()


async def test_a_ticket_that_nobody_adopts_lapses_unrenewed(basic_backend, connect):
    client = connect()
    ticket = await detached(client.lock("job"), 0.3)
    theirs = await connect().lock("job").acquire(wait=10)
    with pytest.raises(LockLostError):
        await client.adopt(ticket)
    assert [holder.id for holder in (await client.lock("job").info()).holders] == [theirs.id]


async def test_an_adopted_hold_outlasts_its_ticket(basic_backend, connect):
    client = connect()
    await client.adopt(await detached(client.lock("job"), 20))
    assert (await client.lock("job").info()).holders[0].remaining > 20
    assert client.lock("job").hold.remaining > 20


async def test_a_block_that_detaches_its_hold_does_not_release_it(basic_backend, connect):
    client = connect()
    async with client.lock("job") as hold:
        ticket = await hold.detach(60)
    assert not await client.lock("job").try_lock()
    assert not (await client.adopt(ticket)).lost


async def test_detaching_does_not_pass_the_lock_to_a_task_in_line(basic_backend, connect, guest):
    client = connect()
    hold = await client.lock("job").acquire()
    waiter = guest(client.lock("job"))
    await asyncio.sleep(0)
    ticket = await hold.detach(60)
    await queued(client.lock("job"))
    await (await client.adopt(ticket)).release()
    await waiter.entered()


async def test_a_multi_lock_with_a_member_gone_is_not_half_adopted(basic_backend, connect):
    client = connect()
    ticket = await detached(MultiLock(*map(client.lock, "abc")))
    await client.lock("b").force_release()
    with pytest.raises(LockLostError):
        await client.adopt(ticket)
    assert await claimed(client) == []


async def test_a_hold_that_outer_code_relies_on_cannot_be_detached(basic_backend, connect):
    client = connect()
    a, b = client.lock("a"), client.lock("b")
    async with a, a as hold:
        with pytest.raises(LockError):
            await hold.detach(60)
        assert hold.count == 2
    async with a, MultiLock(a, b) as hold:
        with pytest.raises(LockError):
            await hold.detach(60)
        assert b.owned()


async def test_a_member_of_a_multi_lock_can_be_detached_by_itself(basic_backend, connect):
    client = connect()
    a, b = client.lock("a"), client.lock("b")
    async with MultiLock(a, b):
        ticket = await a.hold.detach(60)
    assert (await a.locked(), await b.locked()) == (True, False)
    assert not (await client.adopt(ticket)).lost


@pytest.mark.parametrize("side", ["read", "write"])
async def test_a_writer_that_also_reads_cannot_split_the_two(basic_backend, connect, side):
    doc = connect().read_write_lock("doc")
    async with doc.write, doc.read:
        with pytest.raises(LockError):
            await getattr(doc, side).hold.detach(60)
        assert (doc.read.owned(), doc.write.owned()) == (True, True)


async def test_a_lost_hold_cannot_be_detached(basic_backend, connect):
    hold = await connect().lock("job").acquire()
    await connect().lock("job").force_release()
    with pytest.raises(LockLostError):
        await hold.detach(60)


async def test_a_cancelled_detach_leaves_nothing_taken(proxy, connect, background):
    lock = connect(proxy).lock("job")
    hold = await lock.acquire()
    with proxy.hold("replies"):
        detaching = background(hold.detach(600))
        await until(lambda: not lock.owned())
        detaching.cancel()
    await asyncio.wait([detaching])
    assert not await lock.locked()


async def test_an_adopted_block_is_stopped_by_a_loss(basic_backend, connect, guest):
    client = connect()
    holder = await guest(await client.adopt(await detached(client.lock("job")))).entered()
    await client.lock("job").force_release()
    with pytest.raises(LockLostError):
        await soon(holder.task)


async def test_a_damaged_ticket_is_refused_and_spends_nothing(connect):
    client = connect("memory://")
    ticket = await detached(client.lock("job"))
    for damaged in ("", "job", ticket[:-8], ticket[:20] + "\N{SNOWMAN}", "aiolocks1.W10="):
        with pytest.raises(ValueError, match="ticket"):
            await client.adopt(damaged)
    with pytest.raises(TypeError, match="ticket"):
        await client.adopt(None)
    assert not (await client.adopt(ticket)).lost
