"""Servers inside this process, on fakeredis."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from aiolocks.config.endpoint import Endpoint
from aiolocks.errors import ConfigError

_named: dict[str, Endpoint] = {}


@dataclass(frozen=True, repr=False)
class _Embedded(Endpoint):
    """A server in this process. It is pickled by name, so in another process it is that process's own."""

    name: str = ""

    def __str__(self) -> str:
        return f"memory://{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.name:
            raise TypeError("cannot pickle an in-memory server that has no name; use memory://NAME")
        return memory_endpoint, (self.name,)


def memory_endpoint(name: str) -> Endpoint:
    """The process's server of that name or, with no name, a new one."""
    if not (find_spec("fakeredis") and find_spec("lupa")):
        raise ConfigError('memory:// needs the "memory" extra: pip install "fakeredis[lua]"')
    from fakeredis import FakeAsyncRedisConnection, FakeServer

    options = {"server": FakeServer()}
    if not name:
        return unnamed_endpoint(FakeAsyncRedisConnection, options)
    return _named.setdefault(
        name, _Embedded(f"memory://{name}", 0, FakeAsyncRedisConnection, options, name=name)
    )


def unnamed_endpoint(connection_class: Any, options: Mapping[str, Any]) -> Endpoint:
    """An endpoint whose address is that of `options["server"]` and no other."""
    return _Embedded(f"memory://#{id(options['server']):x}", 0, connection_class, options)
