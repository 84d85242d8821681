from __future__ import annotations  # FastAPI must then find `Refund` through the wrapper

import asyncio
import inspect

import httpx
import pytest
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from aiolocks import Client, LockLostError, LockTimeoutError
from tests.primitives.scene import Tally, claimed
from tests.rig import soon, until

unused = Client("memory://")


class Refund(BaseModel):
    order_no: str


async def test_calls_with_one_name_exclude_each_other(backend, connect):
    tally = Tally()

    async def count(name):
        await tally.add(0.001)
        return name

    guarded = [connect().with_lock("count:{name}")(count) for _ in range(2)]
    assert await asyncio.gather(*(function("a") for function in guarded * 5)) == ["a"] * 10
    assert tally.value == 10


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain {{braces}}", "plain {braces}"),
        ("{body.order_no}:{tries:03}", "{7}:001"),
        ("{rest[0]}/{extra[region]}", "x/eu"),
        (lambda body, *rest, **extra: f"{len(rest)} {extra['region']}", "1 eu"),
    ],
)
async def test_the_name_is_filled_from_the_call(connect, name, expected):
    client = connect()

    @client.with_lock(name)
    async def refund(body, *rest, tries=1, **extra):
        return client.lock(expected).owned()

    assert await refund(Refund(order_no="{7}"), "x", region="eu")
    assert not await client.lock(expected).locked()


async def test_a_method_may_name_its_object_and_call_itself(connect):
    client = connect()

    class Account:
        number = 7

        @client.with_lock("account:{self.number}")
        async def depth(self, more):
            return await self.depth(more=more - 1) if more else client.lock("account:7").hold.count

    assert await Account().depth(2) == 3


async def test_an_error_or_a_loss_comes_out_and_leaves_nothing(basic_backend, connect):
    client = connect()

    @client.with_lock("job")
    async def fail():
        raise KeyError("mine")

    @client.with_lock("job", lease=0.1)
    async def overrun():
        await asyncio.sleep(60)

    with pytest.raises(KeyError, match="mine"):
        await fail()
    with pytest.raises(LockLostError):
        await soon(overrun())
    assert not await client.lock("job").locked()


def test_it_keeps_the_signature():
    async def refund(body: Refund, *, notify: bool = True) -> str:
        """Pay it back."""

    guarded = unused.with_lock("{body.order_no}")(refund)
    assert inspect.signature(guarded) == inspect.signature(refund)
    assert (guarded.__name__, guarded.__doc__) == ("refund", "Pay it back.")
    assert inspect.iscoroutinefunction(guarded)


async def coroutine(order): ...


def plain(order): ...


def generator(order):
    yield


async def async_generator(order):
    yield


@pytest.mark.parametrize(
    ("name", "function", "error", "cause"),
    [
        ("{ordre}", coroutine, ValueError, "ordre"),
        ("{order:{width}}", coroutine, ValueError, "width"),
        ("{}", coroutine, ValueError, "parameters"),
        ("{order", coroutine, ValueError, "}"),
        ("", coroutine, ValueError, "empty"),
        (7, coroutine, TypeError, "str"),
        ("job", plain, TypeError, "async def"),
        ("job", generator, TypeError, "generator"),
        ("job", async_generator, TypeError, "generator"),
    ],
)
def test_mistakes_are_refused_when_decorating(name, function, error, cause):
    with pytest.raises(error, match=cause):
        unused.with_lock(name)(function)


def test_forgetting_the_name_is_refused_when_decorating():
    with pytest.raises(TypeError, match="name"):
        unused.with_lock(coroutine)


async def test_under_fastapi_a_double_submit_is_refused(basic_backend, connect, background):
    client, app, refunded, finish = connect(), FastAPI(), [], asyncio.Event()
    app.add_exception_handler(LockTimeoutError, lambda _, error: JSONResponse(error.name, 409))

    @app.middleware("http")
    async def in_an_anyio_scope(request, call_next):
        return await call_next(request)

    @app.post("/refund")
    @client.with_lock("refund:{body.order_no}", wait=0)
    async def refund(body: Refund) -> str:
        refunded.append(body.order_no)
        await finish.wait()
        return body.order_no

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as http:

        def submit(order_no):
            return background(http.post("/refund", json={"order_no": order_no}))

        first, abandoned = submit("1"), submit("2")
        await until(lambda: len(refunded) == 2)
        second = await submit("1")
        assert (second.status_code, second.json()) == (409, "refund:1")
        assert (await submit(None)).status_code == 422
        abandoned.cancel()
        await asyncio.wait([abandoned])
        finish.set()
        assert (await first).json() == "1"
    assert sorted(refunded) == ["1", "2"]
    assert await claimed(client) == []
