"""Four processes sell the same limited stock: first with no lock, then through one."""

import asyncio
import contextlib
import multiprocessing
import sys

import demo
from rich.progress import BarColumn, MofNCompleteColumn, Progress

STOCK, SHOPS, BUYERS_EACH = 200, 4, 8
processes = multiprocessing.get_context("spawn")


class Sale:
    """Its numbers are in shared memory, which stands in for a database."""

    def __init__(self, title, locked):
        self.title, self.locked = title, locked
        self.stock = processes.RawValue("i", STOCK)
        self.sold = processes.RawArray("i", SHOPS)
        self.doors = processes.Barrier(SHOPS)


async def buyer(lock, sale, shop):
    while True:
        async with lock:
            left = sale.stock.value  # read,
            if left == 0:
                return
            await asyncio.sleep(0.002)  # take the payment,
            sale.stock.value = left - 1  # and write: others must keep out from the first step to the last
            sale.sold[shop] += 1


async def open_shop(sales, shop):
    async with demo.client() as client:
        for sale in sales:
            lock = client.lock("stock:sneakers") if sale.locked else contextlib.nullcontext()
            await asyncio.to_thread(sale.doors.wait, 60)  # all shops open at once
            await asyncio.gather(*(buyer(lock, sale, shop) for _ in range(BUYERS_EACH)))


def run_shop(sales, shop):
    asyncio.run(open_shop(sales, shop))


def main():
    print(f"{SHOPS * BUYERS_EACH} buyers in {SHOPS} processes, and {STOCK} pairs of sneakers.")
    sales = [Sale("No lock", locked=False), Sale("aiolocks", locked=True)]
    shops = [processes.Process(target=run_shop, args=(sales, shop), daemon=True) for shop in range(SHOPS)]
    for shop in shops:
        shop.start()

    with Progress("{task.description}", BarColumn(), MofNCompleteColumn()) as progress:
        bars = {progress.add_task(sale.title, total=STOCK): sale for sale in sales}
        for shop in shops:
            while shop.exitcode is None:
                shop.join(0.05)
                for bar, sale in bars.items():
                    progress.update(bar, completed=sum(sale.sold))
            if shop.exitcode:
                sys.exit("A shop failed.")

    for sale in sales:
        sold, shares = sum(sale.sold), " + ".join(map(str, sale.sold))
        verdict = "exactly the stock" if sold == STOCK else f"oversold by {sold - STOCK}"
        print(f"{sale.title + ':':9} sold {sold} of {STOCK} ({shares}), {verdict}")


if __name__ == "__main__":
    with demo.server():
        main()
