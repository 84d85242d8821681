"""Everything a client is told: where its servers are, and its settings."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from aiolocks.config import saving
from aiolocks.config.endpoint import Endpoint
from aiolocks.config.settings import Settings
from aiolocks.errors import ConfigError

Mode = Literal["single", "replicated", "sentinel", "cluster"]


@dataclass(frozen=True)
class Config(Settings):
    """A deployment and the client's settings, frozen: what `client.config` gives. A `Client` takes one too.

    Each keyword in `ClientOptions` but `on_event` is a field. `mode` is "single", "replicated", "sentinel" or
    "cluster". `endpoints` is the server, the replicated servers, the sentinels or the cluster's seeds. Under
    Sentinel, `primary` has the data servers' login, TLS and database: call its `at` with an address.

    >>> config = aiolocks.Client("redis://cache.example?namespace=shop").config
    >>> config.mode, config.namespace
    ('single', 'shop')
    """

    mode: Mode
    endpoints: tuple[Endpoint, ...]
    service: str | None = None
    primary: Endpoint | None = None

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}")
        if not self.endpoints or (self.mode == "single" and len(self.endpoints) > 1):
            raise ValueError(f"mode {self.mode!r} cannot have {len(self.endpoints)} endpoints")
        if not (self.mode == "sentinel") == bool(self.service) == bool(self.primary):
            raise ValueError("mode 'sentinel', service and primary go together")
        super().__post_init__()

    def to_yaml(self, path: str | os.PathLike[str] | None = None) -> str:
        """This as a Redisson YAML file, passwords included. With `path`, also write it, with mode 0600.

        Raises ConfigError if a file cannot say it all, as with `memory://` or a credential provider.

        >>> "redis://cache.example:6379" in aiolocks.Client("redis://cache.example").config.to_yaml()
        True
        """
        return self._save(path, is_json=False)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Like `to_yaml`, in JSON. `Client.from_config` reads either.

        >>> import json
        >>> saved = json.loads(aiolocks.Client("redis://cache.example").config.to_json())
        >>> saved["singleServerConfig"]["address"]
        'redis://cache.example:6379'
        """
        return self._save(path, is_json=True)

    def _save(self, path: str | os.PathLike[str] | None, is_json: bool) -> str:
        tree = saving.describe(self.mode, self.endpoints, self.service, self.primary, self)
        return saving.save(tree, path, is_json)


def group(mode: Mode, endpoints: Iterable[Endpoint]) -> Config:
    """The servers of one deployment, each once."""
    listed = tuple(endpoints)
    if not listed:
        raise ConfigError("the list of servers is empty")
    if len({endpoint.db for endpoint in listed}) > 1:
        raise ConfigError("the servers of one deployment must all name the same database")
    if mode == "cluster" and listed[0].db:
        raise ConfigError("a cluster has only database 0")
    return Config(mode, tuple({endpoint.address: endpoint for endpoint in listed}.values()))


def under_sentinel(sentinels: Iterable[Endpoint], service: str, primary: Endpoint) -> Config:
    """A Sentinel that was given no password gets the data servers' if it asks for one, as in Redisson."""
    shared = primary.options.get("password")
    listed = (
        each if "password" in each.options else replace(each, spare_password=shared) for each in sentinels
    )
    return Config("sentinel", tuple(listed), service, primary)
