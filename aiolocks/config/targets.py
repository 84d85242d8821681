"""The first argument of `Client`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import redis
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, UnixDomainSocketConnection
from redis.asyncio.sentinel import SentinelConnectionPool

from aiolocks.config.deployment import Config, group
from aiolocks.config.embedded import unnamed_endpoint
from aiolocks.config.endpoint import Endpoint
from aiolocks.config.options import PLAIN_OPTIONS
from aiolocks.config.urls import parse_url, split_url
from aiolocks.errors import ConfigError

# Of a client's keywords we keep its login, database and TLS, and whatever a class of its own adds.
_DROPPED: Final = {
    *inspect.signature(AbstractConnection).parameters,
    *inspect.signature(Connection).parameters,
    *("path", "connection_class", "connection_pool", "max_connections", "response_callbacks"),
} - {*PLAIN_OPTIONS, "credential_provider", "redis_connect_func"}


def parse_target(target: object) -> Config:
    """Read a URL, a list of URLs, a `redis.asyncio` client or a Config."""
    if isinstance(target, Config):
        return target
    if isinstance(target, str):
        return parse_url(target)
    if isinstance(target, list | tuple):
        if not all(isinstance(url, str) for url in target):
            raise TypeError("a list of servers must hold only URLs, each a str")
        return _listed(target)
    if isinstance(target, RedisCluster):
        return _cluster(target)
    if isinstance(target, Redis):
        pool = target.connection_pool
        if isinstance(pool, SentinelConnectionPool):
            return _sentinel(pool)
        return Config("single", (_endpoint(pool.connection_class, pool.connection_kwargs),))
    kind = "None" if target is None else f"{type(target).__module__}.{type(target).__qualname__}"
    raise TypeError(
        "pass a URL such as 'redis://localhost:6379' or 'memory://', a list of URLs, or a redis.asyncio "
        f"Redis or RedisCluster, not {kind.removeprefix('builtins.')}"
    )


def parse_blocking_client(target: object) -> Config | None:
    """Read a blocking redis-py client. None for anything else."""
    if isinstance(target, redis.RedisCluster):
        manager: Any = target.nodes_manager
        _refuse_remapping(manager)
        keywords = manager.connection_kwargs | {"redis_connect_func": None}
        kind = keywords.get(
            "connection_class", redis.SSLConnection if keywords.get("ssl") else redis.Connection
        )
        nodes = manager.startup_nodes.values()
        return group("cluster", (_endpoint(kind, keywords | {"host": n.host, "port": n.port}) for n in nodes))
    if not isinstance(target, redis.Redis):
        return None
    if isinstance(pool := target.connection_pool, redis.SentinelConnectionPool):
        return _sentinel(pool)
    return Config("single", (_endpoint(pool.connection_class, pool.connection_kwargs),))


def _made_async(blocking: Any, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The asyncio class and keywords that connect as a blocking class does with these."""
    for name in ("redis_connect_func", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled"):
        if keywords.get(name):
            raise ConfigError(f"the {name} of a blocking Redis client cannot be borrowed; pass a URL instead")
    kept = {*PLAIN_OPTIONS, "credential_provider", "host", "port", "path"}
    if _is_fake(blocking):
        from fakeredis import FakeAsyncRedisConnection

        kind: Any = FakeAsyncRedisConnection
        keywords, kept = {**keywords, "server": _fake_server(blocking, keywords)}, kept | {"server"}
    elif issubclass(blocking, redis.SSLConnection):
        kind, kept = SSLConnection, kept | set(inspect.signature(SSLConnection).parameters)
    else:
        kind = UnixDomainSocketConnection if "path" in keywords else Connection
    return kind, {name: value for name, value in keywords.items() if name in kept}


def _is_fake(connection_class: Any) -> bool:
    return any(base.__module__.startswith("fakeredis.") for base in connection_class.__mro__)


def _fake_server(connection_class: Any, keywords: Mapping[str, Any]) -> object:
    # A fakeredis client made without `server=` finds its server only on making a connection.
    return connection_class(**keywords)._server


def _listed(urls: Sequence[str]) -> Config:
    """A client's keyword may be in any of the URLs, or in several if they agree."""
    endpoints: list[Endpoint] = []
    settings: dict[str, Any] = {}
    for position, text in enumerate(urls, 1):
        try:
            url = split_url(text)
            endpoints.append(url.endpoint())
            for name, value in url.settings.items():
                if settings.setdefault(name, value) != value:
                    raise ConfigError(f"{name} differs from that of an earlier URL")
        except ConfigError as error:
            raise ConfigError(f"URL {position} of the list: {error}") from None
    return replace(group("replicated", endpoints), **settings)


def _endpoint(connection_class: Any, keywords: Mapping[str, Any]) -> Endpoint:
    if not issubclass(connection_class, AbstractConnection):
        connection_class, keywords = _made_async(connection_class, keywords)
    # None is every keyword's default but this one's, where it turns the check off.
    given = {name: value for name, value in keywords.items() if value is not None or name == "ssl_cert_reqs"}
    options = {name: value for name, value in given.items() if name not in _DROPPED}
    options["db"] = int(options.get("db", 0))
    if _is_fake(connection_class):
        return unnamed_endpoint(
            connection_class, options | {"server": _fake_server(connection_class, keywords)}
        )
    if "path" in given:
        return Endpoint(str(given["path"]), 0, connection_class, options)
    host = given.get("host", "localhost")
    return Endpoint(host, int(given.get("port", 6379)), connection_class, options, given_host=host)


def _refuse_remapping(nodes_manager: Any) -> None:
    if nodes_manager.address_remap:
        raise ConfigError("a RedisCluster with address_remap is not supported: nodes must be reachable")


def _cluster(client: Any) -> Config:
    _refuse_remapping(client.nodes_manager)
    # A cluster client's connect function is its own, and sends READONLY.
    nodes = client.nodes_manager.startup_nodes.values()
    seeds = (_endpoint(n.connection_class, n.connection_kwargs | {"redis_connect_func": None}) for n in nodes)
    return group("cluster", seeds)


def _sentinel(pool: Any) -> Config:
    if getattr(pool.sentinel_manager, "_force_master_ip", None):
        raise ConfigError("a Sentinel with force_master_ip is not supported: the primary must be reachable")
    pools = [sentinel.connection_pool for sentinel in pool.sentinel_manager.sentinels]
    if not pools:
        raise ConfigError("the client's Sentinel has no addresses")
    sentinels = tuple(_endpoint(each.connection_class, each.connection_kwargs) for each in pools)
    # The pool's own class would ask the sentinels for an address at each connect.
    plain = (
        SSLConnection
        if issubclass(pool.connection_class, SSLConnection | redis.SSLConnection)
        else Connection
    )
    options = _endpoint(pool.connection_class, pool.connection_kwargs).options
    primary = Endpoint(pool.service_name, 6379, plain, options)
    return Config("sentinel", sentinels, pool.service_name, primary)
