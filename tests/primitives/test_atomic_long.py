import asyncio

import pytest

LEAST, MOST = -(2**63), 2**63 - 1


async def test_every_client_sees_one_value(backend, connect):
    here, there = connect().atomic_long("orders"), connect().atomic_long("orders")
    assert (await here.get(), await here.add(5), await there.add(-7), await here.get()) == (0, 5, -2, -2)
    await there.set(10)
    assert (await here.compare_and_set(9, 1), await there.get()) == (False, 10)
    assert (await here.compare_and_set(10, 1), await there.get()) == (True, 1)
    assert (await here.delete(), await there.delete(), await there.get()) == (True, False, 0)
    assert await here.compare_and_set(0, 4)


async def test_concurrent_additions_each_get_their_own_value(basic_backend, connect):
    counters = [connect().atomic_long("orders") for _ in range(2)]
    values = await asyncio.gather(*(counter.add(1) for counter in counters * 50))
    assert sorted(values) == list(range(1, 101))


@pytest.mark.parametrize("value", [LEAST + 1, -(2**53) - 1, 2**53 + 1, MOST - 1])
async def test_it_is_exact_in_64_bits(basic_backend, connect, value):
    counter = connect().atomic_long("orders")
    await counter.set(value)
    assert (await counter.get(), await counter.add(1), await counter.add(-2)) == (value, value + 1, value - 1)
    assert not await counter.compare_and_set(value, 0)
    assert await counter.compare_and_set(value - 1, 0)
    assert await counter.add(value) == value


@pytest.mark.parametrize(("value", "amount"), [(MOST, 1), (LEAST, -1), (1, MOST), (-1, LEAST)])
async def test_an_overflow_raises_and_changes_nothing(basic_backend, connect, value, amount):
    counter = connect().atomic_long("orders")
    await counter.set(value)
    with pytest.raises(ValueError, match="64 bits"):
        await counter.add(amount)
    assert await counter.get() == value
