"""A semaphore whose permits have names."""

from collections import Counter
from collections.abc import Coroutine, Iterable
from typing import Any

from aiolocks.arguments import UNSET, Duration
from aiolocks.awaitables import Answer, awaited
from aiolocks.claims.claim import Claim
from aiolocks.errors import LockError
from aiolocks.holds.claim_hold import PermitHold
from aiolocks.holds.hold import Hold
from aiolocks.primitives import guard
from aiolocks.primitives.guard import Guard, caller, mark_caller
from aiolocks.primitives.holdable import Holdable
from aiolocks.primitives.leased_permits import LeasedPermits
from aiolocks.primitives.options import Lease, Options, Wait
from aiolocks.protocol import inspection, layout, pools
from aiolocks.protocol.claims import GrantedItem
from aiolocks.records import Info
from aiolocks.sessions import Sessions


class _ItemHold(PermitHold):
    """One item of a pool."""

    __slots__ = ()

    @property
    def item(self) -> str:
        request, grant = self.claim.request, self.claim.token
        assert isinstance(request, pools.ItemRequest) and isinstance(grant, GrantedItem)
        return request.items[grant.index]

    def detachable(self) -> list[Claim]:
        raise LockError(f"{self.name!r} is a pool, whose holds cannot be detached", self.name)


class AnyItem(LeasedPermits):
    """The working side of a pool: a claim on whichever of `items` is free."""

    __slots__ = ("items",)

    hold_type = _ItemHold

    def __init__(self, sessions: Sessions, name: str, items: Iterable[str], options: Options) -> None:
        self.field, self.items = layout.field_of(layout.POOL, name), _read_items(items)
        Holdable.__init__(self, sessions, "pool", name, self.field, options)
        self.limit, self.weight = len(self.items), 1
        self.request = options.applied_to(pools.any_of(self.field, self.items))


def _read_items(items: Iterable[str]) -> tuple[str, ...]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"items must be a list of str, not {type(items).__name__}")
    listed = tuple(items)
    if not 0 < len(listed) <= pools.MOST_ITEMS:
        raise ValueError(f"items must have between 1 and {pools.MOST_ITEMS} items, not {len(listed)}")
    if strangers := [item for item in listed if not isinstance(item, str)]:
        raise TypeError(f"an item must be a str, not {type(strangers[0]).__name__}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"items has {Counter(listed).most_common(1)[0][0]!r} more than once")
    return listed


class Pool(Guard[AnyItem]):
    """Gives each holder one free item, as `hold.item`, in order of arrival. Make one with `client.pool`.

    No item has two holders, even while processes disagree about the list. A crash gives the item back.

    >>> async with client.pool("accounts", ["ann", "bo"]) as hold:
    ...     print(hold.item)
    ann
    """

    __slots__ = ()

    @property
    def items(self) -> tuple[str, ...]:
        """The items that it was made with."""
        return self._holdable.items

    @awaited
    def acquire(self, *, wait: Wait = UNSET, lease: Lease = UNSET) -> Coroutine[Any, Any, Hold]:
        """Take the first free item. Raises LockTimeoutError if none comes free within `wait`.

        >>> hold = await client.pool("accounts", ["ann", "bo"]).acquire(wait=5)
        >>> await hold.release()
        """
        return Answer(guard.acquire(self._holdable, mark_caller(self._holdable.options.owner), wait, lease))

    @awaited
    def try_acquire(
        self, *, wait: Duration | None = 0, lease: Lease = UNSET
    ) -> Coroutine[Any, Any, Hold | None]:
        """Like `acquire`, but gives None if every item is taken.

        >>> if hold := await client.pool("accounts", ["ann", "bo"]).try_acquire():
        ...     await hold.release()
        """
        owner = mark_caller(self._holdable.options.owner)
        return Answer(guard.try_acquire(self._holdable, owner, wait, lease))

    @awaited
    def release(self, hold_id: str | None = None) -> Coroutine[Any, Any, None]:
        """Release the caller's latest hold; or from any process the one with this id, once it has stopped.

        Raises NotOwnerError if there is no such hold.

        >>> accounts = client.pool("accounts", ["ann", "bo"])
        >>> hold = await accounts.acquire()
        >>> await accounts.release(hold.id)
        """
        return self._holdable.release(hold_id, caller(self._holdable))

    async def available(self) -> int:
        """How many of its items nobody has.

        >>> await client.pool("accounts", ["ann", "bo"]).available()
        2
        """
        calls = self._holdable.sessions.current(self.name).calls
        return await calls.run(pools.available(self._holdable.request))

    async def info(self) -> Info:
        """Who holds items, and who waits.

        >>> (await client.pool("accounts", ["ann", "bo"]).info()).holder_count
        0
        """
        calls = self._holdable.sessions.current(self.name).calls
        return await calls.run(inspection.info(self._holdable.request.field))
