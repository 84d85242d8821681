"""The blocking API under gevent, however late it patches; and under eventlet."""

import textwrap

import pytest

PATCH = "import gevent.monkey; gevent.monkey.patch_all()\n"
# gevent warns when it patches after `ssl` has been imported, as it does under `gunicorn --preload`.
LATE_PATCH = "import warnings; warnings.simplefilter('ignore')\n" + PATCH
ORDERS = {
    "before import": (PATCH, ""),
    "after import": ("", LATE_PATCH),
    "after first use": ("", "lock.locked()\n" + LATE_PATCH),
}


@pytest.fixture(params=ORDERS)
def run_patched(request, run):
    """Run a program that must end quietly, and give its output."""
    first, then = ORDERS[request.param]

    def run_patched(program, quiet=True):
        output, errors = run(then + textwrap.dedent(program), first=first)
        assert errors == "" or not quiet
        return output

    return run_patched


TAKE_TURNS = """
    import asyncio, gevent

    def add():
        with lock:
            seen = total[0]
            gevent.sleep(0.005)
            total[0] = seen + 1

    total = [0]
    gevent.joinall([gevent.spawn(add) for _ in range(10)], timeout=10, raise_error=True)
    print(total[0], asyncio._get_running_loop())
"""


def test_greenlets_that_call_together_take_turns_and_see_no_running_loop(run_patched):
    assert run_patched(TAKE_TURNS) == ["10", "None"]


def test_a_hold_is_renewed_while_a_greenlet_never_yields(run_patched):
    output = run_patched("""
        stall = gevent.monkey.get_original("time", "sleep")  # like computing, it keeps the hub from running
        brief = aiolocks.sync.Client(sys.argv[1], watchdog_lease=1, **options)
        with brief.lock("a") as hold:
            stall(1.6)
            print(hold.lost, lock.try_lock())
    """)
    assert output == ["False", "False"]


def test_a_host_name_is_resolved(run_patched):
    output = run_patched("""
        by_name = aiolocks.sync.Client(sys.argv[1].replace("127.0.0.1", "localhost"), **options)
        with by_name.lock("a"):
            print(lock.locked())
    """)
    assert output == ["True"]


def test_a_killed_or_timed_out_greenlet_leaves_nothing_held_or_queued(run_patched):
    output = run_patched("""
        def stay(name):
            with client.fair_lock(name):
                gevent.sleep(60)

        with lock:
            holder, waiter = gevent.spawn(stay, "b"), gevent.spawn(stay, "a")
            while not (lock.info().waiter_count and client.lock("b").locked()):
                gevent.sleep(0.01)
            gevent.killall([holder, waiter])
            with gevent.Timeout(0.05, False):
                aiolocks.sync.Client(sys.argv[1], **options).lock("a").acquire()
            while lock.info().waiter_count:
                gevent.sleep(0.01)
        print(lock.locked(), client.lock("b").locked())
    """)
    assert output == ["False", "False"]


def test_greenlets_and_native_threads_exclude_each_other(run_patched):
    output = run_patched("""
        def add():
            for _ in range(20):
                with lock:
                    seen = total[0]
                    time.sleep(0.001)
                    total[0] = seen + 1

        total, pool = [0], gevent.get_hub().threadpool
        gevent.wait([start(add) for start in (pool.spawn, gevent.spawn) * 3])
        print(total[0])
    """)
    assert output == ["120"]


def test_a_child_forked_while_a_greenlet_waits_is_not_left_waiting(run_patched):
    program = """
        def wait():
            try:
                with lock:
                    return "entered"
            except aiolocks.UnavailableError:
                return "refused"

        with lock:
            waiter = gevent.spawn(wait)
            gevent.sleep(0)
            if not (child := os.fork()):
                print(waiter.get(timeout=10), lock.try_lock(), client.lock("b").try_lock(), flush=True)
                os._exit(0)
            os.waitpid(child, 0)
        print(waiter.get(timeout=10))
    """
    # gevent's own fork hook complains of any thread that is older than its patch.
    assert run_patched(program, quiet=False) == ["refused", "False", "True", "entered"]


def test_the_async_api_works_in_a_patched_process(run_patched):
    output = run_patched("""
        import asyncio

        async def main():
            async with aiolocks.Client(sys.argv[1].replace("127.0.0.1", "localhost"), **options) as other:
                print(await other.lock("a").try_lock(0.05), await other.lock("b").try_lock())
                await other.lock("b").release()

        with lock:
            asyncio.run(main())
    """)
    assert output == ["False", "True"]


@pytest.mark.parametrize("before", ["", "lock.locked()"], ids=["before first use", "after first use"])
def test_eventlet_is_refused(run, before):
    output, _ = run(f"""
        {before}
        import eventlet
        print(lock.locked() if {bool(before)} else False)
        eventlet.monkey_patch()
        try:
            lock.try_lock()
        except aiolocks.ConfigError as error:
            print(error)
    """)
    assert output[0] == "False"  # merely importing it changes nothing
    assert {"eventlet", "gevent,"} <= set(output)


def test_in_uwsgis_master_the_idle_thread_sleeps_in_one_native_call(run_patched):
    # gevent's `select` would take the GIL again, and a worker that is forked just then never starts.
    program = """
        import types

        sys.modules["uwsgi"] = types.SimpleNamespace(worker_id=lambda: 0)
        lock.locked()
        time.sleep(0.2)
        print(*sorted(frame.f_code.co_name for frame in sys._current_frames().values()))
    """
    assert "_poll" in run_patched(program)
