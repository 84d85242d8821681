"""The keywords of everything that can be held, and their checking."""

import math
from dataclasses import dataclass, replace
from typing import Any, Final, Literal, TypedDict

from aiolocks import arguments
from aiolocks.arguments import UNSET, Duration, Unset
from aiolocks.claims.attempt import Owner
from aiolocks.holds.ownership import lent
from aiolocks.protocol.resources import ResourceRequest

OnLost = Literal["cancel", "finish"]
type Wait = Duration | None | Unset
type Lease = Duration | None | Unset
type Term = float | None | Unset  # a lease that has been checked


class HoldOptions(TypedDict, total=False):
    """The keywords of a semaphore, and of every kind of lock."""

    wait: Duration | None  # for `async with`, and calls that omit it; None, the default, is for ever
    lease: Duration | None  # a fixed term; None, the default, is until released
    owner: Owner | None  # the task to act for, instead of the caller
    on_lost: OnLost  # "finish" lets a block run on after a loss
    label: str  # up to 1 KiB of any text, which others see as `Holder.label`
    max_hold: Duration | None  # it is stopped as a loss stops it, so that it has ended by this age


class LockOptions(HoldOptions, total=False):
    """The keywords of every kind of lock."""

    reentrant: bool  # False makes the caller's own hold count as busy
    at_least: Duration | None  # it stays taken this long, whatever becomes of its holder


@dataclass(slots=True)  # not frozen, which would treble the cost of making one
class Options:
    """Those keywords, checked. It may be shared, so it is never changed."""

    wait: float | None | Unset = UNSET
    lease: Term = UNSET
    owner: Owner | None = None
    stoppable: bool = True
    reentrant: bool = True
    at_least: float = 0.0
    label: str = ""
    max_hold: float = math.inf
    patient: bool = False  # a long wait is normal, as for a candidate for leader

    @property
    def go_with_claims(self) -> bool:
        """Whether any of these must go with each claim, even that of a composite's member."""
        return bool(self.label) or self.max_hold < math.inf or self.patient

    def applied_to[R: ResourceRequest](self, request: R) -> R:
        """Give a new request those of these that go with each of its claims."""
        if self is not DEFAULTS and self.go_with_claims:
            request.demand = request.demand.with_options(self.patient, self.label, self.max_hold)
        return request

    def within(self, whole: Options) -> Options:
        """A member's options, in a composite that has the options `whole`."""
        return replace(
            self,
            label=whole.label or self.label,
            max_hold=min(whole.max_hold, self.max_hold),
            patient=whole.patient or self.patient,
        )

    def block_wait(self) -> float | None:
        """How long `async with` waits."""
        if self.wait is not UNSET:
            return self.wait
        if self.at_least:
            raise ValueError(
                "With at_least, `async with` needs an explicit wait: 0 to skip a job that has been done "
                "elsewhere, or None to do it again as soon as it may be"
            )
        return None


DEFAULTS: Final = Options()


def read_options(given: HoldOptions, kind: Any = LockOptions) -> Options:
    """Check keywords, which must be among those of `kind`."""
    if not given:
        return DEFAULTS
    if not given.keys() <= kind.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(given.keys() - kind.__optional_keys__)!r}")
    return _read(**given)


def _read(
    wait: Wait = UNSET,
    lease: Lease = UNSET,
    owner: Owner | None = None,
    on_lost: OnLost = "cancel",
    reentrant: bool = True,
    at_least: Duration | None = None,
    label: str | None = None,
    max_hold: Duration | None = None,
) -> Options:
    if on_lost not in ("cancel", "finish"):
        raise ValueError(f"on_lost must be 'cancel' or 'finish', not {on_lost!r}")
    if owner is not None and not (hasattr(owner, "done") and hasattr(owner, "get_name")):
        raise TypeError(f"owner must be an asyncio.Task, not {type(owner).__name__}")
    if owner is not None:
        lent[id(owner)] = owner
    if not isinstance(reentrant, bool):
        raise TypeError(f"reentrant must be True or False, not {reentrant!r}")
    shortest = 0.0 if at_least is None else arguments.seconds(at_least, "at_least")
    longest = math.inf if max_hold is None else arguments.term(max_hold, "max_hold")
    if shortest > longest:
        raise ValueError(f"at_least is {shortest:g} s, which is more than max_hold, {longest:g} s")
    return Options(
        wait if wait is UNSET else read_wait(wait),
        read_lease(lease),
        owner,
        on_lost == "cancel",
        reentrant,
        shortest,
        "" if label is None else arguments.label(label),
        longest,
    )


def read_wait(wait: Wait, default: float | None | Unset = None) -> float | None:
    if wait is UNSET:
        return None if default is UNSET else default
    return None if wait is None else arguments.seconds(wait, "wait")


def read_lease(lease: Lease, default: Term = UNSET) -> Term:
    if lease is UNSET:
        return default
    return None if lease is None else arguments.term(lease)
