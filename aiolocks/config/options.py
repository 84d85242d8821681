"""Connection options written as text, in a URL or a file. A message never quotes a secret."""

import dataclasses
import difflib
import inspect
import os
import re
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from redis.asyncio.connection import SSLConnection

from aiolocks.config.settings import Settings
from aiolocks.errors import ConfigError

PLAIN_OPTIONS: Final = ("username", "password", "db", "client_name")
TLS_OPTIONS: Final = (
    "ssl_ca_certs",
    "ssl_ca_path",
    "ssl_ca_data",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_min_version",
    "ssl_ciphers",
)
SETTING_TYPES: Final = {field.name: field.type for field in dataclasses.fields(Settings)}
TLS_VERSIONS: Final = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word, or nothing if no known one is near."""
    spellings = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=0.7)
    return f"; did you mean {spellings[near[0]]!r}?" if near else ""


def whole(text: str, what: str, lowest: int = 0, highest: int = 2**31 - 1) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or not lowest <= int(text.strip()) <= highest:
        raise ConfigError(f"{what} must be a whole number from {lowest} to {highest}")
    return int(text.strip())


def flag(text: str, what: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ConfigError(f"{what} must be true or false")
    return word in ("true", "yes", "on", "1")


def _duration(text: str, what: str) -> float:
    if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", text.strip()):
        raise ConfigError(f"{what} must be a number of seconds, such as 30 or 0.5")
    return float(text)


def _count_or_none(text: str, what: str) -> int | None:
    return None if text.strip().lower() == "none" else whole(text, f"{what}, unless it is none,")


_READERS: Final[dict[object, Callable[[str, str], object]]] = {
    str: lambda text, _: text,
    bool: flag,
    float: _duration,
    int | None: _count_or_none,
}


def client_settings(given: Mapping[str, str]) -> dict[str, Any]:
    """Check the client's own keywords, and turn them into values."""
    values: dict[str, Any] = {name: _READERS[SETTING_TYPES[name]](text, name) for name, text in given.items()}
    try:
        Settings(**values)
    except ValueError as error:
        raise ConfigError(f"in the URL, {error}") from None
    return values


def connection_options(given: Mapping[str, str], tls: bool) -> dict[str, Any]:
    """Check options and turn them into redis-py's keywords. An empty one is as good as absent."""
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    for name, value in options.items():
        if re.search("[\ud800-\udfff]", value):
            raise ConfigError(f"{name} is not valid UTF-8 (in a URL, write a % as %25)")
        if name in TLS_OPTIONS and not tls:
            raise ConfigError(f"{name} is set, but the address is not a TLS one; use rediss://")
    if not re.fullmatch("[!-~]*", options.get("client_name", "")):
        raise ConfigError("the client name must be ASCII with no spaces")
    options["db"] = whole(options.get("db", "0"), "the database")
    return options | _tls_options(options) if tls else options


def _tls_options(given: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: given[name] for name in TLS_OPTIONS if name in given}
    if unknown := options.keys() - inspect.signature(SSLConnection).parameters.keys():
        raise ConfigError(f"{min(unknown)} needs a newer redis-py than the one installed")

    if "ssl_certfile" in options:
        options.setdefault("ssl_keyfile", options["ssl_certfile"])
    elif "ssl_keyfile" in options:
        raise ConfigError("ssl_keyfile needs ssl_certfile too")
    for name in ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"):
        if path := options.get(name):
            kind, found = ("folder", os.path.isdir) if name == "ssl_ca_path" else ("file", os.path.isfile)
            if not (found(path) and os.access(path, os.R_OK)):
                # With a mistyped separator, the options that follow are part of this one.
                shown = re.split("[=\n]", path)[0]
                raise ConfigError(f"{name}: there is no readable {kind} at {shown!r}")
            options[name] = os.path.abspath(path)

    required = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if required not in ("required", "optional", "none"):
        raise ConfigError("ssl_cert_reqs must be required, optional or none")
    check_hostname = flag(options.get("ssl_check_hostname", str(required != "none")), "ssl_check_hostname")
    if check_hostname and required == "none":
        raise ConfigError("ssl_check_hostname cannot be true when ssl_cert_reqs is none")

    if version := options.get("ssl_min_version"):
        versions = TLS_VERSIONS | {str(known.value): known for known in TLS_VERSIONS.values()}
        if version not in versions:
            raise ConfigError("ssl_min_version must be TLSv1.2 or TLSv1.3")
        options["ssl_min_version"] = versions[version]
    return options | {"ssl_cert_reqs": required, "ssl_check_hostname": check_hostname}
