"""A crawler's workers: a semaphore limits the load on each host, and a latch says when a batch is over.

Job queues deliver some jobs twice, and some jobs fail. The latch is right all the same.
"""

import asyncio
import collections

import demo

import aiolocks

WORKERS, PER_HOST, TRIES = 6, 2, 3

fetches = collections.Counter()  # by page
fetched = set()
load, peak = collections.Counter(), collections.Counter()  # by host


async def fetch(host, page):
    """Stands in for an HTTP request. A "flaky" page fails once, and a "broken" one always."""
    fetches[page] += 1
    load[host] += 1
    peak[host] = max(peak[host], load[host])
    await asyncio.sleep(0.1)
    load[host] -= 1
    if page.endswith("broken") or (page.endswith("flaky") and fetches[page] == 1):
        raise ConnectionError
    fetched.add(page)


async def worker(client, jobs):
    while True:
        batch, page, attempt = await jobs.get()
        host, latch = page.partition("/")[0], client.latch(batch)
        try:
            async with client.semaphore(f"host:{host}", permits=PER_HOST):
                await fetch(host, page)
        except ConnectionError:
            if attempt < TRIES:
                jobs.put_nowait((batch, page, attempt + 1))
            else:
                await latch.abort(f"{page} failed {TRIES} times")  # or its waiters would wait for ever
        else:
            await latch.count_down(key=page)  # with a key, a job that runs twice counts once


async def crawl(client, jobs, batch, pages):
    latch = client.latch(batch)
    await latch.try_set_count(len(pages))
    for page in pages[:3] + pages:  # the first three are delivered twice
        jobs.put_nowait((batch, page, 1))
    try:
        await latch.wait(60)
    except aiolocks.LatchAbortedError as error:
        print(f"{batch}: aborted, because {error.reason}")
    else:
        done, tries = len(fetched.intersection(pages)), sum(fetches[page] for page in pages)
        print(f"{batch}: complete, with {done} of {len(pages)} pages after {tries} fetches")


async def run_worker(jobs):
    async with demo.client() as client:  # a client of its own, as on a machine of its own
        await worker(client, jobs)


async def main():
    jobs = asyncio.Queue()  # stands in for a job queue
    async with demo.client() as client, asyncio.TaskGroup() as tasks:
        workers = [tasks.create_task(run_worker(jobs)) for _ in range(WORKERS)]
        pages = [f"{host}/{page}" for host in ("a.example", "b.example") for page in [*"12345", "flaky"]]
        await crawl(client, jobs, "batch-1", pages)
        await crawl(
            client, jobs, "batch-2", ["a.example/6", "a.example/7", "b.example/6", "b.example/broken"]
        )
        for task in workers:
            task.cancel()
    print(f"With {WORKERS} workers, the most requests at once to one host: {max(peak.values())}")


if __name__ == "__main__":
    with demo.server():
        asyncio.run(main())
