"""Every script, assembled from the `.lua` files beside this module."""

from __future__ import annotations

import hashlib
import re
from importlib.resources import files

SOURCES: dict[bytes, bytes] = {}  # by SHA-1; each new connection loads those that its server lacks


def _read(name: str, included: set[str]) -> str:
    """Give a file's code, with the first `-- include NAME` line for each name replaced by that file's."""
    if name in included:
        return ""
    included.add(name)
    text = files(__package__).joinpath(f"{name}.lua").read_text("utf-8")
    text = re.sub(r"(?m)^ *-- include (\w+)$", lambda line: _read(line[1], included), text)
    return re.sub(r"(?m)^ *(--.*\n)?", "", text)


def _register(*parts: str) -> bytes:
    source = "".join(_read(part, set()) for part in parts).encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    SOURCES[sha] = source
    return sha


ACQUIRE = _register("prelude", "acquire")
RELEASE = _register("prelude", "release")
RENEW = _register("prelude", "renew")
REFRESH = _register("prelude", "refresh")
AMEND = _register("prelude", "amend")
EVICT = _register("prelude", "evict")
INSPECT = _register("prelude", "inspect")
PERMITS = _register("prelude", "permits")
LATCH = _register("prelude", "latch")
COUNTER = _register("prelude", "counter")
SWEEP = _register("prelude", "sweep")
PROBE = _register("probe")
