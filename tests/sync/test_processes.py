"""Starting, forking and exiting, in programs of their own."""

import pytest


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


def test_a_fork_that_runs_no_hooks_is_noticed_by_all_the_childs_threads(run):
    output, _ = run("""
        import ctypes

        def take(name):
            together.wait()
            taken.append(client.lock(name).try_lock() and not lock.try_lock())

        together, taken = threading.Barrier(8), []
        with lock as hold:
            # PyDLL keeps the GIL. With this interval no other thread asks for it meanwhile.
            sys.setswitchinterval(60)
            time.sleep(0.01)
            if child := ctypes.PyDLL(None).fork():
                print(os.waitpid(child, 0)[1], hold.lost)
            else:
                signal.alarm(10)
                threads = [threading.Thread(target=take, args=(f"n{n}",)) for n in range(8)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
                print(taken.count(True), hold.lost, flush=True)
                os._exit(0)
    """)
    assert output == ["8", "True", "0", "False"]


def test_after_a_fork_that_runs_no_hooks_the_parents_threads_are_not_looked_into(run):
    # Python still lists their frames, parts of which were on stacks that the child's own threads reuse.
    output, _ = run("""
        import asyncio, ctypes

        async def cancel_a_block():
            async with aiolocks.Client(sys.argv[1], **options) as client:
                await asyncio.to_thread(repr, eval("[" * 90 + "]" * 90))
                with contextlib.suppress(TimeoutError):
                    async with client.lock("a"), asyncio.timeout(0.2):
                        await asyncio.to_thread(time.sleep, 0.1)
                        await asyncio.gather(*(asyncio.to_thread(time.sleep, 1) for _ in range(2)))
                print(await client.lock("a").try_lock(), await client.lock("a").try_lock(5), flush=True)

        lock.locked()
        sys.setswitchinterval(60)
        time.sleep(0.01)
        if child := ctypes.PyDLL(None).fork():
            print(os.waitpid(child, 0)[1])
        else:
            asyncio.run(cancel_a_block())
            os._exit(0)
    """)
    assert output == ["False", "True", "0"]


def test_threads_that_make_their_first_calls_together_share_one_loop(run):
    output = run("""
        def take():
            together.wait()
            with lock:
                seen = total[0]
                time.sleep(0.001)
                total[0] = seen + 1

        loops = set()
        note = lambda event: loops.add(threading.get_ident())
        lock = aiolocks.sync.Client(sys.argv[1], on_event=note, **options).lock("a")
        sys.setswitchinterval(1e-6)
        together, total = threading.Barrier(30), [0]
        threads = [threading.Thread(target=take) for _ in range(30)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print(total[0], len(loops))
    """)
    assert output == (["30", "1"], "")


@pytest.mark.parametrize("before", ["", "lock.locked()"], ids=["first use", "later use"])
def test_a_thread_that_outlives_the_main_one_connects_by_name(run, before):
    output = run(f"""
        def late():
            threading.main_thread().join()
            by_name = aiolocks.sync.Client(sys.argv[1].replace("127.0.0.1", "localhost"), **options)
            with by_name.lock("a"):
                print(lock.locked())

        {before}
        threading.Thread(target=late).start()
    """)
    assert output == (["True"], "")


def test_a_daemon_thread_that_is_waiting_does_not_delay_the_exit(run, client):
    with client.lock("a"):
        output = run("""
            def wait():
                with contextlib.suppress(aiolocks.ClosedError):
                    lock.acquire()

            threading.Thread(target=wait, daemon=True).start()
            while not lock.info().waiter_count:
                time.sleep(0.01)
        """)
        assert output == ([], "")
        assert client.lock("a").info().waiter_count == 0
