"""A primary with replicas, by itself or under Sentinel.

Every method blocks. Call the slow ones through `asyncio.to_thread` while a client's loop must keep running.
"""

import contextlib
import socket
from urllib.parse import quote

import hiredis

from .host import HOST
from .servers import Running, Server
from .waiting import block_until


class Deployment(Running):
    """Data servers that replicate. `args` and `password` are those of each."""

    def __init__(self, *args, replicas=1, password=None):
        self.servers = []
        self._args, self._replica_count, self._password = args, replicas, password

    def _add(self, *args):
        server = self._stack.enter_context(Server(*self._args, *args, password=self._password))
        self.servers.append(server)
        return server

    def _add_with_replicas(self):
        primary = self._add()
        for _ in range(self._replica_count):
            self._add().follow(primary)
        return primary

    def _open(self):
        self._cuts = self._stack.enter_context(contextlib.ExitStack())
        self._build()
        self.settle()

    def _responsive(self):
        return [server for server in self.servers if server.responsive]

    @property
    def primary(self):
        return self.primaries()[0]

    def replicas(self, primary=None):
        """The responsive servers that follow `primary`, cut off or not."""
        port = (primary or self.primary).port
        return [server for server in self._responsive() if server.replication().get("master_port") == port]

    def settle(self):
        """Wait until the responsive servers agree on their roles, and replicas have all written so far."""
        block_until(self._agreed)
        for primary in self.primaries():
            offset = primary.replication()["master_repl_offset"]
            block_until(lambda primary=primary, offset=offset: self._in_sync(primary, offset))

    def _agreed(self):
        primary = self.primary
        if not primary.responsive or primary.replication()["role"] != "master":
            return False
        # A deposed primary goes on taking writes until this demotes it.
        for stray in set(self._responsive()) - {primary, *self.replicas(primary)}:
            stray.follow(primary)
        return True

    def _in_sync(self, primary, offset):
        links = [link for link in primary.replication().values() if isinstance(link, dict)]
        online = {link["port"] for link in links if link["state"] == "online"}
        return all(
            replica.port in online
            and (state := replica.replication())["master_link_status"] == "up"
            and state["slave_repl_offset"] >= offset
            for replica in self.replicas(primary)
        )

    def cut(self, primary=None, *, silent=False):
        """Stop replication from `primary` until `heal`. Clients, sentinels and the cluster bus still pass.

        The primary sees its replicas disconnect or, if `silent`, stay connected and confirm nothing.
        """
        primary = primary or self.primary
        links = primary.admin.client_list("replica")
        for replica in self.replicas(primary):
            replica.admin.config_set("masterauth", "cut off")
            if silent:
                self._stand_in(replica, primary)
        for link in links:
            primary.admin.client_kill_filter(_id=link["id"])

    def _stand_in(self, replica, primary):
        """Connect to `primary` in the name of `replica`, and never speak again."""
        state = primary.replication()
        offset = state["master_repl_offset"]
        link = self._cuts.enter_context(socket.create_connection((HOST, primary.port), timeout=20))
        login = [("AUTH", self._password)] if self._password else []
        port = ("REPLCONF", "listening-port", replica.port)
        with link.makefile("rb") as replies:
            for command in [*login, port, ("PSYNC", str(state["master_replid"]), offset + 1)]:
                link.sendall(hiredis.pack_command(command))
                reply = replies.readline()
                assert reply.startswith((b"+OK", b"+CONTINUE")), reply

    def heal(self):
        """Undo every `cut`. Replicas reconnect within a second, which `settle` waits for."""
        self._cuts.close()
        for server in self._responsive():
            server.admin.config_set("masterauth", self._password or "")


class Replicated(Deployment):
    """A primary and its replicas, with nothing to promote one but `failover` and `promote`."""

    def _build(self):
        self._primary = self._add_with_replicas()

    @property
    def target(self):
        return [server.url for server in self.servers]

    def primaries(self):
        return [self._primary]

    def promote(self, replica=None):
        """Make a replica primary as it stands, and return it. The rest are not told until `settle`."""
        self._primary = replica or self.replicas()[0]
        self._primary.follow(None)
        return self._primary

    def failover(self):
        """Swap the primary with a replica, losing no write. Return the new primary."""
        old, new = self.primary, self.replicas()[0]
        old.admin.execute_command("FAILOVER", "TO", HOST, new.port)
        block_until(lambda: old.replication()["master_failover_state"] == "no-failover")
        assert new.replication()["role"] == "master", old.log()
        self._primary = new
        for server in self._responsive():
            server.follow(None if server is new else new)
        return new


class Sentinel(Deployment):
    """A primary and its replicas in `servers`, watched by three `sentinels`.

    Sentinels do not promote a replica that has been cut off for over ten times `down_after`.
    """

    service = "locks"

    def __init__(self, *args, sentinel_password=None, down_after=1, **keywords):
        super().__init__(*args, **keywords)
        self._sentinel_password, self._down_after = sentinel_password, down_after

    def _build(self):
        primary = self._add_with_replicas()
        block_until(lambda: self._in_sync(primary, 0))
        settings = [
            f"sentinel monitor {self.service} {HOST} {primary.port} 2",
            f"sentinel down-after-milliseconds {self.service} {round(self._down_after * 1000)}",
            f"sentinel failover-timeout {self.service} 3000",
        ]
        if self._password:
            settings.append(f'sentinel auth-pass {self.service} "{self._password}"')
        self.sentinels = []
        for _ in range(3):
            sentinel = Server(password=self._sentinel_password, sentinel=settings)
            self.sentinels.append(self._stack.enter_context(sentinel))
        self._introduce(primary)

    def _introduce(self, primary):
        # Left alone, sentinels take two seconds to send each other this greeting.
        for speaker in self.sentinels:
            identity = speaker.admin.execute_command("SENTINEL", "MYID").decode()
            hello = f"{HOST},{speaker.port},{identity},0,{self.service},{HOST},{primary.port},0"
            for listener in self.sentinels:
                if listener is not speaker:
                    listener.admin.publish("__sentinel__:hello", hello)

    @property
    def target(self):
        hosts = ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels)
        url = f"redis+sentinel://{self.servers[0].login}{hosts}/{self.service}"
        if self._sentinel_password:
            url += f"?sentinel_password={quote(self._sentinel_password, safe='')}"
        return url

    def _watchers(self):
        return [sentinel.admin for sentinel in self.sentinels if sentinel.responsive]

    def primaries(self):
        """The server that the best informed sentinel names, alive or not."""
        newest = max(self._watchers(), key=lambda admin: admin.sentinel_master(self.service)["config-epoch"])
        address = newest.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        return [server for server in self.servers if server.port == int(address[1])]

    def _agreed(self):
        primary = self.primary
        views = [admin.sentinel_master(self.service) for admin in self._watchers()]
        calm = all(
            (view["port"], view["flags"], view["num-other-sentinels"]) == (primary.port, "master", 2)
            for view in views
        )
        return calm and super()._agreed() and all(map(self._knows_replicas, self._watchers()))

    def _knows_replicas(self, admin):
        views = admin.sentinel_slaves(self.service)
        usable = {view["port"] for view in views if view["flags"] == "slave" and view["runid"]}
        return usable >= {replica.port for replica in self.replicas()}

    def failover(self):
        """Have a sentinel promote a replica, and return that.

        The old primary takes writes until `settle`, or for about ten seconds.
        """
        old = self.primary
        block_until(lambda: self._watchers()[0].execute_command("SENTINEL", "FAILOVER", self.service))
        block_until(lambda: self.primary is not old)
        return self.primary
