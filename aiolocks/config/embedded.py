"""Servers inside this process, on fakeredis."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from aiolocks.config.endpoint import Endpoint
from aiolocks.errors import ConfigError

_named: dict[str, Endpoint] = {}


def memory_endpoint(name: str) -> Endpoint:
    """The process's server of that name or, with no name, a new one."""
    if not (find_spec("fakeredis") and find_spec("lupa")):
        raise ConfigError('memory:// needs the "memory" extra: pip install "fakeredis[lua]"')
    from fakeredis import FakeAsyncRedisConnection, FakeServer

    options = {"server": FakeServer()}
    if not name:
        return unnamed_endpoint(FakeAsyncRedisConnection, options)
    return _named.setdefault(name, Endpoint(f"memory://{name}", 0, FakeAsyncRedisConnection, options))


def unnamed_endpoint(connection_class: Any, options: Mapping[str, Any]) -> Endpoint:
    """An endpoint whose address is that of `options["server"]` and no other."""
    return Endpoint(f"memory://#{id(options['server']):x}", 0, connection_class, options)
