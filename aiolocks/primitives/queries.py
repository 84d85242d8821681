"""Reading what Redis knows of a name, or of a whole namespace."""

import asyncio
import fnmatch
import re
from collections.abc import AsyncIterator, Iterable
from functools import partial

from aiolocks import arguments
from aiolocks.protocol import inspection, layout
from aiolocks.records import Info
from aiolocks.sessions import Sessions

_BUCKETS_AT_ONCE = 16


async def named(sessions: Sessions, name: str) -> list[Info]:
    """Everything in use under a name. Each kind of primitive has names of its own."""
    return await _in_use(sessions, [layout.field_of(kind, name) for kind in layout.KINDS])


async def waits_of_holders(sessions: Sessions, infos: Iterable[Info]) -> dict[str, tuple[str, ...]]:
    """By a holder's id, the locks that it is itself waiting for. It asks each holder's client."""
    session, letters = sessions.current(), {kind: letter for letter, kind in layout.KINDS.items()}
    answers = await asyncio.gather(
        *(
            session.waits_of(
                layout.field_of(letters[info.kind], info.name), [each.id for each in info.holders]
            )
            for info in infos
            if info.holders and info.kind in ("lock", "semaphore", "pool")
        )
    )
    return {holder: names for answer in answers for holder, names in answer.items()}


async def scan(sessions: Sessions, pattern: str) -> AsyncIterator[Info]:
    arguments.text(pattern, "pattern")
    matches = re.compile(fnmatch.translate(pattern)).match
    for first in range(0, layout.BUCKETS, _BUCKETS_AT_ONCE):
        cursors: dict[int, bytes | None] = dict.fromkeys(range(first, first + _BUCKETS_AT_ONCE))
        seen: set[bytes] = set()  # a scan may give a field twice
        while cursors:
            calls = sessions.current().calls
            reads = [
                calls.run_on_bucket(bucket, partial(inspection.scan, cursor=at))
                for bucket, at in cursors.items()
            ]
            pages = list(map(inspection.read_scan, await asyncio.gather(*reads)))
            cursors = {bucket: at for bucket, (at, _) in zip(cursors, pages, strict=True) if at is not None}
            stored = {field for _, fields in pages for field in fields}
            wanted = [field for field in stored - seen if matches(layout.name_of(field))]
            seen.update(wanted)
            for info in await _in_use(sessions, wanted):
                yield info


async def _in_use(sessions: Sessions, fields: Iterable[bytes]) -> list[Info]:
    calls = sessions.current().calls
    infos = await asyncio.gather(*(calls.run(inspection.info(field)) for field in fields))
    return [info for info in infos if info.holder_count or info.waiter_count or info.value is not None]
