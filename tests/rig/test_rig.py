"""The rig's faults really happen. Tests that lean on one that did not would pass for nothing."""

import asyncio
import time

import pytest
import redis

from tests.rig import Cluster, Proxy, Replicated, Sentinel, Server, WorkerError, block_until, until, workers


@pytest.fixture
def dial(start, proxy):
    def connection():
        made = redis.Connection(host=proxy.server.host, port=proxy.port, protocol=2, socket_timeout=10)
        made.connect()
        opened.append(made)
        return made

    opened = []
    yield connection
    for made in opened:
        made.disconnect()


def pipeline(connection, *commands):
    connection.send_packed_command(connection.pack_commands(commands))


def confirmations(server, key, milliseconds):
    return server.admin.pipeline(transaction=False).incr(key).wait(1, milliseconds).execute()[1]


def test_a_server_restarts_empty_or_from_its_last_save(own_server):
    for saved, expected in [(False, None), (True, b"1")]:
        own_server.admin.set("key", 1)
        if saved:
            own_server.admin.save()
        own_server.admin.incr("key")
        own_server.kill()
        own_server.start()
        assert own_server.admin.get("key") == expected


@pytest.mark.parametrize("options", [{"tls": True}, {"unix": True}, {"password": "p@ss/word"}])
def test_a_server_answers_at_its_url(options):
    with Server(**options) as server, redis.Redis.from_url(server.url) as client:
        assert client.ping()


@pytest.mark.parametrize("silent", [False, True])
def test_a_cut_off_replica_gets_and_confirms_nothing(silent):
    with Replicated(password="secret") as deployment:
        primary, replica = deployment.servers
        assert confirmations(primary, "key", 10_000) == 1
        deployment.cut(silent=silent)
        assert confirmations(primary, "key", 100) == 0
        assert primary.replication()["connected_slaves"] == silent
        assert replica.admin.get("key") == b"1"
        deployment.heal()
        deployment.settle()
        assert replica.admin.get("key") == b"2"


@pytest.mark.parametrize("kind", [Replicated, Sentinel, Cluster])
def test_a_failover_swaps_the_roles(kind):
    with kind(replicas=1) as deployment:
        old = deployment.primary
        new = deployment.failover()
        deployment.settle()
        assert deployment.primary is new
        assert deployment.replicas() == [old]


def test_a_migration_passes_through_ask_to_moved():
    with Cluster() as cluster:
        slot = cluster.slot("key")
        source = cluster.owner(slot)
        source.admin.set("key", 1)
        with cluster.migrating(slot) as move_keys:
            assert source.admin.get("key") == b"1"
            move_keys()
            with pytest.raises(redis.ResponseError, match=str(slot)):
                source.admin.get("key")
            assert cluster.owner(slot) is source
        assert cluster.owner(slot) is not source
        assert cluster.owner(slot).admin.get("key") == b"1"


def test_a_held_reply_comes_when_the_fault_ends(proxy, dial, server, namespace):
    connection = dial()
    with proxy.hold("replies"):
        connection.send_command("INCR", namespace)
        block_until(lambda: server.admin.get(namespace))
        assert not connection.can_read(0.05)
    assert connection.read_response() == 1


def test_a_delay_applies_each_way(proxy, dial):
    connection = dial()
    proxy.delay(0.05)
    began = time.monotonic()
    connection.send_command("PING")
    assert connection.read_response() == b"PONG"
    assert time.monotonic() - began >= 0.1


def test_silence_spares_the_connections_not_chosen(proxy, dial, namespace):
    old, commands = dial(), dial()
    old.send_command("SUBSCRIBE", namespace)
    old.read_response()
    with proxy.silence(only="subscribers", new=False):
        new = dial()
        new.send_command("SUBSCRIBE", namespace)
        new.read_response()
        commands.send_command("PUBLISH", namespace, "hello")
        assert commands.read_response() == 2
        assert new.read_response()[2] == b"hello"
        assert not old.can_read(0.05)
    with pytest.raises(redis.ConnectionError):
        old.read_response()
    assert proxy.connections() == 2


def test_an_injected_error_keeps_its_place_among_the_replies(proxy, dial, namespace):
    connection = dial()
    trap = proxy.fail(lambda command: command.name == b"INCRBY", "BUSY")
    proxy.commands.clear()
    pipeline(connection, ("INCR", namespace), ("INCRBY", namespace, 10), ("INCR", namespace))
    assert connection.read_response() == 1
    with pytest.raises(redis.ResponseError, match="BUSY"):
        connection.read_response()
    assert connection.read_response() == 2
    assert trap.fired
    assert (len(proxy.commands), proxy.round_trips()) == (3, 1)


def test_a_request_whose_reply_is_dropped_has_run(proxy, dial, server, namespace):
    connection = dial()
    trap = proxy.drop_reply(lambda command: command.name == b"INCR")
    connection.send_command("INCR", namespace)
    with pytest.raises(redis.ConnectionError):
        connection.read_response()
    assert trap.fired
    assert server.admin.get(namespace) == b"1"


def test_connections_fail_while_refused_or_while_the_server_is_down(own_server):
    with Proxy(own_server) as proxy, redis.Redis.from_url(proxy.url) as client:
        with proxy.refuse(), pytest.raises(redis.ConnectionError):
            client.ping()
        assert client.ping()
        own_server.kill()
        with pytest.raises(redis.ConnectionError):
            client.ping()


async def double(times):
    for _ in range(times):
        workers.send(2 * await workers.receive())
    return "done"


async def test_a_frozen_worker_answers_once_thawed(spawn):
    worker = spawn(double, 2)
    worker.send(1)
    assert await worker.receive() == 2
    worker.freeze()
    worker.send(2)
    with pytest.raises(TimeoutError):
        await worker.receive(0.05)
    worker.thaw()
    assert (await worker.result(), worker.messages) == ("done", [4])


async def test_a_worker_that_raises_says_why(spawn):
    with pytest.raises(WorkerError, match="TypeError"):
        await spawn(double, "twice").result()


async def test_an_error_in_a_callback_is_noticed(loop_errors):
    asyncio.get_running_loop().call_soon(lambda: 1 / 0)
    await until(lambda: loop_errors)
    assert "ZeroDivisionError" in loop_errors.pop()
