"""A Redlock's standing with each of its members, and the token that a majority of them agrees on."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from aiolocks.claims.ports import Outcome
from aiolocks.errors import ConfigError, LockError
from aiolocks.holds.claim_hold import ClaimHold
from aiolocks.holds.group_hold import give_back
from aiolocks.holds.ownership import Key
from aiolocks.primitives.lockable import PendingAcquire, PendingInTask
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.primitives.options import Term
from aiolocks.tasks import ignore

log = logging.getLogger("aiolocks")


class QuorumVotes:
    """Each member is in `bids`, `parts` or `errors`, or has not been asked."""

    def __init__(self, members: Sequence[NamedLock], key: Key) -> None:
        self.members, self._owner = members, key[1]
        self.quorum = len(members) // 2 + 1
        self.pending: dict[NamedLock, PendingAcquire] = {}
        self.parts: dict[NamedLock, ClaimHold] = {}
        self._offers: dict[NamedLock, int] = {}  # above every token that a Redlock has had its server record
        self.errors: dict[NamedLock, Exception] = {}
        self.token = 0
        self.warns = True  # not while a hold keeps asking
        self.agreed: dict[NamedLock, bool] = {}  # has it recorded `token`? False while it is being asked to
        self.on_change: Callable[[NamedLock], None] = ignore

    def ask(self, member: NamedLock, wait: float | None, lease: Term) -> None:
        self.errors.pop(member, None)
        try:
            request = self.pending[member] = member.begin_acquiring(self._owner, wait, lease)
        except LockError as error:
            self.errors[member] = error
        else:
            request.future.add_done_callback(partial(self._landed, member, request))

    def _landed(self, member: NamedLock, request: PendingAcquire, _: object) -> None:
        if self.pending.get(member) is not request:
            return
        del self.pending[member]
        try:
            if (part := request.take()) is not None:
                assert isinstance(part, ClaimHold)
                self.parts[member] = part
                # A hold that was re-entered may have served an earlier Redlock of the same owner's.
                self._offers[member] = (
                    part.claim.token + 1 if isinstance(request, PendingInTask) else part.token
                )
        except Exception as error:
            self.errors[member] = error.with_traceback(None)
            if isinstance(error, ConfigError) and self.warns:
                log.warning("A member of the Redlock %r cannot be used: %s", member.name, error)
        self.on_change(member)

    def agree(self) -> bool:
        """Choose a token, and have a majority record it. Says whether that is done.

        It is the greatest offer of a majority, which shares a server with any that recorded an earlier token,
        so it is greater. That majority is the one with the lowest offers: then if all of an odd number have
        granted, a majority has tokens as great already.
        """
        for member in [member for member, part in self.parts.items() if part.lost]:
            self._discard(member, None)
        if len(self.parts) < self.quorum:
            return False
        self.token = self.token or sorted(map(self._offers.__getitem__, self.parts))[self.quorum - 1]
        if sum(part.token >= self.token for part in self.parts.values()) >= self.quorum:
            return True
        for member, part in self.parts.items():
            if member not in self.agreed:
                self.agreed[member] = part.token >= self.token
                if not self.agreed[member]:
                    outcome = part.begin_recording(self.token)
                    outcome.add_done_callback(partial(self._recorded, member, self.agreed))
        return sum(self.agreed.values()) >= self.quorum

    def awaits_the_rest(self) -> bool:
        """Whether it has a majority, and the answers still to come could spare it the recording."""
        enough = 2 * self.quorum - 1  # more than there are, if their number is even
        return not self.token and self.quorum <= len(self.parts) < enough <= len(self.parts) + len(
            self.pending
        )

    def _recorded(self, member: NamedLock, agreed: dict[NamedLock, bool], outcome: Outcome) -> None:
        if agreed is self.agreed:
            if outcome.result() is True:
                self.agreed[member] = True
            else:
                self._discard(member, outcome.result() or None)
            self.on_change(member)

    def _discard(self, member: NamedLock, error: Exception | None) -> None:
        give_back([self.parts.pop(member)])
        self.token, self.agreed = 0, {}  # it must be the greatest of a majority held at one time
        if error is not None:
            self.errors[member] = error

    def let_go(self, keep: NamedLock | None = None) -> None:
        """Give back every part, and withdraw every request but that for `keep`."""
        for member in [member for member in self.pending if member is not keep]:
            self.pending.pop(member).abandon()
        give_back(self.parts.values())
        self.parts, self.agreed, self.token = {}, {}, 0
