"""Take over what `hold.detach` gave up."""

from __future__ import annotations

from aiolocks import arguments
from aiolocks.engine import tickets
from aiolocks.engine.attempt import Attempt, Owner
from aiolocks.engine.claim_hold import PermitHold
from aiolocks.engine.group_hold import MultiHold, give_back
from aiolocks.engine.hold import Hold
from aiolocks.engine.home import Home
from aiolocks.engine.terms import Want
from aiolocks.primitives.holdable import OnLost, running_task
from aiolocks.primitives.multi_lock import MultiLock
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.scripts import layout


async def adopt(
    home: Home, parts: list[tickets.Part], owner: Owner | None, lease: float | None, on_lost: OnLost
) -> Hold:
    engine, owner = home.engine(), owner or running_task()
    holds: list[Hold] = []
    locks: list[NamedLock] = []
    try:
        for part in parts:
            lock = NamedLock(
                home, "read_lock" if part.weight == 1 else "write_lock", part.name, on_lost=on_lost
            )
            field, weight = (
                layout.field_of(part.kind, part.name),
                b"%d" % arguments.integer(part.weight, "permits", 1),
            )
            want, at_least = (
                Want("adopted", field, weight, weight),
                arguments.seconds(part.at_least, "ticket"),
            )
            claim = await Attempt(
                engine, want, engine.terms(lease), 0, owner, at_least, (b"adopt", part.claim_id)
            ).claimed()
            if part.kind == layout.SEMAPHORE:
                holds.append(PermitHold(claim, (field, owner), lock._stops))
            else:
                holds.append(lock._land(claim, (field, owner)))
            locks.append(lock)
    except BaseException:
        give_back(holds)
        raise
    if len(holds) == 1:
        return holds[0]
    multi = MultiLock(*locks)
    return MultiHold(
        engine, multi.name, holds, (multi._subject, owner), multi._table(engine), locks[0]._stops
    )
