"""0.1.0 and this release share one namespace, as they do during an upgrade."""

import asyncio

import pytest

from tests.rig import soon, until

LOCK, FAIR = "client.lock('a')", "client.fair_lock('a')"
READ, WRITE = "client.read_write_lock('a').read", "client.read_write_lock('a').write"
MULTI = "aiolocks.MultiLock(client.lock('b'), client.lock('a'))"
RED = "aiolocks.RedLock(client.lock('a'))"
PERMIT, PERMITS = "client.semaphore('a', 1)", "client.semaphore('a', 3).using(2)"
EXCLUSIVE = {"lock": LOCK, "fair": FAIR, "write": WRITE, "permit": PERMIT, "permits": PERMITS}


async def queue(peer, guard, resource=LOCK):
    """Start the task `waiter`, and wait until Redis has it in the queue."""
    await peer(f"waiter = asyncio.create_task(visit({guard}))")
    await until(lambda: peer(f"(await {resource}.info()).waiter_count"))


@pytest.mark.parametrize("guard", EXCLUSIVE.values(), ids=EXCLUSIVE)
async def test_they_exclude_each_other_and_tokens_rise(release, tmp_path, guard):
    await contend([await release("old"), await release("new")], guard, tmp_path)


@pytest.mark.parametrize("kind", ["replicated", "sentinel", "cluster"])
async def test_they_exclude_each_other_on_each_topology(release, shared, tmp_path, kind):
    await contend([await release(which, shared(kind).target) for which in ("old", "new")], FAIR, tmp_path)


async def contend(peers, guard, tmp_path):
    (path := tmp_path / "count").write_text("0")
    await asyncio.gather(*(peer("await client.lock('connected').locked()") for peer in peers))
    code = f"sum(await asyncio.gather(*(increment({guard}, path, 15) for _ in range(3))), [])"
    turns = sorted(sum(await asyncio.gather(*(peer(code, path=str(path)) for peer in peers)), []))

    assert [count for count, _ in turns] == list(range(90))
    tokens = [token for _, token in turns]
    assert tokens == sorted(set(tokens))


@pytest.mark.parametrize("held", [LOCK, FAIR, READ, WRITE, MULTI, RED])
async def test_each_kind_of_lock_keeps_the_others_out(pair, held):
    holder, other = pair
    await holder(f"hold = await {held}.acquire()")

    for wanted in (LOCK, FAIR, WRITE, MULTI, RED):
        assert not await other(f"await {wanted}.try_lock()"), wanted
    assert await other(f"await {READ}.try_lock()") == (held == READ)


@pytest.mark.parametrize("guard", [LOCK, FAIR, WRITE, PERMIT])
async def test_a_release_wakes_the_other_releases_waiter(pair, guard):
    """A waiter that got no message would ask again about once a second, and take 15 s over these."""
    holder, other = pair

    async def hand_over():
        for _ in range(20):
            await holder(f"hold = await {guard}.acquire()")
            await queue(other, guard, guard)
            await holder("await hold.release()")
            assert await other("await waiter") > await holder("hold.token")

    await soon(hand_over(), 7)


async def test_a_holder_renews_while_the_other_release_waits(pair):
    holder, other = pair
    await holder("client = aiolocks.Client(client.config, watchdog_lease=0.9)")
    await holder(f"hold = await {LOCK}.acquire()")

    assert not await other(f"await {LOCK}.try_lock(2)")
    await holder("hold.check()")


@pytest.mark.parametrize("guard", [LOCK, READ, PERMIT])
async def test_an_eviction_stops_the_other_releases_block(pair, guard):
    holder, other = pair
    await holder(f"block = asyncio.create_task(stay({guard}))")
    await until(lambda: holder("block in inside"))  # one that is evicted before it enters just asks again
    (hold_id,) = await until(lambda: other(f"[each.id for each in (await {guard}.info()).holders]"))

    await other(
        f"await {guard}.release({hold_id!r})" if guard == PERMIT else f"await {guard}.force_release()"
    )

    assert "released" in await holder("await asyncio.wait_for(block, 5)")
    assert await other(f"await asyncio.wait_for(visit({PERMIT if guard == PERMIT else LOCK}), 10)")


@pytest.mark.parametrize("guard", [LOCK, READ, MULTI, PERMIT])
async def test_a_ticket_is_adopted_once_by_the_other_release(pair, guard):
    giver, taker = pair
    await giver(f"hold = await {guard}.acquire()")
    token, ticket = await giver("hold.tokens['a'], await hold.detach(30)")

    await taker("hold = await client.adopt(ticket)", ticket=ticket)

    assert await taker("hold.tokens['a']") > token
    with pytest.raises(AssertionError, match="LockLostError"):
        await giver("await client.adopt(ticket)", ticket=ticket)
    await taker("await hold.release()")
    assert await giver(f"await asyncio.wait_for(visit({PERMIT if guard == PERMIT else LOCK}), 5)")


async def test_counts_and_latches_wake_the_other_release(pair):
    giver, taker = pair
    await giver("await client.latch('ready').try_set_count(1)")
    await taker("opened = asyncio.ensure_future(client.latch('ready').wait(10))")
    await taker("taken = asyncio.ensure_future(client.counting_semaphore('seats', 0).acquire(2, wait=10))")
    for primitive in ("latch('ready')", "counting_semaphore('seats')"):
        await until(lambda primitive=primitive: giver(f"(await client.{primitive}.info()).waiter_count"))

    await giver(
        "await client.latch('ready').count_down(), await client.counting_semaphore('seats').release(3)"
    )

    await taker("await opened, await taken")
    assert await giver("await client.counting_semaphore('seats').available()") == 1


STORE = """
await client.atomic_long('orders').set(2**63 - 2)
await client.counting_semaphore('seats', 10).acquire(3)
await client.semaphore('pool', 2).set_permits(5)
await client.latch('ready').try_set_count(3)
await client.latch('ready').count_down(key='first')
await client.latch('failed').try_set_count(1)
await client.latch('failed').abort('the disk is full')
await visit(client.lock('nightly \u9375', at_least=600, wait=0))
tickets = [await (await client.lock('job').acquire()).detach(600)]
tickets.append(await (await client.semaphore('pool', 2).acquire(2)).detach(600))
"""
SCAN = """sorted([
    (info.name, info.kind, info.value, [(h.id, h.pid, h.task, h.token, h.permits) for h in info.holders])
    async for info in client.scan()
])"""


async def test_what_one_release_stored_opens_whole_in_the_other(pair):
    writer, reader = pair
    await writer("pass" + STORE)
    stored, tickets = await writer(SCAN), await writer("tickets")
    await writer("await client.aclose()")

    assert len(stored) >= 6 and await reader(SCAN) == stored
    assert await reader("await client.atomic_long('orders').add(1)") == 2**63 - 1
    assert await reader("await client.counting_semaphore('seats').available()") == 7
    assert await reader("await client.semaphore('pool', 2).available()") == 3
    assert await reader("[await client.latch('ready').count_down(key) for key in ('first', 'second')]") == [
        2,
        1,
    ]
    with pytest.raises(AssertionError, match="LatchAbortedError.*the disk is full"):
        await reader("await client.latch('failed').wait(1)")
    assert not await reader("await client.lock('nightly \u9375').try_lock()")
    assert await reader("[(await client.adopt(t)).name for t in tickets]", tickets=tickets) == ["job", "pool"]


async def test_the_old_release_reads_and_keeps_a_labelled_claim_and_passes_over_counted_lines(release):
    old, new = await release("old"), await release("new")
    label = "a b\0\n\udcff \u9375"
    await new("hold = await client.lock('job', label=label, max_hold=600).acquire()", label=label)
    await new("line = [asyncio.create_task(visit(client.lock('job'))) for _ in range(5)]")
    await until(lambda: new("(await client.lock('job').info()).waiter_count == 5"), every=0.1)

    await old("waiter = asyncio.create_task(visit(client.fair_lock('job')))")  # which rewrites the claim
    await until(lambda: new("(await client.lock('job').info()).waiter_count == 6"), every=0.1)

    seen = await old("[(i.name, i.holders[0].pid, i.holders[0].token) async for i in client.scan()]")
    assert seen == [("job", await new("__import__('os').getpid()"), await new("hold.token"))]
    assert await new("(await client.lock('job').info()).holders[0].label") == label
    await new("await hold.release()")
    assert await old("await waiter") < min(await new("await asyncio.gather(*line)"))
