"""From a Config to a Redisson file. What a file cannot say is an error, never left out."""

import os
import ssl
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from redis.asyncio.connection import Connection, SSLConnection, UnixDomainSocketConnection

from aiolocks.config import document, keys
from aiolocks.config.endpoint import Endpoint
from aiolocks.config.options import PLAIN_OPTIONS, TLS_OPTIONS, TLS_VERSIONS
from aiolocks.config.settings import Settings
from aiolocks.errors import ConfigError


def save(tree: dict[str, Any], path: str | os.PathLike[str] | None, is_json: bool) -> str:
    text = document.dump(tree, is_json)
    if path is not None:
        # A new file is private from its first byte, and whoever has the old one open cannot read it.
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise ConfigError(f"cannot save to {str(path)!r}: it is not a regular file")
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
    return text


def describe(
    mode: str,
    endpoints: tuple[Endpoint, ...],
    service: str | None,
    primary: Endpoint | None,
    settings: Settings,
) -> dict[str, Any]:
    """The keys and values of the file."""
    listed = _common(endpoints)
    data = _common((primary,)) if primary else listed
    addresses = [_address(endpoint) for endpoint in endpoints]
    kind = "singleServerConfig" if mode == "single" else f"{mode}ServersConfig"
    block: dict[str, Any] = {keys.BLOCKS[kind][0]: addresses[0] if mode == "single" else addresses}
    if primary:
        if any(listed.get(name) != data.get(name) for name in TLS_OPTIONS):
            raise ConfigError("a file cannot give the sentinels and the data servers different TLS settings")
        block["masterName"] = service
        block |= {"sentinelUsername": listed.get("username"), "sentinelPassword": listed.get("password")}
    block |= {
        "database": None if mode == "cluster" else data.get("db", 0),
        "username": data.get("username"),
        "password": data.get("password"),
        "clientName": data.get("client_name"),
        "timeout": _milliseconds(settings.outage_timeout),
        "connectTimeout": _milliseconds(settings.outage_timeout),
    }
    if "ssl_cert_reqs" in data:
        strictness = "STRICT" if data["ssl_check_hostname"] else "CA_ONLY"
        block["sslVerificationMode"] = strictness if data["ssl_cert_reqs"] else "NONE"
    if "ssl_ca_certs" in data:
        block["sslTruststore"] = Path(data["ssl_ca_certs"]).absolute().as_uri()
    if "ssl_min_version" in data:
        lowest = data["ssl_min_version"]
        block["sslProtocols"] = [name for name, version in TLS_VERSIONS.items() if version >= lowest]

    # Redisson does not know our block, so it holds only what differs from the defaults.
    own: dict[str, Any] = {}
    if settings.namespace != Settings.namespace:
        own["namespace"] = settings.namespace
    if settings.restart_grace != Settings.restart_grace:
        own["restartGrace"] = _milliseconds(settings.restart_grace)
    if settings.replicas:
        own["replicas"] = settings.replicas
    if settings.allow_eviction:
        own["allowEviction"] = True
    own |= {name: data[name] for name in keys.OWN_TLS if name in data}
    return {
        kind: {key: value for key, value in block.items() if value is not None},
        "lockWatchdogTimeout": _milliseconds(settings.watchdog_lease),
        "checkLockSyncedSlaves": settings.replicas != 0,
        "slavesSyncTimeout": _milliseconds(settings.replica_timeout),
    } | ({"aiolocks": own} if own else {})


def _milliseconds(seconds: float) -> int:
    return max(round(seconds * 1000), 1) if seconds else 0


def _address(endpoint: Endpoint) -> str:
    if not endpoint.port:
        return f"redis+uds://{quote(endpoint.host)}"
    return f"{'rediss' if endpoint.connection_class is SSLConnection else 'redis'}://{endpoint}"


def _common(endpoints: tuple[Endpoint, ...]) -> dict[str, Any]:
    first, *rest = map(_options, endpoints)
    if any(options != first for options in rest):
        raise ConfigError("a file cannot give the servers of one list different logins or TLS settings")
    return first


def _options(endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.connection_class not in (Connection, SSLConnection, UnixDomainSocketConnection):
        raise ConfigError(f"a file cannot describe {endpoint}: it is embedded or has a class of its own")
    if not endpoint.port and not os.path.isabs(endpoint.host):
        raise ConfigError(f"a file cannot describe {endpoint}: a socket's path must be absolute")
    options = dict(endpoint.options)
    if isinstance(connection := endpoint.connection(), SSLConnection):
        # A passed-in client leaves these to redis-py's defaults, or spells them in several ways.
        options["ssl_cert_reqs"] = connection.cert_reqs != ssl.CERT_NONE
        options["ssl_check_hostname"] = connection.check_hostname
    for name, value in options.items():
        if isinstance(value, os.PathLike):
            options[name] = os.fspath(value)
        if name not in (*PLAIN_OPTIONS, *TLS_OPTIONS) or not isinstance(options[name], str | int):
            raise ConfigError(f"a file cannot hold the {name} of {endpoint}")
    return options
