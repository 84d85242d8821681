"""Sends the calls that `protocol` builds, and hands back their decoded answers."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiolocks.errors import LockError
from aiolocks.link.request import READ, WRITE, Request
from aiolocks.protocol import layout
from aiolocks.protocol.call import UNFINISHED, Call, Effect
from aiolocks.protocol.layout import Command
from aiolocks.sweeper import Sweeper
from aiolocks.tasks import resolve
from aiolocks.topology.router import Router


class Calls:
    """Everything that a client asks of Redis, other than the steps of its own claims."""

    def __init__(self, router: Router, sweeper: Sweeper, new_id: Callable[[], bytes]) -> None:
        self._router, self._sweeper, self._new_id = router, sweeper, new_id
        self._loop = asyncio.get_running_loop()

    def send[T](self, call: Call[T], on_answer: Callable[[T | Exception, float], object]) -> None:
        """Run a call to its end. `on_answer` gets the answer or the error, and when it was last sent."""
        bucket = layout.bucket_of(call.field)
        request_id = self._new_id() if call.effect is Effect.WRITES_ONCE else None

        def answered(request: Request, reply: Any) -> None:
            if isinstance(reply, Exception):
                if isinstance(reply, LockError) and call.field[:1] != layout.NONE:
                    reply.name = layout.name_of(call.field)
                on_answer(reply, 0.0)
                return
            if request_id is not None and request.copies == 1:
                self._sweeper.acknowledge(bucket, request_id)
            if (answer := call.decode(reply)) is UNFINISHED:
                self.send(call, on_answer)
            else:
                on_answer(answer, request.sent_at)

        command = call.command(self._router.keys[bucket], request_id)
        self._router.send(Request(bucket, command, READ if call.effect is Effect.READS else WRITE, answered))

    async def run[T](self, call: Call[T]) -> T:
        """Give a call's answer, or raise its error. Cancelling the caller does not stop the call."""
        future: asyncio.Future[T | Exception] = self._loop.create_future()
        self.send(call, lambda answer, _: resolve(future, answer))
        return _unless_error(await future)

    async def run_on_bucket(self, bucket: int, build: Callable[[bytes], Command]) -> Any:
        """Give the raw reply to a plain command, which `build` makes from the bucket's key."""
        future = self._loop.create_future()
        command = build(self._router.keys[bucket])
        self._router.send(Request(bucket, command, READ, lambda _, reply: resolve(future, reply)))
        return _unless_error(await future)


def _unless_error[T](answer: T | Exception) -> T:
    if isinstance(answer, Exception):
        raise answer
    return answer
