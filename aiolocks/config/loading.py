"""From a Redisson file to a Config."""

import os
import re
import ssl
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

from aiolocks.arguments import MAX_SECONDS
from aiolocks.config import document, keys, spring
from aiolocks.config.deployment import Config, group, under_sentinel
from aiolocks.config.endpoint import Endpoint
from aiolocks.config.options import TLS_OPTIONS, TLS_VERSIONS, connection_options, flag, suggestion, whole
from aiolocks.config.settings import MAX_OUTAGE_TIMEOUT
from aiolocks.config.urls import split_url
from aiolocks.errors import ConfigError

MAX_FILE_BYTES: Final = 256 * 1024

type Section = dict[str, object]


def load_file(path: str | os.PathLike[str]) -> Config:
    """Read a Redisson file: JSON if its name ends in .json, otherwise YAML, which may be Spring Boot's."""
    file = Path(path)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"it is larger than the limit of {MAX_FILE_BYTES // 1024} KiB")
        text = spring.redisson_part(content.decode("utf-8-sig"))
        return _config(document.parse(text, file.suffix.lower() == ".json"))
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text; save it as UTF-8"
    except OSError as error:
        problem = str(error.strerror)
    except (ConfigError, ValueError) as error:
        problem = str(error)
    # Raised out here to have no context: a parser's exception holds the text, passwords included.
    name = re.sub(r":/.*[@?].*", "://...", str(file), flags=re.DOTALL)  # a URL given for a path
    raise ConfigError(f"cannot use {name!r}: {problem}")


def _config(tree: object) -> Config:
    top = _section(tree, "the top level", (*keys.BLOCKS, *keys.AT_TOP, *keys.ANYWHERE))
    kinds = [kind for kind in keys.BLOCKS if kind in top]
    if not kinds:
        raise ConfigError(f"it has no server block; it needs one of {', '.join(keys.BLOCKS)}")
    if len(kinds) > 1:
        raise ConfigError(f"it has more than one server block: {' and '.join(kinds)}")
    kind = kinds[0]
    block = _section(top[kind], kind, (*keys.BLOCKS[kind], *keys.IN_BLOCK, *keys.ANYWHERE))
    own = _section(top.get("aiolocks"), "aiolocks", (*keys.OWN_SETTINGS, *keys.OWN_TLS))
    given = block | top | own
    return replace(_servers(kind, given), **_settings(given))


def _section(value: object, where: str, known: Collection[str]) -> Section:
    """Check a mapping's keys, and leave out the empty ones."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{where} must be a mapping of keys to values")
    for key, item in value.items():
        if key not in known:
            raise ConfigError(_unknown(key, item, where, known))
        if key in keys.REFUSED and item and not _is_default(key, item):
            raise ConfigError(f"{key} is not supported: {keys.REFUSED[key]}")
    return {key: item for key, item in value.items() if item not in (None, "")}


def _unknown(key: str, item: object, where: str, known: Collection[str]) -> str:
    homes = {"a server block": keys.IN_BLOCK, "the top level": (*keys.AT_TOP, *keys.BLOCKS), **keys.BLOCKS}
    for home, names in homes.items():
        if key in names:
            return f"key {key!r} belongs in {home}, not in {where}"
    if isinstance(item, dict) and (nested := item.keys() & keys.BLOCKS.keys()):
        return (
            f"{min(nested)} is nested in {document.quoted(key)}; give a file with only what is under that key"
        )
    hint = suggestion(key, known)
    if item is None and not hint:
        # In {password: a,b}, b is such a key.
        return f"a key with no value in {where} is unknown; a value with a comma in it needs quotes"
    return f"{document.quoted(key)} in {where} is unknown{hint}"


def _is_default(key: str, item: object) -> bool:
    name = item.get("class") if isinstance(item, dict) else None
    return isinstance(name, str) and bool(re.search(rf"(?i)\borg\.redisson\.\w+\.Default{key}$", name))


def _text(given: Section, key: str, default: str = "") -> str:
    value = given.get(key, default)
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be a single value; quote it if it starts with punctuation")
    return value


def _texts(given: Section, key: str) -> list[str]:
    value = given.get(key, [])
    if not isinstance(value, list):
        return [_text(given, key)]
    # Older Redisson releases wrote a single address as a list of one.
    if len(value) > 1 and not key.endswith(("Addresses", "Protocols")):
        raise ConfigError(f"{key} must be a single value; for several servers, use replicatedServersConfig")
    return [_text({f"each of {key}": item}, f"each of {key}") for item in value]


def _seconds(given: Section, key: str, default: str = "", lowest: int = 0) -> float:
    return whole(_text(given, key, default), f"{key}, in milliseconds,", lowest, MAX_SECONDS * 1000) / 1000


def _settings(given: Section) -> dict[str, Any]:
    patience = max(_seconds(given, "timeout", "3000"), _seconds(given, "connectTimeout", "10000"))
    settings: dict[str, Any] = {"outage_timeout": min(patience, MAX_OUTAGE_TIMEOUT)}
    if "lockWatchdogTimeout" in given:
        settings["watchdog_lease"] = _seconds(given, "lockWatchdogTimeout", lowest=100)
    if "slavesSyncTimeout" in given:
        settings["replica_timeout"] = _seconds(given, "slavesSyncTimeout", lowest=1)
    if not flag(_text(given, "checkLockSyncedSlaves", "true"), "checkLockSyncedSlaves"):
        settings["replicas"] = 0
    if "replicas" in given:
        settings["replicas"] = whole(_text(given, "replicas"), "replicas")
    if "restartGrace" in given:
        settings["restart_grace"] = _seconds(given, "restartGrace")
    settings["allow_eviction"] = flag(_text(given, "allowEviction", "false"), "allowEviction")
    settings["namespace"] = _text(given, "namespace", Config.namespace)
    return settings


def _servers(kind: str, given: Section) -> Config:
    data = {name: _text(given, name) for name in ("username", "password")}
    data |= {"db": _text(given, "database"), "client_name": _text(given, "clientName")}
    connection_options(data, tls=False)  # checked here, so that no address gets the blame
    tls = _tls(given)
    if not _texts(given, keys.BLOCKS[kind][0]):
        raise ConfigError(f"{kind} needs {keys.BLOCKS[kind][0]}")

    if kind != "sentinelServersConfig":
        listed = [each for key in keys.BLOCKS[kind] for each in _endpoints(given, key, data, tls)]
        if kind == "singleServerConfig":
            return group("single", listed)
        return group("cluster" if kind == "clusterServersConfig" else "replicated", listed)

    service = _text(given, "masterName")
    if not service:
        raise ConfigError(f"{kind} needs masterName")
    if not service.isprintable():
        raise ConfigError("masterName has a control or invisible character in it")
    login = {name: _text(given, f"sentinel{name.title()}") for name in ("username", "password")}
    sentinels = _endpoints(given, "sentinelAddresses", data | login | {"db": "0"}, tls)
    if len({each.connection_class for each in sentinels}) > 1 or not sentinels[0].port:
        raise ConfigError("sentinelAddresses must be all redis:// or all rediss://")
    secure = {name: value for name, value in sentinels[0].options.items() if name in TLS_OPTIONS}
    primary = Endpoint(service, 6379, sentinels[0].connection_class, connection_options(data, False) | secure)
    return under_sentinel(sentinels, service, primary)


def _endpoints(given: Section, key: str, shared: dict[str, str], tls: dict[str, str]) -> list[Endpoint]:
    endpoints = []
    for address in _texts(given, key):
        try:
            url = split_url(address)
            if url.settings:
                raise ConfigError(
                    f"a file gives {min(url.settings)} with a key of its own, not in an address"
                )
            endpoints.append(url.endpoint(shared | tls if url.tls else shared))
            if shared["db"] and whole(shared["db"], "the database") != endpoints[-1].db:
                raise ConfigError("the URL names a different database from the block")
        except ConfigError as error:
            raise ConfigError(f"for {key}, {error}") from None
    return endpoints


def _tls(given: Section) -> dict[str, str]:
    """The options that TLS addresses get. As in Redisson, only an address's scheme turns TLS on."""
    options = {name: _text(given, name) for name in keys.OWN_TLS}
    identify = "sslEnableEndpointIdentification"
    default = "STRICT" if flag(_text(given, identify, "true"), identify) else "CA_ONLY"
    mode = _text(given, "sslVerificationMode", default).strip().upper()
    if mode not in ("STRICT", "CA_ONLY", "NONE"):
        raise ConfigError("sslVerificationMode must be STRICT, CA_ONLY or NONE")
    options["ssl_cert_reqs"] = "none" if mode == "NONE" else "required"
    options["ssl_check_hostname"] = "" if mode == "STRICT" else "false"

    if protocols := _texts(given, "sslProtocols"):
        if not (usable := TLS_VERSIONS.keys() & protocols):
            raise ConfigError("sslProtocols must include TLSv1.2 or TLSv1.3")
        options["ssl_min_version"] = min(usable)
    if store := _text(given, "sslTruststore"):
        path = unquote(re.sub("^file:(//)?", "", store)) if store.startswith("file:") else store
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError:
            raise ConfigError(
                f"sslTruststore {path!r} is not a readable PEM file; export a Java keystore to PEM first"
            ) from None
        options["ssl_ca_certs"] = path
    return options
