"""Nothing is released under a thread that is still at work, and a pool's thread is not an owner."""

import asyncio
import contextlib
import contextvars
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from asgiref.sync import async_to_sync, sync_to_async

import aiolocks
from aiolocks import LockLostError, MultiLock, NotOwnerError, sync
from tests.rig import block_until, soon, until


class Job:
    """Runs in a thread until it is told to end."""

    def __init__(self):
        self.started, self.may_end = threading.Event(), threading.Event()

    def __call__(self):
        self.started.set()
        self.may_end.wait(30)


@pytest.fixture
def job():
    job = Job()
    yield job
    job.may_end.set()


async def in_executor(job):
    await asyncio.get_running_loop().run_in_executor(None, job)


async def in_executor_as_lambda(job):
    await asyncio.get_running_loop().run_in_executor(None, lambda: job())


async def in_executor_as_method(job):
    await asyncio.get_running_loop().run_in_executor(None, functools.partial(job.__call__))


async def in_task_group(job):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.to_thread(job))


async def in_executor_in_task_group(job):
    async with asyncio.TaskGroup() as group:
        group.create_task(in_executor(job))


async def in_executor_in_a_local_child(job):
    async def child():
        await asyncio.get_running_loop().run_in_executor(None, job)

    async with asyncio.TaskGroup() as group:
        group.create_task(child())


class Service:
    async def handle(self, job):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.child(job))

    async def child(self, job):
        await asyncio.get_running_loop().run_in_executor(None, job)


async def as_wrapped_future(job):
    pool = ThreadPoolExecutor(1)
    try:
        await asyncio.wrap_future(pool.submit(job))
    finally:
        pool.shutdown(wait=False)


RUNNERS = {
    "to_thread": asyncio.to_thread,
    "run_in_executor": in_executor,
    "a lambda in an executor": in_executor_as_lambda,
    "a method in an executor": in_executor_as_method,
    "anyio": lambda job: anyio.to_thread.run_sync(job, abandon_on_cancel=True),
    "wait_for": lambda job: asyncio.wait_for(asyncio.to_thread(job), 30),
    "gather": lambda job: asyncio.gather(asyncio.to_thread(job), asyncio.sleep(30)),
    "task group": in_task_group,
    "an executor in a task group": in_executor_in_task_group,
    "an executor in a local child": in_executor_in_a_local_child,
    "an executor in a method's child": Service().handle,
    "wrap_future": as_wrapped_future,
}


async def stays_taken_until_it_ends(job, rival, seconds=0.2):
    assert not await rival.try_lock(seconds)
    job.may_end.set()
    assert await rival.try_lock(5)


@pytest.mark.parametrize("runner", RUNNERS)
async def test_a_hold_outlasts_the_thread_that_its_cancelled_block_awaited(connect, job, runner):
    async def work():
        async with connect().lock("job"):
            await RUNNERS[runner](job)

    working = asyncio.create_task(work())
    await until(job.started.is_set)
    working.cancel()
    await soon(asyncio.wait([working]))
    await stays_taken_until_it_ends(job, connect().lock("job"))


@pytest.fixture
def helper(server, namespace):
    """Takes "job" with the blocking API. `helper.errors` are what that raised."""

    def helper(**keywords):
        try:
            with client.lock("job", **keywords):
                return "entered"
        except aiolocks.LockError as error:
            helper.errors.append(error)
            raise

    with sync.Client(server.url, namespace=namespace, restart_grace=0) as client:
        helper.errors = []
        yield helper


@pytest.mark.parametrize("runner", ["to_thread", "run_in_executor", "anyio"])
async def test_a_thread_that_asks_for_the_lock_of_the_block_that_awaits_it_is_refused(
    connect, helper, runner
):
    with pytest.raises(
        aiolocks.DeadlockError, match="'job', which is held by a task that awaits that thread"
    ):
        async with asyncio.timeout(10), connect().lock("job"):
            await RUNNERS[runner](helper)


@pytest.mark.parametrize("runner", ["to_thread", "gather", "task group"])
async def test_and_so_is_one_whose_block_was_cancelled(connect, helper, runner):
    with pytest.raises(TimeoutError):
        async with connect().lock("job"), asyncio.timeout(0.1):
            await RUNNERS[runner](helper)

    assert await connect().lock("job").try_lock(10)
    assert [type(error) for error in helper.errors] == [aiolocks.DeadlockError]


async def test_a_thread_that_the_holder_does_not_await_goes_on_waiting(connect, helper):
    async with connect().lock("job"):
        waiting = asyncio.create_task(asyncio.to_thread(helper))
        await asyncio.sleep(2)
    assert await soon(waiting) == "entered"


async def test_and_so_does_one_whose_awaiter_holds_that_name_in_another_namespace(connect, helper, namespace):
    await connect().lock("job").acquire(lease=2)
    async with connect(namespace=f"{namespace}-other").lock("job"):
        assert await asyncio.to_thread(helper) == "entered"


@pytest.mark.parametrize("kind", ["lock", "multi_lock"])
async def test_it_is_renewed_meanwhile_and_its_own_task_cannot_enter_again(connect, job, kind):
    client = connect(watchdog_lease=1.5)
    lock = client.lock("job") if kind == "lock" else MultiLock(client.lock("job"), client.lock("b"))
    async with lock:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(job), 0.3)
    await stays_taken_until_it_ends(job, client.lock("job"), 2)


async def test_a_thread_that_the_block_did_not_start_or_still_awaits_keeps_nothing(connect, job):
    lock = connect().lock("job")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(job), 0.1)
    with contextlib.suppress(KeyError):
        async with lock:
            errand = asyncio.create_task(asyncio.to_thread(job))
            await asyncio.sleep(0.05)
            raise KeyError
    assert await connect().lock("job").try_lock(2)
    job.may_end.set()
    await errand


async def test_another_requests_abandoned_executor_job_keeps_nothing(connect, job):
    client, loop = connect(), asyncio.get_running_loop()

    async def request(name, function, seconds):
        async with client.lock(name), asyncio.timeout(seconds):
            await loop.run_in_executor(None, function, 0.05)

    def slow(seconds):
        job() if not job.started.is_set() else time.sleep(seconds)

    with pytest.raises(TimeoutError):
        await request("first", slow, 0.3)
    await request("the same function", slow, 20)
    with pytest.raises(TimeoutError):
        await request("another function", time.sleep, 0.01)

    for name in "the same function", "another function":
        assert await connect().lock(name).try_lock(2)
    await stays_taken_until_it_ends(job, connect().lock("first"))


@pytest.mark.parametrize("on_lost", ["cancel", "finish"])
async def test_closing_neither_releases_nor_drops_a_hold_under_its_thread(connect, job, on_lost):
    client = connect(watchdog_lease=1.5)

    async def work():
        with pytest.raises(LockLostError):
            async with client.lock("job", on_lost=on_lost):
                await asyncio.to_thread(job)

    working = asyncio.create_task(work())
    await until(job.started.is_set)
    await soon(client.aclose(), 8)
    await stays_taken_until_it_ends(job, connect().lock("job"), 2)
    await working


async def test_the_end_of_a_run_does_not_release_a_hold_under_its_thread(connect, job, elsewhere):
    lock, tasks = connect(watchdog_lease=1.5).lock("job"), []

    async def work():
        async with lock:
            await asyncio.to_thread(job)

    async def main():
        tasks.append(asyncio.create_task(work()))
        await until(job.started.is_set)

    running = elsewhere(asyncio.run, main())
    await until(job.started.is_set)
    await stays_taken_until_it_ends(job, connect().lock("job"), 5)
    await asyncio.wrap_future(running)


@pytest.mark.parametrize("releases", [True, False])
async def test_closing_does_not_release_what_a_running_task_took_without_a_block(connect, releases):
    client, inside, leave = connect(), asyncio.Event(), asyncio.Event()

    async def work():
        assert await client.lock("job").try_lock()
        inside.set()
        await leave.wait()
        with pytest.raises(LockLostError):
            await client.lock("job").release()

    working = asyncio.create_task(work())
    await inside.wait()
    closing = asyncio.create_task(client.aclose())
    assert not await connect().lock("job").try_lock(0.5)
    if releases:
        leave.set()
    await soon(closing, 8)
    assert await connect().lock("job").try_lock() is releases
    leave.set()
    await working


def test_closing_does_not_release_what_a_running_thread_took_without_a_block(blocking, elsewhere, job):
    client = blocking()
    elsewhere(lambda: client.lock("job").try_lock() and job())
    job.started.wait(10)
    closing = elsewhere(client.close)
    assert not blocking().lock("job").try_lock(0.5)
    job.may_end.set()
    closing.result()
    assert blocking().lock("job").try_lock()


@pytest.fixture
def as_request():
    """Runs each function as a framework does: in a copy of the context, on the pool's one thread."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *args: pool.submit(contextvars.copy_context().run, function, *args).result()


@pytest.mark.parametrize(
    "make",
    [
        lambda client: client.lock("a"),
        lambda client: client.read_write_lock("a").read,
        lambda client: sync.MultiLock(client.lock("a"), client.lock("b")),
    ],
    ids=["lock", "read_lock", "multi_lock"],
)
def test_a_later_request_on_the_same_thread_does_not_enter_an_earlier_ones_hold(blocking, as_request, make):
    client = blocking()
    with client.lock("taken at import"):

        def dependency():
            with client.lock("a") as hold:
                yield hold

        first = dependency()
        hold = as_request(next, first)
        assert as_request(make(client).try_lock, 0.05) is False
        assert as_request(client.lock("a").owned) is False
        with pytest.raises(NotOwnerError, match=r"hold\.release\(\)"):
            as_request(client.lock("a").release)
        assert hold.count == 1
        as_request(first.close)
        assert as_request(make(client).try_lock) is True


def test_a_later_job_of_a_bare_executor_does_not_enter_an_earlier_ones_hold(blocking):
    lock = blocking().lock("a")
    with ThreadPoolExecutor(1) as pool:
        hold = pool.submit(lambda: lock.try_lock() and lock.acquire()).result()
        assert pool.submit(lambda: (lock.try_lock(), lock.owned())).result() == (False, False)
    assert hold.count == 2


@pytest.mark.parametrize("kind", ["lock", "semaphore", "multi_lock"])
def test_nor_does_it_release_that(blocking, kind):
    client = blocking()
    lock = client.semaphore("a", 1) if kind == "semaphore" else client.lock("a")
    lock = sync.MultiLock(lock, client.lock("b")) if kind == "multi_lock" else lock
    with ThreadPoolExecutor(1) as pool, pool.submit(lock.acquire).result():
        with pytest.raises(NotOwnerError):
            pool.submit(lock.release).result()
        assert lock.try_acquire() is None


def test_jobs_share_a_hold_if_its_owner_is_their_thread(blocking):
    with ThreadPoolExecutor(1) as pool:
        lock = blocking(watchdog_lease=1.5).lock("a", owner=pool.submit(threading.current_thread).result())
        assert pool.submit(lock.try_lock).result()
        assert not blocking().lock("a").try_lock(2.5)
        pool.submit(lock.release).result()
    assert not lock.locked()


def test_a_hold_that_outlives_its_job_is_renewed_only_while_somebody_has_it(blocking):
    client, rival = blocking(watchdog_lease=1.5), blocking()
    with ThreadPoolExecutor(1) as pool:
        kept = pool.submit(client.lock("kept").acquire).result()
        assert pool.submit(client.lock("dropped").try_lock).result()

        assert rival.lock("dropped").try_lock(5)
        assert not rival.lock("kept").try_lock(1)
        kept.release()


def test_a_later_request_does_not_release_an_earlier_ones_permit(blocking, as_request):
    pool = blocking().semaphore("a", 2)
    hold = as_request(pool.acquire)
    with pytest.raises(NotOwnerError):
        as_request(pool.release)
    hold.release()


def test_a_copy_of_the_holders_context_on_its_thread_is_the_same_work(blocking):
    lock, other = blocking().lock("a"), blocking().lock("b")
    earlier = contextvars.copy_context()
    hold = lock.acquire()

    def nested():
        with other, lock:
            return hold.count

    assert contextvars.copy_context().run(nested) == 2
    assert async_to_sync(sync_to_async(nested))() == 2
    assert earlier.run(lock.try_lock) is False
    with other, lock:
        assert hold.count == 2
    lock.release()
    assert not lock.locked()


def test_a_hold_that_a_finished_request_left_behind_lapses(blocking, as_request, caplog):
    client = blocking(watchdog_lease=1.5, on_event=lambda event: None)
    kept = as_request(client.lock("kept").acquire)
    assert as_request(client.lock("a").try_lock)
    assert blocking().lock("a").try_lock(10)
    assert "'a' was never released" in caplog.text
    kept.release()


def test_one_client_serves_several_running_loops(server, namespace, elsewhere):
    client, total = aiolocks.Client(server.url, namespace=namespace, restart_grace=0), [0]
    together = threading.Barrier(4)

    async def view(opens):
        async with client if opens else contextlib.nullcontext():
            await asyncio.to_thread(together.wait, 20)
            for _ in range(5 if opens else 20):
                async with client.lock("a"):
                    seen = total[0]
                    await asyncio.sleep(0.001)
                    total[0] = seen + 1

    for future in [elsewhere(asyncio.run, view(opens)) for opens in (True, True, False, False)]:
        future.result()
    assert total == [50]


async def test_aclose_closes_the_client_in_every_loop(connect, elsewhere):
    client = connect()

    async def stay():
        async with client.lock("a"):
            await asyncio.sleep(30)

    staying = elsewhere(asyncio.run, stay())
    await until(connect().lock("a").locked)
    await asyncio.to_thread(time.sleep, 0.1)
    await soon(client.aclose())
    assert not await connect().lock("a").locked()
    await asyncio.to_thread(block_until, staying.done)
    assert isinstance(staying.exception(), LockLostError | aiolocks.ClosedError)
