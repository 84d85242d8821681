"""One client in one event loop, from its first use to its closing.

A session makes the parts and wires them together, and runs the one background task that keeps time for
them. It is handed to none of them.

Closing stops every hold as a loss does, and releases each once nobody is working under it. A hold that is
still in use after a few seconds is never released under its user. If that user is a block or a thread, whose
end can be seen, the session stays behind to renew the hold until then. Otherwise it is left to lapse.
"""

import asyncio
import contextlib
import copy
import itertools
import secrets
from collections.abc import Callable, Collection
from functools import partial

from aiolocks import clock
from aiolocks.calls import Calls
from aiolocks.claims import leases
from aiolocks.claims.attempt import Claimant, Owner
from aiolocks.claims.census import Census
from aiolocks.claims.claim import HELD, LOST, Claim
from aiolocks.claims.foreign_sender import ForeignSender
from aiolocks.claims.leases import LeasePolicy
from aiolocks.claims.local_queue import LocalQueue, RelayQueue, Waiter
from aiolocks.claims.long_waits import LongWaits
from aiolocks.claims.sender import ScriptSender
from aiolocks.claims.watchdog import Watchdog
from aiolocks.clock import now
from aiolocks.config import Config
from aiolocks.deadlocks.detector import Party, detector_for
from aiolocks.errors import ClosedError
from aiolocks.events import Hook, report
from aiolocks.holds.claim_hold import ClaimHold
from aiolocks.holds.ownership import OwnershipTable
from aiolocks.holds.state import HoldState, Scope
from aiolocks.lifecycle import OPEN, Lifecycle, Phase
from aiolocks.link.link import Link
from aiolocks.protocol import claims as protocol
from aiolocks.protocol import layout
from aiolocks.protocol.deadlocks import NOTE_PREFIX
from aiolocks.protocol.resources import ResourceRequest
from aiolocks.records import EventKind, Info
from aiolocks.sweeper import Sweeper
from aiolocks.tasks import spawn
from aiolocks.topology.router import Router

MOST_QUEUED = 5000  # waiting claims in Redis; beyond that, one for each name

_HOLDERS_GET = 3.0  # seconds to let go, when closing
_RELEASES_GET = 2.0  # seconds to be answered, after that

type IsCloser = Callable[[Owner], bool]


class Session:
    """`has_client` says whether anybody could still use it. Without that and any claim, it closes itself."""

    def __init__(self, config: Config, place: str, on_event: Hook, has_client: Callable[[], object]) -> None:
        self.config = config
        self.loop = asyncio.get_running_loop()
        self.lifecycle = Lifecycle()
        self.table = OwnershipTable[HoldState]()
        self.closed_by_user = False

        client_id = secrets.token_hex(8).encode()
        new_id = map((client_id + b".%x").__mod__, itertools.count(1)).__next__
        self._watchdog = watchdog = Watchdog(config.watchdog_lease)
        self.renewed = watchdog.renewed
        self.router = Router(
            config,
            client_id,
            self._deliver,
            watchdog.recheck,
            partial(self._report_connection, "reconnect"),
            disconnected=partial(self._report_connection, "disconnect"),
            data_lost=lambda server: report(on_event, "data_lost", server),
            has_holds=self._has_holds,
        )
        self.sweeper = Sweeper(self.router)
        self.calls = Calls(self.router, self.sweeper, new_id)
        self.foreign = ForeignSender(self.router, self.calls)
        self.claimant = Claimant(
            loop=self.loop,
            lifecycle=self.lifecycle,
            new_id=new_id,
            origin=layout.origin(),
            sender=ScriptSender(self.router, self.calls),
            foreign_sender=self.foreign,
            scheduler=watchdog,
            relay_queue=RelayQueue(),
            queue=LocalQueue(MOST_QUEUED),
            outage_timeout=config.outage_timeout,
            on_event=on_event,
            queued={},
        )
        self._census = Census(self.router, [self.claimant.relay_queue, self.claimant.queue])
        self._long_waits = LongWaits(self.claimant.queued, self._inspect)
        self.scope = Scope(self.claimant, self.table, self.router.flush)
        self._party = Party(client_id, place, self.claimant, self.calls, watchdog.claims, self.table.asking)
        self._detector = detector_for(self.loop)
        self._detector.join(self._party)

        self._has_client = has_client
        self._closers: list[IsCloser] = []
        self._loop_is_ending = False
        self._step = max(min(0.25, config.watchdog_lease / 16, config.outage_timeout / 8), 0.005)
        self._ticked, self._beaten = now(), now() - 0.75
        self._closing = asyncio.Event()
        self.task = spawn(self._run(), "watchdog")

    def _report_connection(self, kind: EventKind, server: str, absence: float = 0) -> None:
        # The end of `asyncio.run` cancels the tasks that keep connections, which is no outage.
        if not self._loop_is_ending and not self.task.cancelling():
            report(self.claimant.on_event, kind, server, seconds=absence)

    def _has_holds(self, link: Link) -> bool:
        """Whether a holder behind this link is at work, or still stopping."""
        links, claims = self.router.links, self._watchdog.claims.values()
        return any(claim.state in (HELD, LOST) and links[claim.request.bucket] is link for claim in claims)

    def policy(self, lease: float | None) -> LeasePolicy:
        return self.renewed if lease is None else leases.fixed(lease)

    def holds(self) -> list[ClaimHold]:
        """Every hold that stands on a claim."""
        listeners = [claim.listener for claim in self._watchdog.claims.values()]
        return [listener for listener in listeners if isinstance(listener, ClaimHold)]

    def hold_of(self, claim_id: bytes) -> ClaimHold | None:
        claim = self._watchdog.claims.get(claim_id)
        return claim.listener if claim is not None and isinstance(claim.listener, ClaimHold) else None

    async def waits_of(self, field: bytes, holder_ids: Collection[str]) -> dict[str, tuple[str, ...]]:
        """Ask some holders of a resource, wherever they are, which locks they are waiting for."""
        return await self._detector.ask(self._party, field, holder_ids)

    @property
    def data_losses(self) -> int:
        """Changes whenever a server is found to have lost data."""
        return sum(link.data_losses for link in self.router.all_links())

    @property
    def is_busy(self) -> bool:
        """Whether it holds or awaits anything."""
        return bool(self._watchdog.claims) or not all(link.idle for link in self.router.all_links())

    def close(self, is_closer: IsCloser) -> None:
        """Begin to close. The holds of whoever `is_closer` need not be waited for."""
        self.closed_by_user = True
        self._closers.append(is_closer)
        self._stop("the client was closed")

    async def wait_closed(self) -> None:
        """Wait until it has closed, or has nothing left to do but outlast somebody's work."""
        while not self.task.done() and not (self.lifecycle.phase is Phase.DRAINING and self._watchdog.claims):
            with contextlib.suppress(TimeoutError):
                async with clock.timeout(0.05):
                    await asyncio.wait([self.task])

    def abandon(self) -> None:
        """Leave everything as it is in Redis: it belongs to a parent process, or to a stopped loop."""
        self.lifecycle.phase = Phase.ABANDONED
        self.router.disown()

    def _deliver(self, message: bytes) -> None:
        if message.startswith(NOTE_PREFIX):
            self._detector.receive(self._party, message)
            return
        for claim_id, news in protocol.read_message(message):
            if (claim := self._watchdog.claims.get(claim_id)) is not None:
                claim.hear(news)

    # The one task.

    async def _run(self) -> None:
        while self.lifecycle.phase is OPEN:
            await self._pause(self._step)

        await self._pause(0)  # tasks that were cancelled together with this one get to clean up
        began = now()
        self.sweeper.sweep_on_closing()
        while self._release_unused() and now() < began + _HOLDERS_GET:
            await self._pause(max(0.002, (now() - began) / 10))
        await self._finish_sending()
        if self._keep_only_guards():
            self.lifecycle.phase = Phase.DRAINING
            while self._keep_only_guards():
                await self._pause(0.02)
            await self._finish_sending()

        self.lifecycle.phase = Phase.CLOSED
        self._watchdog.stop()
        self._detector.leave(self._party)
        if tasks := self.router.close():
            with contextlib.suppress(TimeoutError):
                async with clock.timeout(1):
                    await asyncio.wait(tasks)
        await asyncio.sleep(0)  # sockets close in the next turn

    async def _pause(self, seconds: float) -> None:
        try:
            if self.lifecycle.phase is not OPEN:
                await clock.sleep(seconds)
            else:
                with contextlib.suppress(TimeoutError):
                    async with clock.timeout(seconds):
                        await self._closing.wait()
        except asyncio.CancelledError:  # `asyncio.run` is ending, and waits for this task
            self._loop_is_ending = True
            self._stop("the event loop is shutting down")
        moment = now()
        # A stall of the loop is no silence of the server's.
        self.router.tick(min(moment - self._ticked, 2 * self._step))
        self._ticked = moment
        self._watchdog.tick()
        self._detector.tick()
        self.claimant.relay_queue.report_holders()
        self._census.tick()
        self.sweeper.delete_receipts()
        if moment - self._beaten >= 4 * self._step and self.lifecycle.phase is not Phase.CLOSING:
            self._beaten = moment
            self._beat()

    def _beat(self) -> None:
        if not self._has_client() and not self.is_busy:
            self._stop("the client was dropped")
            return
        if self.router.beat(needed=bool(self._watchdog.claims)):
            self.sweeper.sweep()
        self._probe_for_lines()
        self._long_waits.check()
        self.table.prune()

    def _inspect(
        self, request: ResourceRequest, on_answer: Callable[[Info | Exception, float], None]
    ) -> None:
        (self.foreign if request.is_foreign else self.claimant.sender).inspect(request, on_answer)

    def _probe_for_lines(self) -> None:
        """Callers behind a local holder have asked the server nothing, so ask for them if it is away."""
        links = self.router.links
        if any(link.failing for link in set(links)):
            for line in self.claimant.relay_queue.lines.values():
                request = next(iter(line)).request
                if links[request.bucket].failing:
                    self._inspect(request, partial(_fail_those_still_in, line, list(line)))

    # Closing.

    def _stop(self, reason: str) -> None:
        if self.lifecycle.phase is not OPEN:
            return
        self.lifecycle.phase = Phase.CLOSING
        self._closing.set()
        for queue in self.claimant.relay_queue, self.claimant.queue:
            for field in list(queue.lines):
                queue.fail(field, ClosedError(reason.capitalize()))
        for claim in list(self._watchdog.claims.values()):
            if isinstance(claim.listener, HoldState):
                claim.listener.lose(reason, claim.valid_until)
            else:
                claim.listener.on_failed(ClosedError(reason.capitalize()))

    def _release_unused(self) -> bool:
        """Release every hold that nobody is working under, and say whether others remain."""
        for claim in list(self._watchdog.claims.values()):
            if not self._is_in_use(claim):
                claim.end(linger=True)
        return bool(self._watchdog.claims)

    def _is_in_use(self, claim: Claim) -> bool:
        if not isinstance(hold := claim.listener, HoldState):
            return False
        if hold.is_guarding():
            return True
        if any(group.reason is None for group in hold.groups):  # a Redlock that can spare it
            return False
        if (owner := hold.owner) is not None and not owner.done():
            return not any(is_closer(owner) for is_closer in self._closers)
        return hold.has_handle() and not self._loop_is_ending  # it may have been passed to another task

    def _keep_only_guards(self) -> bool:
        """Leave to lapse every hold whose user's end cannot be awaited, and say whether others remain."""
        for claim in list(self._watchdog.claims.values()):
            hold = claim.listener
            if not isinstance(hold, HoldState) or not (
                hold.outlasts_thread() if self._loop_is_ending else hold.is_guarding()
            ):
                claim.forget()
        return bool(self._watchdog.claims)

    async def _finish_sending(self) -> None:
        deadline = now() + _RELEASES_GET
        self.sweeper.delete_receipts()
        while not all(link.idle for link in self.router.all_links()) and now() < deadline:
            await self._pause(0.001)


def _fail_those_still_in(line: dict[Waiter, None], waiters: list[Waiter], answer: object, _: float) -> None:
    if isinstance(answer, Exception):
        for waiter in waiters:
            if waiter in line:
                waiter.on_failed(copy.copy(answer))
