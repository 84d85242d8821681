"""FastAPI on four uvicorn workers: of 1,000 submits of one refund, one pays and the rest get 409."""

import asyncio
import collections
import contextlib
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import demo
from fastapi import Depends, FastAPI, HTTPException, Request

import aiolocks

WORKERS, SUBMITS = 4, 1000


@contextlib.asynccontextmanager
async def lifespan(app):
    async with demo.client() as locks:  # one client for each worker
        yield {"locks": locks}


app = FastAPI(lifespan=lifespan)


async def order_lock(order: int, request: Request):
    """Hold the order's lock while the endpoint runs. A duplicate does not wait: it is refused."""
    lock = request.state.locks.lock(f"refund:{order}")
    if not await lock.try_lock():
        raise HTTPException(409, "This refund is in progress")
    async with lock.hold as hold:
        yield hold


@app.post("/orders/{order}/refund")
async def refund(order: int, hold: Annotated[aiolocks.Hold, Depends(order_lock, scope="function")]):
    ledger = Path(os.environ["LEDGER"])  # stands in for a database
    # The lock stops duplicates that overlap. Only a record stops one that comes later.
    if str(order) in ledger.read_text().split():
        raise HTTPException(409, "This order has been refunded")
    await asyncio.sleep(0.2)  # the payment provider
    with ledger.open("a") as file:
        print(order, file=file)
    return {"refunded": order, "token": hold.token}


# The rest is the demonstration.


@app.get("/worker")
async def worker():
    return os.getpid()


async def submit_all(url):
    import aiohttp

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0, force_close=True)) as http:
        ready = set()
        async with asyncio.timeout(60):
            while len(ready) < WORKERS:
                async with http.get("/worker") as response:
                    ready.add(await response.json())
                await asyncio.sleep(0.01)

        async def submit():
            async with http.post("/orders/42/refund") as response:
                return response.status

        return collections.Counter(await asyncio.gather(*(submit() for _ in range(SUBMITS))))


def main():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * SUBMITS), hard))  # a socket for each submit
    with tempfile.NamedTemporaryFile("r") as ledger, socket.create_server(("127.0.0.1", 0)) as listener:
        uvicorn = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "fastapi_refund:app", f"--app-dir={Path(__file__).parent}"]
            + [f"--workers={WORKERS}", f"--fd={listener.fileno()}", "--log-level=warning"],
            env=os.environ | {"LEDGER": ledger.name},
            pass_fds=[listener.fileno()],
        )
        try:
            statuses = asyncio.run(submit_all(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        finally:
            uvicorn.terminate()
            uvicorn.wait()
        answers = ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items()))
        print(f"{SUBMITS} submits at once, to {WORKERS} workers: {answers}")
        print(f"Refunds paid: {len(ledger.readlines())}")


if __name__ == "__main__":
    with demo.server():
        main()
