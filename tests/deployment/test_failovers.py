"""With default settings and several processes, no upheaval gives a second holder or a smaller token."""

import asyncio
import contextlib
import time
from functools import partial

import pytest

from aiolocks.protocol import layout
from tests.deployment.crowd import BUSY, KEPT, Crowd
from tests.rig import Cluster, Replicated, Sentinel, block_until, until

pytestmark = [pytest.mark.slow, pytest.mark.failover]

DEPLOYMENTS = {"list": Replicated, "sentinel": Sentinel, "cluster": partial(Cluster, replicas=1)}


def slot_of(name):
    return Cluster.slot(layout.bucket_keys("aiolocks")[layout.bucket_of(layout.field_of(layout.LOCK, name))])


def primary_of(deployment, name):
    return deployment.owner(slot_of(name)) if isinstance(deployment, Cluster) else deployment.primary


def fail_over(deployment, primary, mode=None):
    return deployment.failover(primary, mode) if isinstance(deployment, Cluster) else deployment.failover()


def promotion_of(replica):
    block_until(lambda: replica.replication()["role"] == "master", 60)
    return time.monotonic()


@pytest.fixture(params=DEPLOYMENTS)
def deployment(request, start):
    deployment = start(DEPLOYMENTS[request.param]())
    assert any(primary_of(deployment, name) is primary_of(deployment, KEPT) for name in BUSY)
    return deployment


@pytest.fixture
def rides_out(deployment, tmp_path, connect, record_property):
    """Check that work resumes soon after `upheaval(primary)` gets a replica promoted, and no hold is lost."""

    async def check(upheaval):
        async with Crowd(tmp_path, deployment.target) as crowd:
            primary = primary_of(deployment, KEPT)
            (replica,) = deployment.replicas(primary)
            promoted, _ = await asyncio.gather(
                asyncio.to_thread(promotion_of, replica), asyncio.to_thread(upheaval, primary)
            )
            await crowd.all_work()
            pause = crowd.longest_pause(promoted)
            record_property("seconds from promotion to work", round(pause, 2))

            newcomer = connect(
                replica if isinstance(deployment, Cluster) else deployment, namespace="aiolocks"
            )
            assert await newcomer.lock(KEPT).locked()
            assert crowd.kept() == ["enter"]
        assert pause < 5  # a grace, and Sentinel's second

    return check


@pytest.mark.parametrize("end", ["kill", "freeze"])
async def test_work_resumes_and_holds_survive_when_the_primary_dies(deployment, rides_out, end):
    def die(primary):
        getattr(primary, end)()
        if isinstance(deployment, Replicated):
            time.sleep(1.5)  # as long as the others take to be sure of a death
            deployment.promote()

    await rides_out(die)


async def test_work_resumes_and_holds_survive_a_planned_failover(deployment, rides_out):
    await rides_out(partial(fail_over, deployment))


async def test_a_primary_cut_off_from_its_replica_grants_nothing_that_a_promotion_could_lose(
    deployment, rides_out
):
    def cut_then_promote(primary):
        deployment.cut(primary)
        # Long enough for every client to have given up on a WAIT, and asked the topology again.
        time.sleep(1.5)
        if isinstance(deployment, Replicated):
            deployment.promote()
            primary.kill()
        else:
            fail_over(deployment, primary, "TAKEOVER")

    await rides_out(cut_then_promote)


async def test_holds_and_work_go_on_while_slots_migrate(start, tmp_path):
    cluster = start(Cluster(node_timeout=60))
    async with Crowd(tmp_path, cluster.target) as crowd:
        with contextlib.ExitStack() as stack:
            moves = [stack.enter_context(cluster.migrating(slot_of(name))) for name in (KEPT, *BUSY)]
            await crowd.all_work()
            for move_keys in moves:
                move_keys()
            await crowd.all_work()
        for name in (KEPT, *BUSY):
            await asyncio.to_thread(cluster.migrate, slot_of(name))
        await crowd.all_work()
        assert crowd.kept() == ["enter"]


@pytest.mark.parametrize("kind", ["single", "cluster"])
async def test_a_restart_with_no_data_stops_holders_before_it_grants_again(start, request, tmp_path, kind):
    deployment = (
        start(Cluster(node_timeout=60)) if kind == "cluster" else request.getfixturevalue("own_server")
    )
    server = primary_of(deployment, KEPT) if kind == "cluster" else deployment
    async with Crowd(tmp_path, deployment.target) as crowd:
        server.kill()
        await asyncio.to_thread(server.start)
        await crowd.all_work()
        await until(lambda: crowd.kept() == ["enter", "stop", "enter"])


async def test_a_restart_from_an_old_snapshot_stops_holders_before_it_grants_again(
    own_server, tmp_path, connect
):
    async with connect(namespace="aiolocks") as early, early.lock(KEPT, lease=1), early.lock("fair", lease=1):
        own_server.admin.save()
    async with Crowd(tmp_path, own_server.target) as crowd:
        own_server.kill()
        await asyncio.to_thread(own_server.start)
        assert own_server.admin.dbsize() > 0
        await crowd.all_work()
        await until(lambda: crowd.kept() == ["enter", "stop", "enter"])


async def test_holds_in_a_snapshot_survive_and_those_released_since_cost_one_lease(own_server, tmp_path):
    async with Crowd(tmp_path, own_server.target, watchdog_lease=6) as crowd:
        own_server.admin.save()
        await crowd.all_work()
        own_server.kill()
        await asyncio.to_thread(own_server.start)
        restarted = time.monotonic()
        await crowd.all_work()
        assert crowd.longest_pause(restarted) < 6 + 2
        assert crowd.kept() == ["enter"]
