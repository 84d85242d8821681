"""Ports and a process group, which the host takes back however this process ends."""

import contextlib
import functools
import random
import socket
import subprocess

HOST = "127.0.0.1"
# Below the ephemeral range, so that no outgoing connection takes the port of a server that is down.
PORTS = range(15000, 32000)


@contextlib.contextmanager
def reserved_port():
    """A free TCP port that no other rig takes, even while nothing listens on it."""
    # The reservation is the UDP port of the same number. SystemRandom ignores the seeds that tests set.
    for port in random.SystemRandom().sample(PORTS, 100):
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind((HOST, port))
                socket.create_server((HOST, port)).close()
            except OSError:
                continue
            yield port
            return
    raise OSError(f"found no free port in {PORTS}")


@functools.cache
def _group_leader():
    # Its input ends when this process does, even by SIGKILL. It then kills the group that it leads.
    script = "trap '' HUP; read -r _; kill -s KILL -- -$$"
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    )


def process_group():
    """The id of a group whose members are killed when this process ends."""
    return _group_leader().pid
