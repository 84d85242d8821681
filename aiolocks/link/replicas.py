"""Decides how many replicas must confirm a write: every one that could be promoted.

A replica is *in step* while it confirms writes. Any other that the primary, the topology or an earlier
client knows of is a *suspect*: it may have been promoted, which would make this primary the wrong one. A
suspect goes on being counted, so that no write is confirmed, until it is excused:

| The suspect                            | With a majority to ask                  | With nobody to ask |
| -------------------------------------- | --------------------------------------- | ------------------ |
| is loading its data                    | at once                                 | at once            |
| has stopped, or cannot be promoted     | on the majority's word                  | at once            |
| is marked down                         | on the majority's word                  | after a pause      |
| is silent, cut off or slow             | on that word, if another one is in step | after a pause      |
| says that it, or another, was promoted | never, and nor is any other             | after a minute     |

The pause gives a load balancer or a DNS name the time to move to a new primary. It is recorded in Redis,
so that clients share it.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum, auto
from ipaddress import ip_address
from typing import NamedTuple

from hiredis import ReplyError

from aiolocks import clock
from aiolocks.clock import now
from aiolocks.errors import LockError
from aiolocks.link import handshake, refusals
from aiolocks.link.dialer import Contact
from aiolocks.link.failures import Loading, NotReady, Refused
from aiolocks.link.pipeline import Unconfirmed
from aiolocks.link.primary import Address, Primary, Report, Status
from aiolocks.link.query import query
from aiolocks.link.wire import Wire
from aiolocks.protocol import marks, replicas

type Info = dict[str, str]

_PAUSE = 7.0  # seconds; with the round of questions that ends it, under 8
_PROMOTED_PAUSE = 60.0  # a replica may have been detached for good, and the address will then never move
_REMEMBER = 600.0  # seconds for which a replica that never comes back is missed
_SILENT_LAG = 3  # replicas report each second, and INFO rounds the time since to whole seconds
_ANSWER_TIMEOUT = 0.25
_VOUCH_TIMEOUT = 1.0
_SHORT_WAIT = 1.5  # another failed WAIT and round of questions could take as long, on a busy client
_MOST_CALM = 30.0


class AskAgain(NotReady):
    """A pause has just ended, so what was learnt before its end is too old to act on."""


class _Standing(Enum):
    LOADING = auto()
    HARMLESS = auto()
    DOWN = auto()
    SILENT = auto()
    PROMOTED = auto()


class _Connected(NamedTuple):
    """A replica as its primary's INFO lists it."""

    online: bool
    offset: int
    lag: int


def _connected(info: Info) -> dict[Address, _Connected]:
    found: dict[Address, _Connected] = {}
    for line in handshake.replica_lines(info):
        address = line.get("ip", ""), int(line.get("port", 0))
        lag = 0 if "kvrocks_version" in info else int(line.get("lag", 0))  # there it counts writes
        replica = _Connected(line["state"] == "online", int(line.get("offset", 0)), lag)
        if address not in found or replica.lag < found[address].lag:  # its last connection may linger
            found[address] = replica
    return found


def follows(report: Report, primary: Info) -> bool:
    """Whether a server says that it is connected to this primary."""
    return (
        isinstance(report, dict)
        and report.get("master_link_status") == "up"
        and report.get("master_replid") == primary.get("master_replid")
    )


def status_of(error: Exception | None) -> Status:
    """What it shows that a server could not be asked."""
    if isinstance(error, Refused):
        return Status.REFUSED
    return Status.LOADING if isinstance(error, Loading) else Status.SILENT


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host in ("", "localhost")


def _judge_info(report: Info, primary: Info, listed: bool) -> _Standing:
    """Judge a suspect by its own INFO. A promotion moves a replication id to `master_replid2`."""
    if "master_replid2" in report and report["master_replid2"] == primary.get("master_replid"):
        return _Standing.PROMOTED
    if "1" in (report.get("loading"), report.get("async_loading"), report.get("master_sync_in_progress")):
        return _Standing.LOADING
    if report["role"] == "master":  # deposed or restarted; but an unlisted address may be anyone's
        return _Standing.HARMLESS if listed and "master_replid2" in report else _Standing.SILENT
    if listed and (not handshake.is_standby(report) or report.get("slave_priority") == "0"):
        return _Standing.HARMLESS
    return _Standing.SILENT


class ReplicaWatch:
    """What one link knows of one server's replicas. A new server gets a new watch."""

    def __init__(self) -> None:
        self.suspects: set[Address] = set()  # as of the last review
        self._awaited: set[Address] = set()  # the suspects that were not excused
        self._in_step: set[Address] = set()
        self._reviewed: set[Address] = set()  # those that were surely in step at the last review
        self._behind: set[Address] = set()  # connected, but they failed to confirm a write
        self._firewalled: set[Address] = set()  # they refused us while still connected to the primary
        self._silent_since: dict[Address, float] = {}
        self._shortfall: Unconfirmed | None = None
        self._last_offset = 0
        # One that is only slow would stall writes each time that it was counted again, so that backs off.
        self._calm, self._failed_at, self._readmitted_at = 1.0, 0.0, 0.0

    @property
    def has_changed(self) -> bool:
        """Whether a replica has come or gone since the last review."""
        return self._in_step != self._reviewed

    def failed(self, shortfall: Unconfirmed) -> None:
        """Note a write that too few confirmed. The next INFO shows which of them did not."""
        if self._readmitted_at:
            self._calm = min(4 * self._calm, _MOST_CALM) if now() - self._readmitted_at < 3 else 1.0
        self._shortfall, self._failed_at, self._readmitted_at = shortfall, now(), 0.0

    def confirmed(self) -> None:
        """Note that a write was confirmed, so every suspect that was still counted is back."""
        self._behind -= self._awaited
        for address in self._awaited:
            self._silent_since.pop(address, None)

    def observe(self, info: Info) -> int:
        """Take in the primary's INFO, and give the number of replicas that are in step."""
        connected, moment = _connected(info), now()
        if (shortfall := self._shortfall) is not None:
            ranked = sorted(self._in_step & connected.keys(), key=lambda a: connected[a].offset, reverse=True)
            for address in self._in_step.difference(ranked[: shortfall.confirmed]):
                self._behind.add(address)
                self._silent_since.setdefault(address, shortfall.asked_at)
            self._shortfall = None
        elif moment - self._failed_at > self._calm:
            caught_up = {
                a for a in self._behind & connected.keys() if connected[a].offset >= self._last_offset
            }
            if caught_up:
                self._behind, self._readmitted_at = self._behind - caught_up, moment
        self._behind &= connected.keys()
        self._last_offset = int(info.get("master_repl_offset", 0))

        in_step = {a for a, replica in connected.items() if replica.online and replica.lag < _SILENT_LAG}
        in_step -= self._behind
        for address in (self._in_step | connected.keys()) - in_step:
            lag = connected[address].lag if address in connected else 0
            self._silent_since.setdefault(address, moment - max(lag - 2, 0))
        for address in in_step:
            self._silent_since.pop(address, None)
        self._firewalled -= in_step
        self._in_step = in_step
        return len(in_step)

    async def review(self, contact: Contact, key: bytes) -> int:
        """Give the number of replicas that must confirm a write. The record is kept in the bucket `key`."""
        primary, wire, greeting, asked_at = contact
        info = greeting.info
        self.observe(info)
        in_step, connected = self._in_step, _connected(info)
        # One whose report is late may be silent already, as another client knows. The next beat looks again.
        self._reviewed = {address for address in in_step if connected[address].lag < _SILENT_LAG - 1}
        suspects = (connected.keys() | primary.replicas.keys()) - in_step
        if primary.vouch is None:
            suspects |= await self._share(primary, greeting, wire, key, suspects) - in_step
        else:
            suspects |= self._firewalled
        self._silent_since = {address: self._silent_since.get(address, now()) for address in suspects}

        timeout = _ANSWER_TIMEOUT + min(4 * greeting.round_trip, 0.5)
        reports = await self._ask(primary, suspects, timeout)
        # The topology may know a replica by another address than the primary does.
        aliases = {a for a in suspects - connected.keys() if follows(reports[a], info)}
        if len(aliases) <= len(connected.keys() - primary.replicas.keys()):
            suspects -= aliases
        standings = {a: self._judge(a, reports[a], primary, info) for a in suspects}
        if primary.vouch is None:
            await self._doubt_refusals(primary, reports, standings, info, timeout)

        excused = await self._excuse(primary, standings, asked_at, timeout)
        self.suspects, self._awaited = suspects, suspects - excused
        return len(in_step) + len(self._awaited)

    async def _share(
        self, primary: Primary, greeting: handshake.Greeting, wire: Wire, key: bytes, suspects: set[Address]
    ) -> set[Address]:
        """Pool what clients know in Redis, and give every replica that is missed."""
        ages = {address: self._age(address) for address in suspects | self._silent_since.keys()}
        silent = {address: age for address, age in ages.items() if address in suspects or age < _PAUSE}
        had_replicas = greeting.run_id is not None and greeting.info.get("repl_backlog_active") != "0"
        if not (had_replicas or self._in_step or silent):
            return set()
        server = marks.server_name(greeting.run_id)
        doubtful = self._in_step - self._reviewed
        command = replicas.record(key, server, self._reviewed, doubtful, silent, _PAUSE, _REMEMBER)
        (reply,) = await wire.ask([command])
        if isinstance(reply, ReplyError) and refusals.is_redirection(str(reply)):
            return set(silent)
        recorded = replicas.read_silences(handshake.checked(reply, primary.endpoint))
        for address, age in recorded.items():
            self._silent_since[address] = now() - max(age, self._age(address))
        return set(recorded)

    def _age(self, address: Address) -> float:
        return now() - self._silent_since[address] if address in self._silent_since else 0.0

    async def _ask(
        self, primary: Primary, addresses: Iterable[Address], timeout: float
    ) -> dict[Address, Report]:
        """Get each one's own INFO, unless the topology has it already, or it would make no difference."""

        async def ask(address: Address) -> Report:
            if (known := primary.replicas.get(address, Status.UNASKED)) is not Status.UNASKED:
                return known
            if primary.vouch is None and self._age(address) > _PROMOTED_PAUSE:
                return Status.SILENT
            # A remote primary's loopback is not ours, and whatever listens there must not get the password.
            if not address[1] or (_is_local(address[0]) and not _is_local(primary.endpoint.host)):
                return Status.SILENT
            try:
                async with clock.timeout(timeout):
                    outcome = await query(primary.endpoint.at(*address), [("INFO",)])
            except TimeoutError:
                return Status.SILENT
            return handshake.read_info(outcome[0]) if isinstance(outcome, list) else status_of(outcome)

        addresses = list(addresses)
        return (
            dict(zip(addresses, await asyncio.gather(*map(ask, addresses)), strict=True)) if addresses else {}
        )

    def _judge(self, address: Address, report: Report, primary: Primary, info: Info) -> _Standing:
        replica = _connected(info).get(address)
        syncing = replica is not None and not replica.online
        if isinstance(report, dict):
            self._firewalled.discard(address)
            standing = _judge_info(report, info, listed=address in primary.replicas)
            return _Standing.LOADING if syncing and standing is not _Standing.PROMOTED else standing
        # One that is loading shows as online, has confirmed nothing yet, and may be too busy to answer.
        if syncing or report is Status.LOADING or (replica is not None and not replica.offset and address[1]):
            return _Standing.LOADING
        if report is Status.DOWN:
            return _Standing.DOWN
        # A process that ends also closes its connection to the primary. Otherwise a firewall is refusing.
        if report is Status.REFUSED and replica is not None:
            self._firewalled.add(address)
        stopped = report is Status.REFUSED and address not in self._firewalled
        return _Standing.HARMLESS if stopped else _Standing.SILENT

    async def _doubt_refusals(
        self,
        primary: Primary,
        reports: dict[Address, Report],
        standings: dict[Address, _Standing],
        info: Info,
        timeout: float,
    ) -> None:
        """Behind NAT, the address that a primary gives for a live replica may refuse this client.

        So believe a refusal only from the primary's own host, or if another replica's address does answer.
        """
        unlisted = (a for a in standings if a not in primary.replicas and a[0] != primary.endpoint.host)
        if doubted := [address for address in unlisted if reports[address] is Status.REFUSED]:
            others = await self._ask(primary, self._in_step, timeout)
            if not any(follows(report, info) for report in others.values()):
                standings.update(dict.fromkeys(doubted, _Standing.SILENT))

    async def _excuse(
        self, primary: Primary, standings: dict[Address, _Standing], asked_at: float, timeout: float
    ) -> set[Address]:
        """Apply the table at the top of this module."""
        delays = {_Standing.LOADING: 0.0, _Standing.HARMLESS: 0.0}
        if primary.vouch is None:
            delays |= {_Standing.DOWN: _PAUSE, _Standing.SILENT: _PAUSE, _Standing.PROMOTED: _PROMOTED_PAUSE}
        elif _Standing.PROMOTED in standings.values():
            return set()
        else:
            delays[_Standing.DOWN] = 0.0
            if self._in_step:
                delays[_Standing.SILENT] = primary.news_delay

        # A delay must have been over before the questions were put, or their answers are too old.
        waited = (address for address, standing in standings.items() if standing in delays)
        ends = {
            a: delays[standings[a]] and self._silent_since.get(a, now()) + delays[standings[a]]
            for a in waited
        }
        last = max(ends.values(), default=0)
        if asked_at < last < now() + _SHORT_WAIT:
            await clock.sleep(last - now() + 0.002)
            raise AskAgain
        excused = {address for address, end in ends.items() if end <= asked_at}
        loading = {address for address in excused if standings[address] is _Standing.LOADING}
        if primary.vouch is None or excused == loading or await _vouched(primary.vouch, timeout):
            return excused
        return loading


async def _vouched(vouch: Callable[[], Awaitable[bool]], timeout: float) -> bool:
    with contextlib.suppress(NotReady, LockError, TimeoutError):
        async with clock.timeout(_VOUCH_TIMEOUT + 2 * timeout):
            return await vouch()
    return False
