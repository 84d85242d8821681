"""The hold of a Redlock."""

from aiolocks.claims.claim import Claim
from aiolocks.claims.ports import Outcome
from aiolocks.clock import call_later, now
from aiolocks.errors import LockError
from aiolocks.holds.group_hold import GroupHold
from aiolocks.holds.ownership import Key
from aiolocks.holds.state import Ending, HoldState, Scope
from aiolocks.primitives.composites.votes import QuorumVotes
from aiolocks.primitives.named_lock import NamedLock
from aiolocks.tasks import ignore

_WIDEN_AFTER = 0.2
_WIDEN_WAIT = 5.0


class QuorumHold(GroupHold):
    """Held while a majority of its members are. It keeps asking for the others."""

    __slots__ = ("_ends_at", "_votes")

    def __init__(self, scope: Scope, name: str, votes: QuorumVotes, key: Key, stoppable: bool) -> None:
        super().__init__(scope, name, list(votes.parts.values()), key, stoppable)
        self.token, self._votes = votes.token, votes
        self._ends_at = max(part.claim.ends_at for part in votes.parts.values())
        votes.agreed, votes.warns = {}, False
        votes.on_change = self._vote_changed
        for member in votes.members:
            if member not in votes.parts and member not in votes.pending:
                self._vote_changed(member)

    def _spare(self) -> int:
        return len(self._parts) - self._votes.quorum

    def _may_linger(self) -> int:
        return len(self._votes.members) - self._votes.quorum

    def _vote_changed(self, member: NamedLock) -> None:
        if (part := self._votes.parts.get(member)) is None:
            call_later(self.scope.claimant.loop, _WIDEN_AFTER, self._widen, member)
        else:
            self._add(part)
            if part.count == 1:  # or members that join one after another could outlast `max_hold` for ever
                part.claim.end_by(self._ends_at)
            if part.lost:
                self.part_changed(part)

    def _widen(self, member: NamedLock) -> None:
        if remaining := self.remaining:
            self._votes.ask(member, _WIDEN_WAIT, None if self.renews() else remaining)

    def part_changed(self, part: HoldState) -> None:
        if part not in self._parts:
            return
        if self.reason is None and self._spare() == 0:
            deadline = now() if part.reason is None else part.deadline
            self.lose(f"it no longer has a majority: {part.reason or 'a member was released'}", deadline)
        elif self.reason is None or not part.count:
            (member,) = (member for member, voting in self._votes.parts.items() if voting is part)
            del self._votes.parts[member]
            self._remove(part)
            if part.count:
                part.leave()  # as a release, since it may be one of the majority that `at_least` keeps taken
            self._vote_changed(member)

    def _end(self, how: Ending) -> Outcome | None:
        self._votes.parts = {}
        self._votes.let_go()
        self._votes.on_change = ignore
        return super()._end(how)

    def detachable(self) -> list[Claim]:
        raise LockError("The hold of a RedLock cannot be detached: one client adopts", self.name)
