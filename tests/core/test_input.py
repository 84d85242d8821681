"""Bad input is refused before anything is sent, and any other name works."""

import asyncio
import math
import pickle
from datetime import timedelta

import pytest

import aiolocks
from tests.contract.leftovers import admins, nothing_left

BAD_NAMES = [
    ("", ValueError, "must not be empty"),
    ("x" * 4097, ValueError, "the limit is 4096"),
    ("é" * 2049, ValueError, "the limit is 4096"),
    (None, TypeError, "must be a str, not NoneType"),
    (b"job", TypeError, "must be a str, not bytes"),
    (42, TypeError, "must be a str, not int"),
]
BAD_DURATIONS = [
    *((value, ValueError) for value in (-1, -1e-9, math.nan, math.inf, timedelta(seconds=-1), 10**30)),
    *((value, TypeError) for value in ("5", True, [5])),
]
ODD_NAMES = [
    *("job", "Job", "job ", " job", " ", "job\n", "job\r\n", "a\tb", "job\0", "job\0more", "\ufeffjob"),
    *("#", "-", "L", "Ljob", "r-", "c", "0", "00", "1e3", "*", "[a-z]", "{0}", "}{", "a:b", "%s%d", "\\"),
    *("\u00e9", "e\u0301", "日本語", "\U0001f512", "\ud83d\udd12", "\udcff", "?", "\x1b[2J"),
    *("'); redis.call('FLUSHALL') --", "Q 1 1 0 0 - - - - - 0 0 ", "x" * 4096, "x" * 4095 + "y"),
]


async def test_bad_names_durations_and_keywords_are_refused_before_anything_is_sent(connect, proxy):
    client = connect(proxy)

    for make in (client.lock, client.fair_lock):
        for name, error, message in BAD_NAMES:
            with pytest.raises(error, match=f"name.*{message}"):
                make(name)
        for value, error in BAD_DURATIONS:
            for keyword in ("wait", "lease", "at_least"):
                with pytest.raises(error, match=keyword):
                    make("job", **{keyword: value})
            for keyword in ("wait", "lease"):
                with pytest.raises(error, match=keyword):
                    await make("job").acquire(**{keyword: value})
                with pytest.raises(error, match=keyword):
                    await make("job").try_lock(**{keyword: value})
        for keyword, value, error in (
            ("on_lost", "ignore", ValueError),
            ("owner", "worker-1", TypeError),
            ("reentrant", "no", TypeError),
            ("timeout", 5, TypeError),
        ):
            with pytest.raises(error, match=keyword):
                make("job", **{keyword: value})

    assert len(asyncio.all_tasks()) == 1
    assert proxy.accepted == 0


@pytest.mark.parametrize("keyword", ["watchdog_lease", "outage_timeout", "restart_grace"])
def test_a_bad_duration_for_a_client_is_refused(keyword):
    for value, error in [*BAD_DURATIONS, (None, TypeError)]:
        with pytest.raises(error, match=keyword):
            aiolocks.Client("memory://", **{keyword: value})


@pytest.mark.parametrize(
    ("keyword", "value", "error"),
    [
        ("namespace", "", ValueError),
        ("namespace", "a{b}", ValueError),
        ("namespace", None, TypeError),
        ("watchdog_lease", 0, ValueError),
        ("outage_timeout", 0, ValueError),
        ("replicas", -1, ValueError),
        ("allow_eviction", "no", TypeError),
        ("on_event", "print", TypeError),
        ("on_event", asyncio.sleep, TypeError),
        ("lease", 5, TypeError),
    ],
)
def test_a_bad_keyword_for_a_client_is_refused_by_name(keyword, value, error):
    with pytest.raises(error, match=keyword):
        aiolocks.Client("memory://", **{keyword: value})


def test_a_client_needs_a_target_and_never_falls_back_to_one_process():
    with pytest.raises(TypeError):
        aiolocks.Client()
    with pytest.raises(TypeError, match="pass a URL"):
        aiolocks.Client(None)
    for url in ("", "no-scheme", "memry://"):
        with pytest.raises(aiolocks.ConfigError):
            aiolocks.Client(url)


async def test_odd_names_work_and_collide_with_no_other(connect, basic_backend, namespace):
    mine, theirs = connect(), connect()
    holds = [await mine.lock(name, reentrant=False).acquire(wait=0) for name in ODD_NAMES]
    waiting = [asyncio.create_task(theirs.lock(name).acquire()) for name in ODD_NAMES]
    await asyncio.sleep(0)

    for name, hold, task in zip(ODD_NAMES, holds, waiting, strict=True):
        with pytest.raises(aiolocks.LockTimeoutError) as caught:
            await theirs.fair_lock(name, owner=task).acquire(wait=0)
        assert caught.value.name == name and str(caught.value).isprintable()
        info = await mine.lock(name).info()
        assert (info.name, info.holders[0].token, info.waiter_count) == (name, hold.token, 1)
        await hold.release()
        await (await task).release()

    await nothing_left(namespace, basic_backend)


@pytest.mark.parametrize("name", ["", " two  spaces ", "line\nbreak", "日本語 %s", "x" * 64])
async def test_a_tasks_name_comes_back_as_it_is(connect, basic_backend, name):
    async def holder():
        asyncio.current_task().set_name(name)
        async with connect().lock("job"):
            return (await connect().lock("job").info()).holders[0].task

    assert await asyncio.create_task(holder()) == name


async def test_the_longest_durations_work(connect, basic_backend):
    decade = timedelta(days=3650)
    lock = connect(watchdog_lease=decade).lock("job")

    hold = await lock.acquire(wait=decade, lease=decade)
    await hold.extend(decade)

    assert (await lock.info()).holders[0].remaining == pytest.approx(decade.total_seconds(), abs=60)
    await hold.release()
    async with lock:
        assert not await connect().lock("job").try_lock(0.01)


async def test_namespaces_are_separate_and_begin_every_key_and_channel(connect, own_server):
    for namespace in ("app", "app:", "app:1", "äpp%s"):
        assert await connect(namespace=namespace).lock("job").try_lock()

    (admin,) = admins(own_server)
    for names in (admin.keys(), admin.pubsub_channels()):
        assert {name.decode().rpartition(":")[0] for name in names} == {"app", "app:", "app:1", "äpp%s"}


async def test_every_error_is_a_lock_error_with_a_name_and_pickles(connect, basic_backend):
    lock = connect().lock("job", reentrant=False)
    errors = [
        aiolocks.LatchAbortedError("given up", "job", "shard 2 failed"),
        aiolocks.UnavailableError("no answer", "job"),
        aiolocks.ConfigError("a bad URL"),
    ]

    async def note(call):
        with pytest.raises(aiolocks.LockError) as caught:
            await call
        assert caught.value.name == "job"
        errors.append(caught.value)

    await note(lock.release())
    hold = await lock.acquire()
    await note(lock.acquire())
    await note(connect().lock("job").acquire(wait=0))
    await lock.force_release()
    await hold.wait_lost()
    await note(lock.release())
    await (closed := connect()).aclose()
    await note(closed.lock("job").acquire())

    exported = {getattr(aiolocks, name) for name in aiolocks.__all__ if name.endswith("Error")}
    assert set(map(type, errors)) == exported - {aiolocks.LockError}
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert isinstance(copy, aiolocks.LockError)
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


async def test_the_longest_namespace_name_and_label_work_together(connect, namespace):
    client, label = connect(namespace=namespace.ljust(4096, "n")), "é" * 512
    lock = client.fair_lock("x" * 4096, label=label)

    async def hold_it():
        async with lock:
            return (await lock.info()).holders[0].label

    tasks = [asyncio.create_task(hold_it(), name="\U0001f512" * 100) for _ in range(2)]
    assert await asyncio.gather(*tasks) == [label, label]
