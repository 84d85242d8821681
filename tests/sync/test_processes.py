"""Forking and exiting, in programs of their own."""

import subprocess
import sys
import textwrap

import pytest

PREAMBLE = """
import atexit, os, signal, sys, threading, time, traceback
import aiolocks, aiolocks.sync
client = aiolocks.sync.Client(sys.argv[1], namespace=sys.argv[2], restart_grace=0)
lock = client.lock("a")
"""


@pytest.fixture
def run(server, namespace):
    """Run a program, and give its output. It must end well and quietly."""

    def run(program, status=0):
        flags = ["-X", "dev", "-W", "ignore:This process:DeprecationWarning"]  # forking with threads
        source = PREAMBLE + textwrap.dedent(program)
        command = [sys.executable, *flags, "-c", source, server.url, namespace]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        # Development mode also reports each slow turn of the loop.
        errors = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
        assert done.returncode == status, done.stderr
        return done.stdout.split(), "\n".join(errors)

    return run


def test_exiting_releases_after_the_programs_own_handlers(run, client):
    output, errors = run("""
        print(threading.active_count())
        atexit.register(lambda: print(lock.owned()))
        lock.acquire()
        client.semaphore("a", 1).acquire()
    """)
    assert output == ["1", "True"]
    assert errors.splitlines() == ["The hold on 'a' was lost: the event loop is shutting down"] * 2
    assert not client.lock("a").locked()
    assert client.semaphore("a", 1).available() == 1


def test_ctrl_c_ends_a_program_with_nothing_held_or_queued(run, client):
    with client.lock("busy"):
        _, errors = run(
            """
            def press():
                while not client.lock("busy").info().waiter_count:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGINT)

            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Thread(target=press).start()
            with lock, client.lock("busy"):
                pass
            """,
            status=-2,
        )
        assert errors.endswith("KeyboardInterrupt")
        assert client.lock("busy").info().waiter_count == 0
    assert not client.lock("a").locked()


def test_a_call_while_the_interpreter_shuts_down_fails_and_does_not_hang(run):
    output, _ = run("""
        class Late:
            def __del__(self, lock=lock, write=os.write, closed=aiolocks.ClosedError):
                try:
                    lock.locked()
                except closed:
                    write(1, b"refused")

        lock.locked()
        late = Late()
    """)
    assert output == ["refused"]


def test_a_forked_child_starts_afresh_and_leaves_the_parents_hold_alone(run):
    output, _ = run("""
        try:
            with lock as hold:
                if child := os.fork():
                    print(os.waitpid(child, 0)[1], lock.owned(), lock.info().holders[0].pid == os.getpid())
                    print(client.lock("child's").locked())
                else:
                    print(hold.lost, lock.hold, lock.try_lock(), client.lock("child's").try_lock())
        except aiolocks.LockLostError:
            print("lost")
    """)
    assert output == ["True", "None", "False", "True", "lost", "0", "True", "True", "False"]


def test_children_forked_from_a_busy_parent_exclude_each_other(run):
    output = run("""
        total = client.atomic_long("total")

        def add():
            for _ in range(10):
                with lock:
                    total.set(total.get() + 1)

        threads, children = [threading.Thread(target=add) for _ in range(3)], []
        for thread in threads:
            thread.start()
            total.get()
            if child := os.fork():
                children.append(child)
            else:
                add()
                client.close()
                os._exit(0)
        print(*(os.waitpid(child, 0)[1] for child in children))
        for thread in threads:
            thread.join()
        print(total.get())
    """)
    assert output == (["0", "0", "0", "60"], "")
