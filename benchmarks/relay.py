"""A relay, in a process of its own, that adds a millisecond to every round trip. Linux only."""

import collections
import contextlib
import multiprocessing
import select
import socket
import statistics
import time

from tests.rig import Worker, workers
from tests.rig.host import HOST

ADDED = 0.001


def _forward(listener, server_port, delay):
    # Only replies wait. That halves the timers, and whatever a client hears of has gone both ways.
    poller, ends, due = select.epoll(), {}, collections.deque()
    poller.register(listener, select.EPOLLIN)

    def accept():
        client, server = listener.accept()[0], socket.create_connection((HOST, server_port))
        for source, destination in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ends[source.fileno()] = (source, destination, source is server)
            poller.register(source, select.EPOLLIN)

    def deliver(destination, data):
        with contextlib.suppress(OSError):
            if data:
                destination.sendall(data)
            else:
                destination.shutdown(socket.SHUT_RDWR)

    def read(source, destination, is_reply):
        try:
            data = source.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            poller.unregister(source)
            del ends[source.fileno()]
            source.close()
        if is_reply:
            due.append((time.monotonic() + delay.value, destination, data))
        else:
            deliver(destination, data)

    while True:
        # epoll rounds its timeout up to a millisecond, and select does not.
        select.select([poller], [], [], max(0, due[0][0] - time.monotonic()) if due else None)
        while due and due[0][0] <= time.monotonic():
            deliver(*due.popleft()[1:])
        for descriptor, _ in poller.poll(0):
            if descriptor == listener.fileno():
                accept()
            else:
                read(*ends[descriptor])


async def _serve(server_port, delay):
    listener = socket.create_server((HOST, 0), backlog=1024)
    workers.send(listener.getsockname()[1])
    _forward(listener, server_port, delay)


def round_trip(port):
    """The median time of a PING, in seconds."""
    times = []
    with socket.create_connection((HOST, port)) as connection:
        for _ in range(200):
            began = time.monotonic()
            connection.sendall(b"PING\r\n")
            connection.recv(64)
            times.append(time.monotonic() - began)
    return statistics.median(times)


async def start_relay(stack, server):
    """Start a relay in front of `server`, to end with `stack`. Return its port."""
    delay = multiprocessing.get_context("spawn").RawValue("d", ADDED)
    port = await stack.enter_context(Worker(_serve, server.port, delay)).receive()
    # Take off what the relay's own hops and late timers add, but no more than a busy machine could feign.
    for _ in range(3):
        excess = round_trip(port) - round_trip(server.port) - ADDED
        delay.value = min(ADDED, max(0.7 * ADDED, delay.value - excess))
    return port
