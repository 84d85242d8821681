"""Two ways to do something on just one of several hosts: once a night, and all the time.

Each host here is a task with a client of its own.
"""

import asyncio

import demo

import aiolocks

HOSTS = ["web-1", "web-2", "web-3"]


async def nightly(host, lateness):
    await asyncio.sleep(lateness)  # every host's cron fires, but their clocks differ
    async with demo.client() as client:
        try:
            # A plain lock would be free again by the time that a late host asks for it.
            async with client.lock("nightly-report", wait=0, at_least=3600):
                print(f"{host} sends the nightly report")
        except aiolocks.LockTimeoutError:
            print(f"{host} skips it")


async def scheduler(host, elected):
    print(f"{host} leads")
    elected.put_nowait(host)
    try:
        await asyncio.Event().wait()  # the leader's work, which goes on until it is cancelled
    finally:
        print(f"{host} stops leading")


async def candidate(host, elected):
    async with demo.client() as client:
        await client.lead("scheduler", scheduler, host, elected)


async def main():
    await asyncio.gather(*(nightly(host, 0.2 * number) for number, host in enumerate(HOSTS)))

    elected = asyncio.Queue()
    async with asyncio.TaskGroup() as tasks:
        running = {host: tasks.create_task(candidate(host, elected)) for host in HOSTS}
        while running:
            leader = await elected.get()
            await asyncio.sleep(0.2)
            print(f"Shutting down {leader}")
            running.pop(leader).cancel()


if __name__ == "__main__":
    with demo.server():
        asyncio.run(main())
