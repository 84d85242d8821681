"""Redis and HAProxy, each on a machine of its own. The rig controls both through Unix sockets."""

import socket
import subprocess
import tempfile
from pathlib import Path

from .. import servers
from ..host import process_group
from ..waiting import block_until
from .machines import program


class Server(servers.Server):
    """The rig's `Server`, whose `url` can be reached only from the machines of `network`."""

    def __init__(self, network, *args, **keywords):
        self.machine = network.machine()
        super().__init__("--bind", self.machine.address, "--protected-mode", "no", *args, **keywords)

    def __repr__(self):
        return f"<Server {self.machine.address}:{self.port}>"

    @property
    def url(self):
        return f"redis://{self.login}{self.host}:{self.port}"

    def start(self):
        self.host = self.machine.address
        with self.machine.entered():
            super().start()

    def follow(self, primary):
        self.admin.replicaof(*((primary.host, primary.port) if primary else ("NO", "ONE")))
        self.admin.config_rewrite()


class Balancer(servers.Running):
    """One address, `url`, that leads to whichever server it was last told."""

    port = 6379

    def __init__(self, network, server):
        self._program, self.server = program("haproxy"), server
        self.machine = network.machine()
        self.url = self.target = f"redis://{server.login}{self.machine.address}:{self.port}"

    def _open(self):
        directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="haproxy-")))
        self._socket, settings = directory / "socket", directory / "haproxy.cfg"
        lines = [
            "global",
            f"  stats socket {self._socket} level admin",
            "  nbthread 1",
            "  maxconn 1000",
            "listen redis",
            f"  bind {self.machine.address}:{self.port}",
            "  retries 0",
            "  timeout connect 2s",
            "  timeout client 1h",
            "  timeout server 1h",
            f"  server primary {self.server.host}:{self.server.port}",
        ]
        settings.write_text("\n".join([*lines, ""]))
        with self.machine.entered():
            process = subprocess.Popen(
                [self._program, "-q", "-db", "-f", settings],
                stdin=subprocess.DEVNULL,
                process_group=process_group(),
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        block_until(self._listens)

    def _listens(self):
        try:
            return self._order("show info")
        except FileNotFoundError, ConnectionRefusedError:
            return False

    def _order(self, line):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self._socket))
            connection.sendall(f"{line}\n".encode())
            with connection.makefile() as reply:
                return reply.read()

    def route_to(self, server):
        """Send new connections to `server`, or close them at once if that is None. Open ones stay."""
        self.server = server
        if server:
            self._order(f"set server redis/primary addr {server.host} port {server.port}")
        self._order(f"set server redis/primary state {'ready' if server else 'maint'}")

    def close_connections(self):
        self._order("shutdown sessions server redis/primary")
