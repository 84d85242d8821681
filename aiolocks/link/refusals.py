"""What each of Redis's error replies means for a request."""

import re

from aiolocks.errors import ConfigError, LockError, UnavailableError
from aiolocks.link import failures
from aiolocks.protocol import registry, rejections

# Redis 6.2 wraps an error that arises in a script, so these are searched for, not matched.
_PASSING = re.compile(
    r"\b(NOSCRIPT|BUSY|READONLY|MASTERDOWN|TRYAGAIN|UNBLOCKED)\b"
    r"|No matching script|WAIT cannot be used with replica|non local key"
)
_UNKNOWN = re.compile(
    r"unknown (sub)?command|unknown redis command|unsupported command"
    r"|command.*not (support|available|allowed)",
    re.IGNORECASE,
)
_FORBIDDEN = re.compile(r"NOPERM|user executing the script|[Nn]o permissions")


def is_redirection(said: str) -> bool:
    return said.startswith(("MOVED ", "ASK "))


def is_migrating(said: str) -> bool:
    """Whether a script with several keys must wait until their slot has finished moving."""
    return said.startswith("TRYAGAIN") or "non local key" in said


def is_forbidden(said: str) -> bool:
    return _FORBIDDEN.search(said) is not None


def is_unknown(said: str) -> bool:
    """Whether the server lacks the command. Managed services each have their own words for it."""
    return _UNKNOWN.search(said) is not None


def too_many_clients(said: str) -> failures.TooManyClients | None:
    if "max number of clients" not in said:
        return None
    return failures.TooManyClients(f"it has reached maxclients, and takes no more connections ({said})")


def lacks_wait(server: str) -> failures.UnknownCommand:
    return failures.UnknownCommand(
        f"Redis at {server} lacks WAIT, so no replica can confirm a grant. Pass replicas=0, or put it in "
        "the URL, to accept that a failover may lose the newest holds"
    )


def unknown_layout(version: str, server: str) -> ConfigError:
    return ConfigError(
        f"Redis at {server} has this namespace in layout version {version!r}, "
        "which this release of aiolocks does not know. Upgrade it, or use another namespace"
    )


def forbids_key(said: str) -> bool:
    return is_forbidden(said) and re.search(r"access (a|one of the) key", said) is not None


def explain(said: str, server: str) -> Exception:
    """Give the error for the caller, or NotReady if the request should be sent again."""
    if reason := rejections.read_bad_argument(said):
        return ValueError(reason)
    if (version := rejections.read_unknown_layout(said)) is not None:
        return unknown_layout(version, server)
    if said.startswith("CROSSSLOT"):  # only another library's lock has several keys
        return ValueError(
            "That name cannot be shared with another library on a cluster: it has a brace that is no part of "
            "a {hash tag}, so the lock's keys fall in different slots"
        )
    if said.startswith("NOAUTH"):
        return failures.LoginRefused(f"Redis at {server} refused the login: it needs a password")
    if is_forbidden(said):
        return failures.Forbidden(f"The user of Redis at {server} lacks an ACL right: {said}")
    if "WRONGTYPE" in said:
        return ConfigError(f"Redis at {server} has someone else's data in this namespace. Use another one")
    if "bad lua script for redis cluster" in said:
        return ConfigError(
            f"The proxy of Redis at {server} refuses the scripts. Set the instance's parameter "
            f"script_check_enable to 0, or connect in direct mode ({said})"
        )
    if is_unknown(said) and re.search(r"\bWAIT\b", said, re.IGNORECASE):
        return lacks_wait(server)
    if not_ready := _not_ready(said):
        return not_ready
    if "No such master" in said:
        return failures.UnknownService(f"The Sentinel at {server} does not know the service: {said}")
    if "OOM " in said:
        return UnavailableError(
            f"Redis at {server} is full (maxmemory): it renews and releases, but takes no new request"
        )
    if is_unknown(said):
        return failures.UnknownCommand(f"Redis at {server} lacks a command: {registry.with_origins(said)}")
    return LockError(f"Redis at {server} refused a request: {registry.with_origins(said)}")


def _not_ready(said: str) -> failures.NotReady | None:
    if re.search(r"\bLOADING\b", said):
        return failures.Loading(said)
    if re.search(r"\bCLUSTERDOWN\b|cluster is down", said):
        return failures.ClusterDown(said)
    if re.search(r"\bNOREPLICAS\b", said):
        return failures.TooFewReplicas(
            "it refuses writes, since it has fewer good replicas than min-replicas-to-write (NOREPLICAS)"
        )
    if re.search(r"\bMISCONF\b", said):
        return failures.CannotPersist(
            "it refuses writes, since it cannot save its data to disk (MISCONF); see the server's log"
        )
    return failures.NotReady(said) if _PASSING.search(said) else too_many_clients(said)
