"""URLs. In a malformed one any part may be a piece of the password, so messages name parts, not values."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final
from urllib.parse import parse_qsl, unquote

from redis.asyncio.connection import Connection, SSLConnection, UnixDomainSocketConnection

from aiolocks.config.deployment import Config, under_sentinel
from aiolocks.config.embedded import memory_endpoint
from aiolocks.config.endpoint import Endpoint
from aiolocks.config.options import (
    PLAIN_OPTIONS,
    SETTING_TYPES,
    TLS_OPTIONS,
    client_settings,
    connection_options,
    suggestion,
    whole,
)
from aiolocks.errors import ConfigError

MAX_URL_LENGTH: Final = 65536

_TCP: Final = ("redis", "rediss", "valkey", "valkeys")
_UNIX: Final = ("unix", "redis+uds", "valkey+uds")
_SENTINEL: Final = tuple(f"{scheme}+sentinel" for scheme in _TCP)
_SCHEMES: Final = (*_TCP, *_UNIX, *_SENTINEL, "memory")

_SENTINEL_OPTIONS: Final = ("sentinel_username", "sentinel_password")
# These tune redis-py's own pools and connections, so one URL can serve it and us.
_IGNORED_OPTIONS: Final = (
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_read_size", "timeout"),
    *("retry_on_timeout", "retry_on_error", "health_check_interval", "max_connections", "protocol"),
    *("decode_responses", "encoding", "encoding_errors", "legacy_responses", "lib_name", "lib_version"),
)
_ESCAPING: Final = "in a password or option, write @ / ? # & as %40 %2F %3F %23 %26"


@dataclass(frozen=True, repr=False)
class Url:
    """A URL taken apart.

    `settings` has the client's own keywords. `options` has the rest of the query, the login and, except
    under Sentinel, the database.
    """

    scheme: str
    hosts: str
    path: str
    options: Mapping[str, str]
    settings: Mapping[str, Any]

    @property
    def tls(self) -> bool:
        return self.scheme.partition("+")[0] in ("rediss", "valkeys")

    def endpoint(self, shared: Mapping[str, str] | None = None) -> Endpoint:
        """The one server this names. Its own options win over the `shared` ones."""
        options = {**(shared or {}), **self.options}
        if self.scheme in _TCP:
            return _tcp_endpoint(self.hosts, 6379, options, self.tls)
        if self.scheme not in _UNIX:
            raise ConfigError(f"a {self.scheme}:// URL cannot stand for one server here; use redis://")
        if self.hosts or not self.path.strip("/"):
            raise ConfigError(f"a socket's URL looks like {self.scheme}:///path/to/redis.sock")
        path = _name(self.path, "the socket's path")
        return Endpoint(path, 0, UnixDomainSocketConnection, connection_options(options, tls=False))


def parse_url(text: str) -> Config:
    url = split_url(text)
    if url.scheme == "memory" and ("@" in text or url.options):
        raise ConfigError("a memory:// URL takes only a name and the client's own keywords")
    return replace(_deployment(url), **url.settings)


def _deployment(url: Url) -> Config:
    if url.scheme in _SENTINEL:
        return _sentinel(url)
    if url.scheme != "memory":
        return Config("single", (url.endpoint(),))
    return Config("single", (memory_endpoint(_name((url.hosts + url.path).rstrip("/"), "the name")),))


def split_url(text: str) -> Url:
    if len(text) > MAX_URL_LENGTH:
        raise ConfigError(f"the URL is longer than the limit of {MAX_URL_LENGTH} characters")
    text = text.strip()
    if not text.isprintable():
        raise ConfigError("the URL has a control or invisible character in it")
    parts = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]{0,30})://([^/?#]*)(.*)", text)
    if not parts:
        raise ConfigError("a URL must start with a scheme, as in redis://localhost:6379 or memory://")
    scheme, authority, tail = parts[1].lower(), parts[2], parts[3]
    if scheme not in _SCHEMES:
        hint = suggestion(scheme, _SCHEMES) or "; use redis, rediss, unix, redis+sentinel or memory"
        raise ConfigError(f"unknown URL scheme {scheme!r}{hint}")
    if "#" in tail or ("@" in tail and (authority or scheme not in _UNIX)):
        raise ConfigError(f"the URL has a # in it, or an @ after a / or ?; {_ESCAPING}")

    login, _, hosts = authority.rpartition("@")
    username, _, password = login.partition(":")
    path, _, query = tail.partition("?")
    pairs = [("username", _unquote(username)), ("password", _unquote(password))]
    if scheme in _TCP:
        pairs.append(("db", path.strip("/")))
    pairs += _query(query, _SENTINEL_OPTIONS if scheme in _SENTINEL else ())
    options: dict[str, str] = {}
    for name, value in pairs:
        _set_once(options, name, value)
    settings = client_settings({name: options.pop(name) for name in SETTING_TYPES if name in options})
    return Url(scheme, hosts, path, options, settings)


def _query(query: str, extra: tuple[str, ...]) -> list[tuple[str, str]]:
    known = (*PLAIN_OPTIONS, *TLS_OPTIONS, *SETTING_TYPES, *_IGNORED_OPTIONS, *extra)
    pairs = parse_qsl(query, keep_blank_values=True, errors="surrogateescape")
    after_password = False
    for position, (name, value) in enumerate(pairs, 1):
        if name not in known:
            if after_password:
                raise ConfigError(f"query option {position} of the URL is unknown; {_ESCAPING}")
            shown = repr(name) if value and re.fullmatch(r"[\w-]{1,40}", name) else position
            hint = "; for TLS, use rediss://" if name in ("ssl", "tls") else suggestion(name, known)
            raise ConfigError(f"query option {shown} of the URL is unknown{hint}")
        after_password |= name.endswith("password")
    return [(name, value) for name, value in pairs if name not in _IGNORED_OPTIONS]


def _set_once(options: dict[str, str], name: str, value: str) -> None:
    if value and options.setdefault(name, value) != value:
        raise ConfigError(f"the URL gives two different values for {name}")


def _unquote(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _name(text: str, what: str) -> str:
    """Read a part that later messages will show."""
    if re.search("[&=]", text):
        raise ConfigError(f"{what} has & or = in it; options follow a ?")
    name = _unquote(text)
    if not name.isprintable():
        raise ConfigError(f"{what} has a control or invisible character in it")
    return name


def _is_host(host: str) -> bool:
    with suppress(ValueError):
        if host.startswith("["):
            return bool(ipaddress.IPv6Address(host[1:-1]))
        return bool(re.fullmatch(r"[\w.-]{1,253}", host) and host.encode("idna"))
    return False


def _tcp_endpoint(address: str, default_port: int, options: Mapping[str, str], tls: bool) -> Endpoint:
    if "," in address:
        raise ConfigError("the URL has several hosts; pass a list of URLs, or use redis+sentinel://")
    parts = re.fullmatch(r"(\[[^\]]*\]|[^:\[]*)(?::([^:]*))?", address)
    if parts and not parts[1]:
        raise ConfigError("the URL has no host")
    if not parts or not _is_host(parts[1]):
        raise ConfigError("the URL's host is not a name or an IP address (IPv6 goes in square brackets)")
    port = default_port if parts[2] is None else whole(parts[2], "the URL's port", 1, 65535)
    host = parts[1].strip("[]").replace("%25", "%") if parts[1].startswith("[") else parts[1].lower()
    return Endpoint(
        host, port, SSLConnection if tls else Connection, connection_options(options, tls), given_host=host
    )


def _sentinel(url: Url) -> Config:
    service, _, db = url.path.strip("/").partition("/")
    if not service:
        raise ConfigError(f"the URL names no service, as in {url.scheme}://host:26379/mymaster")
    service = _name(service, "the service name")
    data = {name: value for name, value in url.options.items() if name not in _SENTINEL_OPTIONS}
    _set_once(data, "db", db)
    own = data | {name: url.options.get(f"sentinel_{name}", "") for name in ("username", "password", "db")}
    sentinels = tuple(_tcp_endpoint(host.strip(), 26379, own, url.tls) for host in url.hosts.split(","))
    primary = Endpoint(service, 6379, sentinels[0].connection_class, connection_options(data, url.tls))
    return under_sentinel(sentinels, service, primary)
