"""Every script, assembled from the files in `lua/`.

A line `-- include NAME` stands for that file, unless the script has it already. One that is indented
lasts only to the end of its Lua block, so that a script defines no more than each of its paths needs.
Comments and indentation are dropped, so each script keeps a list of where its lines came from.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

SOURCES: dict[bytes, bytes] = {}  # by SHA-1; each new connection loads those that its server lacks
NEED_A_MARK: set[bytes] = set()  # the scripts that include "marked"
_ORIGINS: dict[str, list[str]] = {}  # by SHA-1, the "file.lua:line" of each line


@cache
def _lines(name: str) -> list[str]:
    return files(__package__).joinpath(f"lua/{name}.lua").read_text("utf-8").splitlines()


def _read(name: str, included: set[str]) -> Iterator[tuple[str, str]]:
    """Give each line of a file's code, with its origin."""
    if name in included:
        return
    included.add(name)
    for number, line in enumerate(_lines(name), 1):
        code = line.strip()
        if code.startswith("-- include "):
            yield from _read(code.split()[2], included if line == code else set(included))
        elif code and not code.startswith("--"):
            yield code, f"{name}.lua:{number}"


def _register(*parts: str) -> bytes:
    lines = [line for part in parts for line in _read(part, set())]
    source = "".join(f"{code}\n" for code, _ in lines).encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest()
    SOURCES[sha.encode()], _ORIGINS[sha] = source, [origin for _, origin in lines]
    if "marked" in parts:
        NEED_A_MARK.add(sha.encode())
    return sha.encode()


def with_origins(error: str) -> str:
    """Put a file and a line in place of each line number in an error from one of our scripts."""
    sha = re.search(r"[0-9a-f]{40}", error)
    if sha is None or (origins := _ORIGINS.get(sha[0])) is None:
        return error
    return re.sub(r"@?user_script: ?(\d+)", lambda line: origins[int(line[1]) - 1], error)


# "marked" stops a script in a bucket that has lost its data, and "grace" until holders have heard of that.
ACQUIRE = _register("prelude", "marked", "grace", "acquire")
RELEASE = _register("release_alone", "prelude", "release")
RENEW = _register("prelude", "marked", "renew")
REFRESH = _register("prelude", "marked", "grace", "refresh")
AMEND = _register("prelude", "marked", "amend")
EVICT = _register("prelude", "evict")
FORWARD = _register("prelude", "forward")
INSPECT = _register("prelude", "inspect")
COUNT_LINES = _register("prelude", "marked", "count_lines")
PERMITS = _register("prelude", "marked", "permits")
LATCH = _register("prelude", "marked", "latch")
COUNTER = _register("prelude", "marked", "counter")
SWEEP = _register("prelude", "marked", "sweep")
READ_MARK = _register("prelude", "read_mark")
WRITE_MARK = _register("prelude", "write_mark")
ANNOUNCE = _register("announce")
REPLICAS = _register("prelude", "replicas")
POOL_ACQUIRE = _register("prelude", "marked", "grace", "pool_acquire")
LIMITER_ACQUIRE = _register("prelude", "marked", "grace", "limiter_acquire")
LIMITER = _register("prelude", "marked", "limiter")
ONCE_ACQUIRE = _register("prelude", "marked", "grace", "once_acquire")
ONCE_READ = _register("prelude", "once_read")
ONCE = _register("prelude", "marked", "once")
BARRIER_ACQUIRE = _register("prelude", "marked", "grace", "barrier_acquire")
BARRIER = _register("prelude", "marked", "barrier")
SHARES = _register("prelude", "marked", "shares")
PROBE = _register("probe")
REDISSON = _register("redisson_shortcuts", "foreign_prelude", "redisson", "foreign")
REDIS_PY = _register("foreign_prelude", "redis_py", "foreign")
