"""Fixtures over the rig, and the rules that every test runs under."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
from dataclasses import dataclass

import pytest

import aiolocks
from tests.rig import Cluster, MissingServer, Proxy, Replicated, Sentinel, Server, Unsupported, Worker
from tests.rig.redisson import MissingJava
from tests.rig.workers import loop_factory

NO_SERVER = "needs redis-server"
NO_JAVA = "needs a JDK and Maven"
LOUD_SKIPS = {
    NO_SERVER: (
        "NO REDIS SERVER",
        "Install redis-server or valkey-server, or set AIOLOCKS_TEST_SERVER to its path.",
    ),
    NO_JAVA: (
        "NO JAVA",
        "Install Java 25 and Maven 3.10, which fetches Redisson. -rs shows the reason.",
    ),
}

# Shared deployments are slow to suspect a server, so that a loaded machine causes no failover.
DEPLOYMENTS = {
    "single": Server,
    "replicated": Replicated,
    "sentinel": lambda: Sentinel(down_after=60),
    "cluster": lambda: Cluster(node_timeout=60),
}


def pytest_asyncio_loop_factories():
    factory = loop_factory()
    return {factory.__module__.partition(".")[0]: factory}


def pytest_collection_finish():
    # Makes the collection after each test cheap.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingServer:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(NO_SERVER)
    except MissingJava as reason:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{NO_JAVA}: {reason}")
    except Unsupported as reason:
        pytest.skip(str(reason))


pytest_runtest_setup = pytest_runtest_call


def pytest_terminal_summary(terminalreporter):
    for reason, (title, advice) in LOUD_SKIPS.items():
        skipped = [each for each in terminalreporter.stats.get("skipped", []) if reason in str(each.longrepr)]
        if skipped:
            terminalreporter.section(f"{len(skipped)} TESTS WERE SKIPPED: {title}", "!", red=True, bold=True)
            for path in sorted({report.fspath for report in skipped}):
                terminalreporter.line(f"{sum(report.fspath == path for report in skipped):5} in {path}")
            terminalreporter.line(advice)


@pytest.fixture(autouse=True)
def loop_errors():
    """What reached the exception handler of any event loop. The test fails unless this ends empty."""
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.append(handler.format(record))
    logging.getLogger("asyncio").addHandler(handler)
    yield errors
    # An exception that nobody retrieved is reported only when its future is collected.
    gc.collect()
    gc.freeze()  # or each collection would walk all that pytest keeps of earlier tests
    logging.getLogger("asyncio").removeHandler(handler)
    if errors:
        pytest.fail("The event loop's exception handler was called:\n" + "\n".join(errors), pytrace=False)


_running = {}


@pytest.fixture(scope="session")
def shared():
    """`shared(kind)` is the session's deployment of that kind, started on first use. Do it no harm."""
    with contextlib.ExitStack() as stack:

        def deployment(kind):
            if kind not in _running:
                _running[kind] = stack.enter_context(DEPLOYMENTS[kind]())
            return _running[kind]

        yield deployment
        _running.clear()


@pytest.fixture(autouse=True)
def empty_shared_servers():
    """Each namespace leaves 256 keys. Piled up, they would make every KEYS stall both Redis and the test."""
    for deployment in _running.values():
        for server in deployment.primaries():
            server.admin.flushall()


@pytest.fixture
def namespace():
    return f"test-{secrets.token_hex(6)}"


@dataclass
class Backend:
    kind: str
    target: str | list[str]
    deployment: object = None


def _backend(kind, shared, namespace):
    if kind == "memory":
        return Backend(kind, f"memory://{namespace}")
    return Backend(kind, shared(kind).target, shared(kind))


@pytest.fixture(params=["memory", *DEPLOYMENTS])
def backend(request, shared, namespace):
    return _backend(request.param, shared, namespace)


@pytest.fixture(params=["memory", "single"])
def basic_backend(request, shared, namespace):
    return _backend(request.param, shared, namespace)


@pytest.fixture
def server(shared):
    return shared("single")


@pytest.fixture
def start():
    """`start(thing)` enters a server, deployment, proxy or worker. It outlasts `connect`'s clients."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def own_server(start):
    return start(Server())


@pytest.fixture
def proxy(start, server):
    return start(Proxy(server))


@pytest.fixture
def spawn(start):
    """`spawn(function, *args, **keywords)` is a running `Worker`."""
    return lambda function, /, *args, **keywords: start(Worker(function, *args, **keywords))


@pytest.fixture
async def connect(request, start, shared, namespace):
    """`connect(target, **keywords)` is a client in the test's namespace, closed when the test ends.

    `target` is what `Client` takes, or anything with a `.target`. It defaults to the test's `backend`,
    `basic_backend` or `own_server`, and otherwise to `server`; never to a proxy.
    """
    clients = []
    defaults = [name for name in ("backend", "basic_backend", "own_server") if name in request.fixturenames]

    def client(target=None, **keywords):
        if target is None:
            target = request.getfixturevalue(defaults[0]) if defaults else shared("single")
        keywords = {"namespace": namespace, "restart_grace": 0, **keywords}
        clients.append(aiolocks.Client(getattr(target, "target", target), **keywords))
        return clients[-1]

    yield client
    await asyncio.gather(*(client.aclose() for client in clients))
