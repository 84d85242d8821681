"""What is asked of a server, and demanded of it, before it is trusted with a lock.

`greet` reads INFO and tries WAIT; `prepare` loads the scripts and tries every command that they use.
Neither writes. A server that cannot keep locks safe is refused here, with what to set, so that no call
fails after its write was made. Managed services leave out commands and INFO fields, so what a server
can do is tried, and never inferred from its name or version.
"""

import re
from dataclasses import dataclass
from typing import Any

from hiredis import ReplyError

from aiolocks.clock import now
from aiolocks.config import Config, Endpoint
from aiolocks.errors import ConfigError
from aiolocks.link import refusals
from aiolocks.link.failures import Forbidden, Loading, NotReady, UnknownCommand
from aiolocks.link.wire import Wire
from aiolocks.protocol import probe, registry


class IsCluster(NotReady):
    """The server turned out to be one node of a cluster."""


@dataclass(frozen=True)
class Greeting:
    """What a primary said of itself on a new connection."""

    run_id: str | None  # None if INFO is forbidden or leaves it out
    uptime: float  # never more than the truth
    replicas: int
    round_trip: float
    info: dict[str, str]  # INFO's fields, any of which may be missing
    may_evict: bool  # nothing rules out that it evicts keys that have no TTL
    can_wait: bool  # it has WAIT; not tried with replicas=0


def read_info(reply: bytes) -> dict[str, str]:
    """INFO's fields. A service that hides its replication gives no `role`, and its address is a primary's."""
    lines = reply.decode("utf-8", "replace").splitlines()
    return {"role": "master"} | dict(line.split(":", 1) for line in lines if ":" in line)


def replica_lines(info: dict[str, str]) -> list[dict[str, str]]:
    """The fields (`ip`, `port`, `state`, `offset`) of each replica that a primary lists.

    Kvrocks gives no `state`, and lists only those that are online. A service may give a made-up address.
    """
    lines = (value for name, value in info.items() if name[:5] == "slave" and name[5:].isdigit())
    return [{"state": "online"} | dict(re.findall(r"(\w+)=([^,]*)", line)) for line in lines]


def online_replicas(info: dict[str, str]) -> int:
    return sum(replica["state"] == "online" for replica in replica_lines(info))


def is_sentinel(info: dict[str, str]) -> bool:
    return "sentinel" in (info.get("redis_mode"), info.get("server_mode"))


def is_standby(info: dict[str, str]) -> bool:
    """Whether it is a replica that has been in step. One that never was has nothing to take over with."""
    return info["role"] != "master" and info.get("master_link_down_since_seconds") != "-1"


def may_evict(info: dict[str, str]) -> bool:
    return info.get("maxmemory", "0") != "0" and info.get("maxmemory_policy", "").startswith("allkeys")


def never_evicts(info: dict[str, str]) -> bool:
    """Whether INFO rules out the eviction of a key that has no TTL. Silence rules out nothing."""
    if "kvrocks_version" in info:  # its data is on disk
        return True
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys"):
        return info.get("maxmemory") == "0"
    return policy == "noeviction" or policy.startswith("volatile-")


def checked(reply: Any, endpoint: Endpoint) -> Any:
    if isinstance(reply, ReplyError):
        raise refusals.explain(str(reply), str(endpoint))
    return reply


def _lacking(rights: str, endpoint: Endpoint) -> ConfigError:
    return Forbidden(f"The user of Redis at {endpoint} lacks the ACL right {rights}")


async def greet(wire: Wire, endpoint: Endpoint, config: Config, sharded: bool) -> Greeting:
    """Check that the server is a primary and safe to use."""
    started = now()
    # WAIT is first needed when a replica attaches, which is too late to learn that it is forbidden.
    reply, *waited = await wire.ask([("INFO",)] if config.replicas == 0 else [("INFO",), ("WAIT", 0, 1)])
    round_trip = now() - started
    if isinstance(reply, ReplyError) and (
        refusals.is_forbidden(str(reply)) or refusals.is_unknown(str(reply))
    ):
        info = await _greet_without_info(wire, endpoint, config)
    else:
        info = read_info(checked(reply, endpoint))

    if info.get("loading") == "1":
        raise Loading("LOADING its data")
    if is_sentinel(info):
        raise ConfigError(f"{endpoint} is a Sentinel. Use a redis+sentinel://host:port/service URL")
    if info.get("cluster_enabled") == "1" and not sharded:
        raise IsCluster("it is a cluster node, and the cluster's slots are not known yet")
    if info.get("role") != "master":
        raise NotReady("it is a replica, not the primary")
    can_wait = bool(waited) and await has_wait(wire, endpoint, waited[0])
    if waited and not can_wait and (config.replicas or has_replica(info)):
        raise refusals.lacks_wait(str(endpoint))
    if may_evict(info) and not config.allow_eviction:
        raise ConfigError(
            f"Redis at {endpoint} may evict locks (maxmemory-policy {info['maxmemory_policy']}). "
            "Use noeviction or a volatile-* policy, or pass allow_eviction=True"
        )
    # Uptime is a difference of whole seconds, so the start may have been up to a second later than it says.
    fraction = int(info.get("server_time_usec", 0)) % 1_000_000 / 1e6
    uptime = max(int(info.get("uptime_in_seconds", 0)) - 1 + fraction, 0)
    evicts = not (endpoint.embedded or never_evicts(info))
    return Greeting(info.get("run_id"), uptime, online_replicas(info), round_trip, info, evicts, can_wait)


def has_replica(info: dict[str, str]) -> bool:
    return bool(replica_lines(info)) or info.get("connected_slaves", "0") != "0"


async def has_wait(wire: Wire, endpoint: Endpoint, reply: Any) -> bool:
    """Judge by the reply to `WAIT 0 1`."""
    if isinstance(reply, ReplyError) and refusals.is_forbidden(str(reply)):
        raise _lacking("+wait, which only replicas=0 does without", endpoint)
    if isinstance(reply, ReplyError):  # Kvrocks has WAIT, but refuses to wait for no replica
        (reply,) = await wire.ask([("WAIT", 1, 1)])
    if isinstance(reply, ReplyError) and isinstance(error := refusals.explain(str(reply), ""), NotReady):
        raise error
    return isinstance(reply, int)


async def _greet_without_info(wire: Wire, endpoint: Endpoint, config: Config) -> dict[str, str]:
    if config.replicas is None or config.restart_grace or not config.allow_eviction:
        raise ConfigError(
            f"Redis at {endpoint} does not let this user run INFO. Grant +info, or answer in its place "
            "with replicas=N, restart_grace=0 and allow_eviction=True"
        )
    hello = checked((await wire.ask([("HELLO", 2)]))[0], endpoint)
    said = dict(zip(hello[::2], hello[1::2], strict=True))
    return {"role": said[b"role"].decode(), "cluster_enabled": str(int(said[b"mode"] == b"cluster"))}


async def prepare(wire: Wire, endpoint: Endpoint, key: bytes, channel: bytes, sharded: bool) -> None:
    """Load the scripts, and check that the user has every right that they need."""
    scripts = registry.SOURCES
    asking = [("ASKING",)] if sharded else []  # only to try the right: it lapses with the next command
    *asked, present = await wire.ask([*asking, ("SCRIPT", "EXISTS", *scripts)])
    for reply in asked:
        if not refusals.is_unknown(str(reply)):  # a cluster that lacks ASKING never answers ASK
            checked(reply, endpoint)
    has = checked(present, endpoint)
    loads = [("SCRIPT", "LOAD", text) for text, found in zip(scripts.values(), has, strict=True) if not found]
    *loaded, tried = await wire.ask([*loads, probe.command(key, channel, sharded)])
    for reply in loaded:
        checked(reply, endpoint)
    if isinstance(tried, ReplyError) and refusals.is_redirection(str(tried)):
        return
    prefix = key.partition(b"{")[0].decode()
    if isinstance(tried, ReplyError) and refusals.forbids_key(str(tried)):
        raise _lacking(f"to the keys ~{prefix}*", endpoint)
    _check_commands(probe.read_failures(checked(tried, endpoint)), prefix, endpoint)


def _check_commands(failed: list[tuple[str, str]], prefix: str, endpoint: Endpoint) -> None:
    if forbidden := sorted({name for name, said in failed if refusals.is_forbidden(said)}):
        rights = " ".join(f"+{name}" for name in forbidden)
        if any(name.endswith("publish") for name in forbidden):
            rights += f" or the channels &{prefix}*"
        raise _lacking(rights, endpoint)
    if unknown := sorted({name for name, said in failed if refusals.is_unknown(said)} - probe.OPTIONAL):
        advice = "A cluster must not be older than Redis 7" if unknown == ["spublish"] else "Turn them on"
        raise UnknownCommand(
            f"Redis at {endpoint} does not let scripts run these commands: {', '.join(unknown).upper()}. "
            f"{advice}, or use another server"
        )
