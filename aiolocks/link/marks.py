"""Notices that a server's data may have lost holds, and starts the grace in which their holders hear of it.

One mechanism serves a restart, a failover, an old snapshot, a flush and an eviction: each bucket carries a
mark that names its server. A client reads one mark on connecting, and scripts refuse a bucket that has
none. Whoever finds a mark missing, or another server's, marks every bucket with a grace, in which nothing is
granted, and tells the namespace's clients to check their holds.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hiredis import ReplyError

from aiolocks.clock import now
from aiolocks.config import Config, Endpoint
from aiolocks.link import refusals
from aiolocks.link.handshake import Greeting, checked
from aiolocks.link.wire import Command, Wire
from aiolocks.protocol import marks
from aiolocks.protocol.marks import Channels, Mark, Reading


class Unmarked(NamedTuple):
    """A bucket in which a script found no mark."""

    key: bytes
    asking: bool  # it is migrating to this server


class Grace(NamedTuple):
    """When one ends, on the client's clock, and whether it is for the whole server or only some buckets."""

    ends: float = 0.0
    everywhere: bool = True


def _is_redirected(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and refusals.is_redirection(str(reply))


class MarkKeeper:
    """One link's dealings with marks. `on_loss` is called once for each loss after the first contact."""

    def __init__(
        self,
        config: Config,
        channels: Callable[[bytes], Channels],
        has_holds: Callable[[], bool],
        on_loss: Callable[[], None],
    ) -> None:
        self._config, self._channels = config, channels
        self._has_holds, self._on_loss = has_holds, on_loss
        self.unmarked: Unmarked | None = None  # for the next `check` to look at
        self._server: bytes | None = None  # whose marks were last seen
        self._newest = 0  # the latest time of marking that has been seen there

    async def check(self, wire: Wire, endpoint: Endpoint, greeting: Greeting, keys: Sequence[bytes]) -> Grace:
        """See that `keys` are marked as this server's, and give the grace."""
        if endpoint.embedded:
            return Grace()
        server, asking = marks.server_name(greeting.run_id), list[Command]()
        candidates = list(keys)
        if (unmarked := self.unmarked) is not None:
            candidates.insert(0, unmarked.key)
        for key in candidates:  # the first that is not on its way to another node
            asking = [("ASKING",)] if unmarked == (key, True) else []
            *_, reply = await wire.ask([*asking, marks.read(key, self._channels(key))])
            if not _is_redirected(reply):
                break
        else:
            self.unmarked = None
            return Grace()

        reading = marks.read_reading(checked(reply, endpoint))
        mark = reading.mark
        if mark is None or server not in (mark.server, marks.UNKNOWN_SERVER):
            lost = not self._is_first_use(reading, server, greeting)
            grace = self._config.restart_grace if lost else 0
            mark = Mark(server, reading.time, lost, reading.time + round(grace * 1e6))
            # Others take the bucket that was read as proof that all are marked, so it comes last. The notice
            # is sent before, in case this client dies midway, and after, when the marks say what it does.
            others = [other for other in keys if other != key]
            notice = [*asking, marks.announce(key, mark, self._channels(key))] if lost else []
            writes = [*(marks.write(other, mark) for other in others), *asking, marks.write(key, mark)]
            replies = await wire.ask([*notice, *writes, *notice])
            # Another bucket's error, such as someone else's data in it, is left for its own users to meet.
            if not _is_redirected(reply := replies[-1 - len(notice)]):
                checked(reply, endpoint)
        self.unmarked = None
        self._note(server, mark.since)
        left = self._grace_left(mark, reading.time)
        if greeting.run_id is None and "uptime_in_seconds" in greeting.info:  # only this shows a restart
            return Grace(now() + max(left, self._config.restart_grace - greeting.uptime))
        # An eviction takes single buckets, and each of those enforces its own grace.
        ends, another = now() + left, next((other for other in keys if other != key), None)
        if left and another is not None:
            return Grace(ends, everywhere=not await self._is_intact(wire, another, server))
        return Grace(ends)

    async def _is_intact(self, wire: Wire, key: bytes, server: bytes) -> bool:
        """Whether a bucket has this server's mark, and no grace."""
        (reply,) = await wire.ask([self.reread(key)])
        if isinstance(reply, ReplyError):
            return False
        mark, time, _ = marks.read_reading(reply)
        return mark is not None and mark.server == server and not self._grace_left(mark, time)

    def inherit(self, other: MarkKeeper) -> None:
        self._server = self._server or other._server

    def reread(self, key: bytes) -> Command:
        """A command for when a notice may have been missed. Give its reply to `take_reading`."""
        return marks.read(key, self._channels(key))

    def take_reading(self, reply: list[Any]) -> float:
        """Give the seconds of grace that are left."""
        mark, time, _ = marks.read_reading(reply)
        if mark is None or self._server is None:
            return 0.0
        self._note(self._server, mark.since)
        return self._grace_left(mark, time)

    def take_notice(self, notice: marks.Notice) -> None:
        if self._server is not None:
            self._note(self._server, notice.since)

    def _is_first_use(self, reading: Reading, server: bytes, greeting: Greeting) -> bool:
        """Whether nobody can be holding anything here, so that no grace is needed."""
        if not reading.alone:
            return False
        if self._server is not None:
            return self._server == server and not self._has_holds()
        # Holders from before a restart or a promotion may not have found their way here yet.
        was_promoted = greeting.info.get("second_repl_offset", "-1") != "-1"
        return greeting.uptime >= self._config.watchdog_lease and not was_promoted

    def _grace_left(self, mark: Mark, time: int) -> float:
        """A client whose `restart_grace` is longer than the finder's keeps to its own."""
        if not mark.lost or time < mark.since:
            return 0.0
        ends = max(mark.grace_ends, mark.since + self._config.restart_grace * 1e6)
        return max(ends - time, 0) / 1e6

    def _note(self, server: bytes, since: int) -> None:
        if server != self._server or since > self._newest:
            first_contact = self._server is None
            self._server, self._newest = server, since
            if not first_contact:
                self._on_loss()
