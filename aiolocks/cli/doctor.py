"""Find what in a deployment would break a promise. It writes no data and takes no lock.

It finds the primaries as a client does, but makes no client, since that would mark the buckets. Each primary
then goes through the steps of the client's handshake one by one, so that a failure in one does not hide
the next.
"""

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import AsyncIterator, Iterator
from typing import Final, Literal, NamedTuple

from hiredis import ReplyError

from aiolocks.config import Config, Endpoint
from aiolocks.errors import ConfigError, LockError
from aiolocks.link import handshake, refusals
from aiolocks.link.failures import Forbidden, NotReady
from aiolocks.link.wire import Command, Wire, open_wire
from aiolocks.protocol import layout, probe
from aiolocks.tasks import ignore
from aiolocks.topology.cluster import SlotMap
from aiolocks.topology.replicated import Replicated
from aiolocks.topology.sentinel import Sentinels
from aiolocks.topology.survey import survey

type Level = Literal["ok", "warn", "fail"]
type Verdict = tuple[Level, str]

_TIMEOUT: Final = 4.0
_MAY_BE_ABSENT: Final = ("wait", "asking")  # `_wait` judges WAIT; a cluster without ASKING never needs it
_CLIENT_ID: Final = b"doctor"
_TROUBLE: Final = (LockError, NotReady, TimeoutError)


class Finding(NamedTuple):
    server: str
    level: Level
    message: str


class _Shard(NamedTuple):
    """A primary, and the buckets that it has."""

    endpoint: Endpoint
    keys: list[bytes]
    sharded: bool


async def examine(config: Config) -> list[Finding]:
    """Check every Sentinel and every primary."""
    sentinels = (_sentinel(endpoint) for endpoint in config.endpoints if config.mode == "sentinel")
    groups = await asyncio.gather(*sentinels, _primaries(config))
    return sorted((finding for group in groups for finding in group), key=lambda finding: finding.server)


async def _primaries(config: Config) -> list[Finding]:
    try:
        async with asyncio.timeout(_TIMEOUT):
            shards = await _find_shards(config)
    except _TROUBLE as error:
        listed = ", ".join(map(str, config.endpoints))
        place = f"Service {config.service}" if config.service else f"Server {listed}"
        return [Finding(place, "fail", _advise(error))]
    groups = await asyncio.gather(*(_primary(shard, config) for shard in shards))
    return [finding for group in groups for finding in group]


async def _find_shards(config: Config) -> list[_Shard]:
    keys = layout.bucket_keys(config.namespace)
    if config.mode == "sentinel":
        return [_Shard((await Sentinels(config, ignore).locate()).endpoint, keys, False)]
    if config.mode == "replicated":
        seed = (await Replicated(config.endpoints).locate()).endpoint
    else:
        seed = (await survey(config.endpoints))[0][0]
    if not await _is_cluster(seed, config):
        return [_Shard(seed, keys, False)]
    owned: dict[tuple[str, int], list[bytes]] = {}
    for key, owner in zip(keys, await SlotMap(seed, config.endpoints, keys).read(avoid=()), strict=True):
        if owner is None:
            raise ConfigError("Some of the cluster's slots have no primary. Assign them")
        owned.setdefault(owner, []).append(key)
    return [_Shard(seed.at(*owner), its_keys, True) for owner, its_keys in owned.items()]


async def _is_cluster(endpoint: Endpoint, config: Config) -> bool:
    """Any other fault that the greeting finds is left for `_check` to report."""
    with contextlib.closing(await open_wire(endpoint)) as wire:
        try:
            await handshake.greet(wire, endpoint, config, sharded=False)
        except (NotReady, LockError) as error:
            return isinstance(error, handshake.IsCluster)
    return False


def _explain(error: Exception) -> str:
    return str(error) or "It has not answered"


def _advise(error: Exception) -> str:
    advice = "" if isinstance(error, LockError) else ". Check the address, and that Redis is running"
    return _explain(error) + advice


async def _sentinel(endpoint: Endpoint) -> list[Finding]:
    try:
        async with asyncio.timeout(_TIMEOUT):
            await survey([endpoint], ("PING",), ("SUBSCRIBE", "+switch-master"))
    except _TROUBLE as error:
        return [Finding(f"Sentinel {endpoint}", "warn", f"It cannot announce a failover: {_explain(error)}")]
    return [Finding(f"Sentinel {endpoint}", "ok", "It can announce a failover")]


async def _primary(shard: _Shard, config: Config) -> list[Finding]:
    endpoint, verdicts = shard.endpoint, []
    try:
        async with asyncio.timeout(_TIMEOUT):
            with contextlib.closing(await open_wire(endpoint)) as wire:
                info = await _read_info(wire, endpoint)
                async for verdict in _check(wire, shard, config, info):
                    verdicts.append(verdict)
    except _TROUBLE as error:
        verdicts.append(("fail", _advise(error)))
    else:
        verdicts += await asyncio.gather(*(_replica(e, config) for e in _replicas(shard, config, info)))
    return [Finding(f"Server {endpoint}", *verdict) for verdict in dict.fromkeys(verdicts)]


async def _read_info(wire: Wire, endpoint: Endpoint) -> dict[str, str]:
    """Empty where INFO is not to be had."""
    (reply,) = await wire.ask([("INFO",)])
    if isinstance(reply, ReplyError) and not str(reply).startswith("NOAUTH"):
        return {}
    return handshake.read_info(handshake.checked(reply, endpoint))


async def _check(wire: Wire, shard: _Shard, config: Config, info: dict[str, str]) -> AsyncIterator[Verdict]:
    try:
        # With no replicas it leaves WAIT to `_wait` and `_rights`, and so gets as far as eviction.
        lenient = dataclasses.replace(config, replicas=0) if info else config
        await handshake.greet(wire, shard.endpoint, lenient, shard.sharded)
    except NotReady as error:
        yield "fail", f"It cannot be used: {error}. Give the primary's URL, or --url for every server"
        return
    except ConfigError as error:
        if handshake.is_sentinel(info):  # nothing else can be asked of it
            raise
        yield "fail", str(error)
    if info:
        for verdict in (*_version(info, shard.sharded), *_memory(info, config), *_writes(info)):
            yield verdict
        yield await _wait(wire, shard, config, info) or _copies(info, config, shard)
    else:
        yield "warn", "Without INFO, eviction, memory and replicas cannot be checked"
    yield _restarts(config)
    for failure in await _foreign_data(wire, shard):
        yield "fail", failure
    async for verdict in _rights(wire, shard, config):
        yield verdict


def _version(info: dict[str, str], sharded: bool) -> Iterator[Verdict]:
    if "kvrocks_version" in info:  # the version of Redis that it reports says nothing of what it can do
        yield "ok", f"Kvrocks {info['kvrocks_version']}"
        return
    name = "Valkey" if "valkey_version" in info else "Redis"
    version, least = info.get(f"{name.lower()}_version"), (7, 0) if sharded else (6, 2)
    if version is None:
        yield "warn", "It does not say which version it is"
    elif tuple(map(int, re.findall(r"\d+", version))) < least:
        yield "fail", f"{name} {version} is too old. Upgrade to {least[0]}.{least[1]} or later"
    else:
        yield "ok", f"{name} {version}" + ", in a cluster" * sharded


def _memory(info: dict[str, str], config: Config) -> Iterator[Verdict]:
    policy, limit = info.get("maxmemory_policy", "unknown"), int(info.get("maxmemory", 0))
    advice = "Use noeviction or a volatile-* policy"
    if handshake.may_evict(info):
        if config.allow_eviction:  # or else the handshake has refused it
            yield "warn", f"Eviction is allowed, so {policy} may take a lock from its holder. {advice}"
    elif policy.startswith("allkeys"):
        yield "warn", f"With {policy}, it will be refused once it has a maxmemory. {advice}"
    elif handshake.never_evicts(info):
        yield "ok", "Locks are never evicted" + (f" ({policy})" if "maxmemory_policy" in info else "")
    else:
        yield (
            "warn",
            f"Its eviction policy is {policy}, so it may take a lock from its holder. Turn eviction off",
        )
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    if limit and used > 0.9 * limit:
        level: Level = "fail" if used > limit and policy == "noeviction" else "warn"
        yield level, f"Memory is {used / limit:.0%} full. A full server grants nothing new: raise maxmemory"


def _writes(info: dict[str, str]) -> Iterator[Verdict]:
    if "err" in (info.get("rdb_last_bgsave_status"), info.get("aof_last_write_status")):
        yield "warn", "It could not save its data to disk, so it may refuse every write. See its log"


async def _wait(wire: Wire, shard: _Shard, config: Config, info: dict[str, str]) -> Verdict | None:
    """A verdict if it lacks WAIT."""
    with contextlib.suppress(Forbidden):  # `_rights` reports that
        if config.replicas != 0:
            (reply,) = await wire.ask([("WAIT", 0, 1)])
            if await handshake.has_wait(wire, shard.endpoint, reply):
                return None
            if config.replicas or handshake.has_replica(info) or _replicas(shard, config, info):
                return "fail", str(refusals.lacks_wait(str(shard.endpoint)))
            return "warn", "It lacks WAIT, so it will be refused once it has a replica, unless replicas is 0"
    return None


def _copies(info: dict[str, str], config: Config, shard: _Shard) -> Verdict:
    online, needed = handshake.online_replicas(info), config.replicas
    known = len(_replicas(shard, config, info))
    if needed is None and online < known:
        problem = f"It has {known} replica(s), but {online} are online, so grants may pause or stop"
        return "warn" if online else "fail", f"{problem}. Mend replication"
    if needed is not None and needed > online:
        problem = f"A grant needs {needed} replica(s) to confirm it, but {online} are online"
        return "fail", f"{problem}. Mend replication, or leave replicas at its default"
    if needed is not None and needed < online:
        problem = f"Only {needed} of {online} replica(s) must confirm a grant, and another could be promoted"
        return "warn", f"{problem}. Leave replicas at its default, if the server has WAIT"
    if not online:
        return "ok", "It has no replica, so no grant needs confirming"
    verdict = f"A grant counts once {online} replica(s) have it"
    if needed is None and config.mode == "single" and not shard.sharded:
        verdict += ". After a failover, this address must lead to the new primary within 8 s"
    return "ok", verdict


def _restarts(config: Config) -> Verdict:
    if config.restart_grace:
        return "ok", f"If its data is lost, holders get {config.restart_grace:g} s to hear before any grant"
    problem = "With restart_grace 0, a restart, a failover or a flush can give a lock two holders"
    return "warn", f"{problem}. Leave it at its default"


async def _foreign_data(wire: Wire, shard: _Shard) -> list[str]:
    errors: list[Exception] = []
    for reply in await wire.ask(map(probe.header_command, shard.keys)):
        if not isinstance(reply, ReplyError):
            if version := probe.read_unknown_layout(reply):
                errors.append(refusals.unknown_layout(version, str(shard.endpoint)))
        elif not (refusals.is_forbidden(str(reply)) or refusals.is_redirection(str(reply))):
            errors.append(refusals.explain(str(reply), str(shard.endpoint)))
    return [str(error) for error in errors]


async def _rights(wire: Wire, shard: _Shard, config: Config) -> AsyncIterator[Verdict]:
    """Try, to no effect, the commands that are sent outside scripts; the handshake tries those inside."""
    endpoint, (key, *_), sharded = shard
    channel = (
        layout.shard_channel(key, _CLIENT_ID) if sharded else layout.channel(config.namespace, _CLIENT_ID)
    )
    for_scripts = probe.script_commands(key)
    others: dict[str, Command] = {"ping": ("PING",)}
    if config.replicas != 0:
        others["wait"] = ("WAIT", 0, 1)
    if sharded:
        others |= {f"cluster|{what}": ("CLUSTER", what) for what in ("info", "slots", "nodes")}
        for_scripts["asking"] = ("ASKING",)
    subscribe = "ssubscribe" if sharded else "subscribe"
    others[subscribe] = (subscribe, channel)  # last, for a subscriber can do little else

    async def refused(commands: dict[str, Command]) -> list[str]:
        rights = []
        for name, reply in zip(commands, await wire.ask(commands.values()), strict=True):
            said = str(reply) if isinstance(reply, ReplyError) else ""
            if refusals.is_forbidden(said):
                pattern = ("&" if name == subscribe else "~") + config.namespace + ":*"
                rights.append(pattern if "to access" in said else f"+{name}")
            elif refusals.is_unknown(said) and name not in _MAY_BE_ABSENT:
                failures.append(str(refusals.explain(said, str(endpoint))))
        return rights

    failures: list[str] = []
    if not (blocking := await refused(for_scripts)):
        try:
            await handshake.prepare(wire, endpoint, key, channel, sharded)
        except LockError as error:
            failures.append(str(error))
    if missing := blocking + await refused(others):
        user = endpoint.options.get("username", "default")
        again = "; then check again, for the rights that scripts need" if blocking else ""
        failures.append(f"The user lacks ACL rights. Run ACL SETUSER {user} {' '.join(missing)}{again}")
    for failure in failures:
        yield "fail", failure
    if not failures:
        yield "ok", f"The user has every ACL right needed in the namespace {config.namespace!r}"


def _replicas(shard: _Shard, config: Config, info: dict[str, str]) -> list[Endpoint]:
    """The servers that this client would follow if they were promoted."""
    primary = shard.endpoint
    if config.mode == "sentinel" or shard.sharded:
        # A service may list a replica that it hides with port 0.
        found = [line for line in handshake.replica_lines(info) if line.get("port", "0") != "0"]
        return [primary.at(line["ip"], int(line["port"])) for line in found]
    return [endpoint for endpoint in config.endpoints if endpoint.address != primary.address]


async def _replica(endpoint: Endpoint, config: Config) -> Verdict:
    try:
        async with asyncio.timeout(_TIMEOUT):
            ((_, (reply,)),) = await survey([endpoint], ("INFO",))
    except _TROUBLE as error:
        return "warn", f"The replica {endpoint} cannot be checked: {_explain(error)}"
    if handshake.may_evict(handshake.read_info(reply)):
        problem = f"The replica {endpoint} may evict locks once it is promoted"
        return (
            "warn" if config.allow_eviction else "fail",
            f"{problem}. Use noeviction or a volatile-* policy",
        )
    return "ok", f"The replica {endpoint} would not evict locks"
