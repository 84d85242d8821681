"""Keeps track of a server's outage, and reports it once as it begins and once as it ends."""

import logging
from collections.abc import Callable
from enum import Enum, auto

from aiolocks.clock import now
from aiolocks.link.failures import NotReady, WritesRefused
from aiolocks.link.pipeline import Unconfirmed
from aiolocks.link.request import READ, RELEASE, RENEWAL, Request

log = logging.getLogger("aiolocks")


class Health(Enum):
    """Whether a server can be used, and if not, what will show that it can."""

    UP = auto()
    DISCONNECTED = auto()  # until a connection is made
    UNCONFIRMED = auto()  # replicas do not confirm writes; until they confirm one
    READ_ONLY = auto()  # it refuses writes; until it takes one


class Outage:
    """An outage lasts through any number of failed tries, and through connections on which writes fail."""

    def __init__(
        self, timeout: float, on_begin: Callable[[str], None], on_end: Callable[[str, float], None]
    ) -> None:
        self.health = Health.UP
        self._timeout, self._on_begin, self._on_end = timeout, on_begin, on_end
        self._began = self.failed_at = 0.0
        self._logged = False
        self._reported = False

    @property
    def is_long(self) -> bool:
        """Whether it has lasted `outage_timeout`, so that new calls are not made to wait."""
        return self.health is not Health.UP and now() - self._began >= self._timeout

    def blocks(self, request: Request) -> bool:
        """Whether a request must wait for the end of an outage in which the server can be reached."""
        return request.kind != READ if self.health is Health.READ_ONLY else self.fails_fast(request)

    def fails_fast(self, request: Request) -> bool:
        if request.kind == READ:
            return self.is_long and self.health is Health.DISCONNECTED
        return self.is_long and request.kind not in (RELEASE, RENEWAL)

    def note(self, server: str, problem: NotReady, was_connected: bool) -> None:
        """Take a failure. A lost connection is not worth a warning unless the next try fails too."""
        health = Health.DISCONNECTED
        if isinstance(problem, Unconfirmed | WritesRefused):
            health = Health.UNCONFIRMED if isinstance(problem, Unconfirmed) else Health.READ_ONLY
        beginning, self.failed_at = self.health is Health.UP, now()
        if beginning or health is not Health.DISCONNECTED:
            self.health = health
        if beginning:
            self._began, self._reported = now(), was_connected
            if was_connected:
                self._on_begin(server)
        if not self._logged and not (beginning and was_connected and health is Health.DISCONNECTED):
            self._logged = True
            log.warning("Redis at %s is unavailable: %s", server, problem)

    def end(self, server: str) -> None:
        if self.health is not Health.UP:
            lasted, logged = now() - self._began, self._logged
            self.forget()
            if logged:
                log.warning("Redis at %s is available again, after %.1f s", server, lasted)
            if self._reported:
                self._on_end(server, lasted)

    def forget(self) -> None:
        """Stop following it: nobody is trying the server any more."""
        self.health, self._logged = Health.UP, False
