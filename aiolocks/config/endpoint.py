"""How to reach one server."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from redis.asyncio.connection import AbstractConnection


@dataclass(frozen=True, repr=False)
class Endpoint:
    """An address, and the redis-py class and keywords (login, TLS, database) that connect to it.

    `port` is 0 for a Unix socket, whose path is `host`, and for an embedded server.
    `given_host` is the host that the user named. `at` keeps it, and a certificate for it is accepted at
    any address that the deployment announces. `spare_password` is tried if the server refuses the login.
    """

    host: str
    port: int
    connection_class: type[AbstractConnection]
    options: Mapping[str, Any] = field(hash=False)
    given_host: str | None = field(default=None, compare=False)
    spare_password: str | None = field(default=None, compare=False)

    @property
    def address(self) -> tuple[str, int]:
        """Its host and port."""
        return self.host, self.port

    @property
    def db(self) -> int:
        """The number of its database."""
        return int(self.options.get("db", 0))

    @property
    def embedded(self) -> bool:
        """Whether this is a fakeredis server in this process. If so, it is `options["server"]`."""
        return "server" in self.options

    def at(self, host: str, port: int) -> Endpoint:
        """The same login, TLS and database at another address.

        >>> aiolocks.Client("redis://a.example/2").config.endpoints[0].at("b.example", 6380)
        <Endpoint b.example:6380 db=2>
        """
        return replace(self, host=host, port=port)

    def with_spare_password(self) -> Endpoint:
        """A copy that logs in with `spare_password`, for a Sentinel that turns out to need one.

        >>> sentinel = aiolocks.Client("redis+sentinel://:secret@a.example/main").config.endpoints[0]
        >>> sentinel.with_spare_password().options["password"]
        'secret'
        """
        return replace(self, options={**self.options, "password": self.spare_password}, spare_password=None)

    def connection(self) -> AbstractConnection:
        """A new, unconnected RESP2 connection with no decoding, timeouts, retries or health checks.

        >>> aiolocks.Client("redis://cache.example").config.endpoints[0].connection().is_connected
        False
        """
        where: dict[str, Any] = {"host": self.host, "port": self.port} if self.port else {"path": self.host}
        connection = self.connection_class(
            **({} if self.embedded else where),
            **self.options,
            protocol=2,
            socket_timeout=None,
            socket_connect_timeout=None,
        )
        # These turn CLIENT SETINFO off. No keyword does so on every redis-py without a warning.
        for attribute in ("lib_name", "lib_version", "driver_info"):
            setattr(connection, attribute, None)
        return connection

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __repr__(self) -> str:
        return f"<Endpoint {self} db={self.db}>"
