"""One connection through the proxy: its frames, and the faults that befall them."""

import asyncio
import collections
import socket
import struct
import time
from dataclasses import dataclass

from .host import HOST

SUBSCRIBING = (b"SUBSCRIBE", b"SSUBSCRIBE")
MESSAGES = (b"message", b"smessage", b"pmessage")


class Command(list):
    """A request as a list of bytes, with the number of its `connection` and of the `write` it came in.

    Writes that reach the proxy before it next reads count as one.
    """

    def __init__(self, words, connection, write):
        super().__init__(words)
        self.name = words[0].upper()
        self.connection, self.write = connection, write


def _parse(data, start):
    """The RESP value at `start` and where it ends. Raises ValueError if it has not all arrived."""
    line_end = data.index(b"\r\n", start)
    kind, line, end = data[start], data[start + 1 : line_end], line_end + 2
    if kind in b"$=!" and line != b"-1":
        stop = end + int(line)
        if len(data) < stop + 2:
            raise ValueError("incomplete")
        return data[end:stop], stop + 2
    if kind not in b"*>~%":
        return line, end
    items = []
    for _ in range(int(line) * (2 if kind in b"%" else 1)):
        item, end = _parse(data, end)
        items.append(item)
    return items, end


class Side(asyncio.Protocol):
    """A socket, which reports the whole frames of each read as (value, bytes), and its end as None."""

    def __init__(self, report):
        self.transport = None
        self._report, self._rest = report, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        data, start, frames = self._rest + data, 0, []
        while True:
            try:
                value, end = _parse(data, start)
            except ValueError:
                break
            frames.append((value, data[start:end]))
            start = end
        self._rest = data[start:]
        self._report(frames)

    def connection_lost(self, error):
        self._report(None)

    def reset(self):
        if self.transport and not self.transport.is_closing():
            no_linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self.transport.abort()


class Lane:
    """One direction. It carries bytes, and last a function that ends the connection, always in order."""

    def __init__(self, connection, direction, destination):
        self.broken = False
        self._connection, self._direction, self._destination = connection, direction, destination
        self._queue = collections.deque()
        self._timer = None

    def faults(self, kind):
        faults = self._connection.proxy.faults
        return [f for f in faults if f.kind == kind and f.covers(self._connection, self._direction)]

    def put(self, item):
        self.broken = self.broken or bool(self.faults("silence"))
        if not self.broken:
            self._queue.append((time.monotonic(), item))
            self.flush()

    def flush(self):
        transport = self._destination.transport
        if self._timer:
            self._timer.cancel()
        if transport is None or self.faults("hold"):
            return
        delay = sum(fault.seconds for fault in self.faults("delay"))
        while self._queue:
            arrived, item = self._queue[0]
            if (left := arrived + delay - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self.flush)
                return
            self._queue.popleft()
            if callable(item):
                item()
            elif not transport.is_closing():
                transport.write(item)


@dataclass
class Awaited:
    """A request whose replies are still to come."""

    replies: int
    trap: object


class Connection:
    def __init__(self, proxy, number):
        self.proxy, self.number = proxy, number
        self.subscriber = False
        self.open = True
        self.client, self.server = Side(self._from_client), Side(self._from_server)
        self._requests = Lane(self, "requests", self.server)
        self._replies = Lane(self, "replies", self.client)
        self._awaited = collections.deque()
        self._doomed = False
        self.dialling = asyncio.get_running_loop().create_task(self._dial())

    def is_among(self, only):
        return {"all": True, "subscribers": self.subscriber, "commands": not self.subscriber}[only]

    async def _dial(self):
        try:
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: self.server, HOST, self.proxy.server.port)
        except OSError:
            self._replies.put(self.reset)
        self._requests.flush()

    def reset(self):
        self.open = False
        self.dialling.cancel()
        self.client.reset()
        self.server.reset()

    def resume(self):
        for lane in (self._requests, self._replies):
            # TCP never delivers a stream with a gap in it.
            if lane.broken and not lane.faults("silence"):
                self.reset()
            lane.flush()

    def _from_client(self, frames):
        if frames is None:
            self.open = False
            self._requests.put(lambda: self.server.transport.close())
            return
        write, forwarded, answers = next(self.proxy.writes), [], []
        for words, data in frames:
            command = Command(words, self.number, write)
            self.proxy.commands.append(command)
            self.subscriber = self.subscriber or command.name in SUBSCRIBING
            trap = self.proxy.spring(command)
            replies = max(1, len(words) - 1) if command.name.endswith(b"SUBSCRIBE") else 1
            self._awaited.append(Awaited(replies, trap))
            if not (trap and trap.error):
                forwarded.append(data)
            answers += self._injected()
        self._send(self._requests, forwarded)
        self._send(self._replies, answers)

    def _from_server(self, frames):
        if frames is None:
            self._replies.put(lambda: self.client.transport.close())
            return
        passed = []
        for value, data in frames:
            if trap := self._answered(value, data):
                self._send(self._replies, passed)
                self._replies.put(self.reset)
                self._doomed = True
                trap.fired = True
            passed += [data, *self._injected()]
        self._send(self._replies, passed)

    def _answered(self, value, data):
        """Match a frame to its request. Return the trap, if any, that drops it."""
        published = self.subscriber and isinstance(value, list) and value and value[0] in MESSAGES
        if published or not self._awaited:
            return None
        request = self._awaited[0]
        request.replies -= 1
        if request.replies and not data.startswith(b"-"):
            return None
        self._awaited.popleft()
        if request.trap and data.startswith(b"-NOSCRIPT"):
            # The request did not run, so the trap waits for it to be sent again.
            self.proxy.traps.append(request.trap)
            return None
        return request.trap

    def _injected(self):
        """The made-up errors whose turn among the replies has come."""
        errors = []
        while self._awaited and (trap := self._awaited[0].trap) and trap.error:
            self._awaited.popleft()
            errors.append(f"-{trap.error}\r\n".encode())
            trap.fired = True
        return errors

    def _send(self, lane, parts):
        if parts and not self._doomed:
            lane.put(b"".join(parts))
