"""Channels that an inbox listens to for a while, beside its own: those of other libraries' locks."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Final

from hiredis import ReplyError

from aiolocks.link import refusals
from aiolocks.link.wire import pack_command

log = logging.getLogger("aiolocks")

# An error does not say which command it answers. These two pings enclose ours, so that a refusal of one of
# them is never taken for a refusal of the inbox's own channels.
_BEGIN: Final = b"topics"
_END: Final = b"end of topics"
_NEWS: Final = (b"message", b"smessage", b"subscribe", b"ssubscribe")


class Topics:
    """Calls a channel's listeners for each message, and once subscribed, since one may have been missed.

    On a cluster it listens for both kinds of message, because publishers differ in which they send.
    """

    def __init__(self, sharded: bool, write: Callable[[bytes], None]) -> None:
        self._prefixes = (b"", b"S") if sharded else (b"",)
        self._write = write
        self._listeners: dict[bytes, list[Callable[[], None]]] = {}
        self._is_enclosed = self._has_warned = False
        self.is_used = False

    def add(self, channels: Iterable[bytes], listener: Callable[[], None]) -> None:
        self.is_used = True
        for channel in channels:
            self._listeners.setdefault(channel, []).append(listener)
        self._send(b"SUBSCRIBE", channels)

    def remove(self, channels: Iterable[bytes], listener: Callable[[], None]) -> None:
        for channel in channels:
            self._listeners[channel].remove(listener)
        unused = [channel for channel in channels if not self._listeners[channel]]
        for channel in unused:
            del self._listeners[channel]
        self._send(b"UNSUBSCRIBE", unused)

    def resubscribe(self) -> None:
        """Call this for each new connection."""
        self._is_enclosed = False
        self._send(b"SUBSCRIBE", self._listeners)

    def _send(self, verb: bytes, channels: Iterable[bytes]) -> None:
        if commands := [(prefix + verb, channel) for channel in channels for prefix in self._prefixes]:
            self._write(b"".join(map(pack_command, [(b"PING", _BEGIN), *commands, (b"PING", _END)])))

    def take(self, reply: Any) -> bool:
        """Deal with what came on the connection, if it concerns these channels, and say whether it did."""
        if isinstance(reply, ReplyError):
            if self._is_enclosed and refusals.is_forbidden(str(reply)) and not self._has_warned:
                self._has_warned = True
                log.warning("Locks that are shared with another library lack an ACL right: %s", reply)
            return self._is_enclosed
        kind, subject = reply[:2] if isinstance(reply, list) else (b"pong", reply)
        if kind == b"pong":
            if subject not in (_BEGIN, _END):
                return False
            self._is_enclosed = subject == _BEGIN
            return True
        if kind in _NEWS and subject in self._listeners:
            for listener in list(self._listeners[subject]):
                listener()
            return True
        return self._is_enclosed and kind in (b"subscribe", b"ssubscribe", b"unsubscribe", b"sunsubscribe")
