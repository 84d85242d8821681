"""A holder is frozen between its read and its write. SQLite refuses the late write, by its fencing token.

No lock can stop a process that wakes up and writes before it looks. The store has to.
"""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import sqlite3
import tempfile

import demo

import aiolocks


def read(db, token):
    # Reading raises the fence too, or a late write could still land between this read and its write.
    db.execute("UPDATE account SET fence = max(fence, ?)", [token])
    return db.execute("SELECT balance FROM account").fetchone()[0]


def write(db, token, balance):
    """Say whether the write was accepted: it is not, once a greater token has been seen."""
    return db.execute("UPDATE account SET balance = ? WHERE fence <= ?", [balance, token]).rowcount == 1


def open_database(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


async def deposit(who, path, amount, freeze=False):
    # A short watchdog_lease, so that the frozen holder is soon given up on.
    async with demo.client(watchdog_lease=2) as client, client.lock("account") as hold:
        with open_database(path) as db:
            balance = read(db, hold.token)
            print(f"{who} has token {hold.token}, and reads {balance}", flush=True)
            if freeze:
                os.kill(os.getpid(), signal.SIGSTOP)  # as a paused VM or a swapping host would be
            accepted = write(db, hold.token, balance + amount)
            print(f"{who} writes {balance + amount}: {'accepted' if accepted else 'refused'}", flush=True)


def alice(path):
    try:
        asyncio.run(deposit("Alice", path, 10, freeze=True))
    except aiolocks.LockLostError:
        print("Alice gets LockLostError")


def main(path):
    with open_database(path) as db:
        db.execute("CREATE TABLE account AS SELECT 100 AS balance, 0 AS fence")
        process = multiprocessing.get_context("spawn").Process(target=alice, args=[path])
        process.start()
        try:
            os.waitpid(process.pid, os.WUNTRACED)
            print("Alice's process is frozen, so Bob waits for her lease to lapse")
            asyncio.run(deposit("Bob", path, 50))
            print("Alice's process is thawed", flush=True)
        finally:
            os.kill(process.pid, signal.SIGCONT)
            process.join()
        print(f"The balance is {read(db, 0)}")


if __name__ == "__main__":
    with demo.server(), tempfile.TemporaryDirectory() as folder:
        main(os.path.join(folder, "bank.db"))
