"""Why a server cannot be used. Code tells the causes apart by class, never by message.

A NotReady may pass, so the request is tried again. A ConfigError will not, and goes to the caller.
"""

from aiolocks.errors import ConfigError


class NotReady(Exception):
    """The server cannot be used now, but may be soon."""


class CannotConnect(NotReady):
    """No connection was made."""


class Refused(CannotConnect):
    """Nothing listens at the address (ECONNREFUSED, or no such Unix socket), so no server runs there."""


class Unreachable(CannotConnect):
    """The name does not resolve, there is no route, or TLS failed. The server may well be running."""


class Loading(NotReady):
    """The server is reading its data from disk or from its primary."""


class ClusterDown(NotReady):
    """The node believes that its cluster cannot serve."""


class TooManyClients(NotReady):
    """The server has reached `maxclients`."""


class WritesRefused(NotReady):
    """The server is a primary that answers reads but refuses writes. A new connection will not help."""


class TooFewReplicas(WritesRefused):
    """`min-replicas-to-write` is not met (NOREPLICAS)."""


class CannotPersist(WritesRefused):
    """The server failed to write its snapshot or append-only file (MISCONF)."""


class LoginRefused(ConfigError):
    """The user name or password is wrong or missing."""


class WrongCertificateName(ConfigError):
    """The server's TLS certificate is for another host."""


class Forbidden(ConfigError):
    """The user lacks an ACL right."""


class UnknownCommand(ConfigError):
    """The server does not have a command, or has it turned off."""


class UnknownService(ConfigError):
    """A Sentinel does not monitor the service that it was asked about."""
