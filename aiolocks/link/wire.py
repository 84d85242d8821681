"""One open connection: bytes go out at once, and replies come in through a callback.

redis-py connects, negotiates TLS and logs in. Its transport is then read directly, so that a write
needs no await and a reply that has arrived can be read without one.

This module alone uses private parts of redis-py's connection (`_reader`, `_writer`, `_connect` and
`_connection_arguments`), which is why pyproject.toml bounds redis-py's version.
"""

import asyncio
import contextlib
import os
import socket
import ssl
import time
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import hiredis
import redis.exceptions
from hiredis import ReplyError
from redis.asyncio.connection import Connection

from aiolocks.clock import now
from aiolocks.config import Endpoint
from aiolocks.errors import ConfigError
from aiolocks.link import refusals
from aiolocks.link.dialing import dial
from aiolocks.link.failures import Loading, LoginRefused, Unreachable, WrongCertificateName
from aiolocks.link.failures import NotReady as NotReady
from aiolocks.link.failures import Refused as Refused
from aiolocks.protocol.layout import Command as Command
from aiolocks.tasks import ignore, spawn

pack_command = cast(Callable[[Command], bytes], hiredis.pack_command)  # its stub allows one word only

_NAME_MISMATCH = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH


class Wire(asyncio.BufferedProtocol):
    """Calls `on_reply` with each reply (an error is a ReplyError), and `on_close` if the peer ends it."""

    def __init__(self, connection: Any) -> None:
        self.on_reply: Callable[[Any], None] = ignore
        self.on_close: Callable[[str], None] = ignore
        self.can_drain = False
        self.is_open = True
        self._connection = connection
        self._writer = connection._writer
        self._start()

    def _start(self) -> None:
        self._connection._writer = None  # ours to close from here on
        self._parser: Any = hiredis.Reader()
        self._buffer = memoryview(bytearray(65536))  # TLS fills slices of it, which must not be copies
        self._transport = self._writer.transport
        self._transport.set_protocol(self)
        self._descriptor = self._transport.get_extra_info("socket").fileno()
        self.can_drain = os.name == "posix" and self._transport.get_extra_info("sslcontext") is None

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._parser.feed(self._buffer, 0, nbytes)
        gets = self._parser.gets
        while (reply := gets()) is not False:
            self.on_reply(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        on_close = self.on_close
        self.close()
        on_close(f"the connection was lost ({exc or 'closed by the server'})")

    def drain(self) -> None:
        """Deliver the replies that have already arrived, without waiting for the loop to get to them."""
        with contextlib.suppress(OSError):
            while self.is_open and self.can_drain and (size := os.readv(self._descriptor, [self._buffer])):
                self.buffer_updated(size)

    async def ask(self, commands: Iterable[Command]) -> list[Any]:
        """Send commands on a wire that is not in use yet, and give their replies."""
        packed = [pack_command(command) for command in commands]
        replies: asyncio.Queue[Any] = asyncio.Queue()
        self.on_reply = replies.put_nowait
        self.on_close = lambda reason: replies.put_nowait(NotReady(reason))
        if self.is_open:
            self.write(b"".join(packed))
        answers: list[Any] = []
        while len(answers) < len(packed):
            if not self.is_open and replies.empty():
                raise NotReady("the connection was lost")
            answers.append(reply := await replies.get())
            if isinstance(reply, NotReady):
                raise reply
            if isinstance(reply, ReplyError) and (full := refusals.too_many_clients(str(reply))):
                raise full  # it is the only reply that will come
        return answers

    def close(self) -> None:
        self.on_reply = self.on_close = ignore
        if self.is_open:
            self.is_open = False
            self._stop()

    def _stop(self) -> None:
        self._transport.abort()

    def disown(self) -> None:
        """Let go of the socket without touching its event loop, which another process may share."""
        if self.is_open and os.name == "posix":
            nothing = os.open(os.devnull, os.O_RDWR)
            os.dup2(nothing, self._descriptor, inheritable=False)
            os.close(nothing)
        self.is_open = False


_EPOCH = time.time() - now()


def _real_time(fake_socket: Any) -> list[bytes]:
    """fakeredis's own TIME follows a test's frozen clock."""
    moment = _EPOCH + now()
    fake_socket._db.time = time.time()  # or a TTL set after this would count from when the script began
    return [b"%d" % part for part in divmod(int(moment * 1e6), 10**6)]


class EmbeddedWire(Wire):
    """The same over a fakeredis connection, which has no socket."""

    def _start(self) -> None:
        fake_socket = self._connection._sock
        fake_socket.time = partial(_real_time, weakref.proxy(fake_socket))
        self._reading = spawn(self._read(), "embedded reader")
        self._reading.add_done_callback(lambda _: self.connection_lost(None))

    async def _read(self) -> None:
        while True:
            try:
                reply = await self._connection.read_response(disable_decoding=True)
            except redis.exceptions.ResponseError as error:
                reply = ReplyError(str(error))
            except redis.exceptions.ConnectionError:
                return
            self.on_reply(reply)

    def write(self, data: bytes) -> None:
        try:
            self._writer.writelines([data])
        except redis.exceptions.ConnectionError:
            self._reading.cancel()

    def _stop(self) -> None:
        self._reading.cancel()

    def disown(self) -> None:
        self.is_open = False


async def open_wire(endpoint: Endpoint) -> Wire:
    """Connect and log in. Raises ConfigError where trying again cannot help, else NotReady."""
    try:
        wire = await _open(endpoint)
        if endpoint.spare_password:
            await _check_login(wire, endpoint)
        return wire
    except LoginRefused:
        if not endpoint.spare_password:
            raise
    return await _open(endpoint.with_spare_password())


async def _check_login(wire: Wire, endpoint: Endpoint) -> None:
    """Close the wire and raise LoginRefused if the server wants a password."""
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(wire.close)
        (reply,) = await wire.ask([("PING",)])
        if isinstance(error := refusals.explain(str(reply), str(endpoint)), LoginRefused):
            raise error
        on_failure.pop_all()


async def _open(endpoint: Endpoint) -> Wire:
    """A node announced by its IP address may have a certificate only for the name that the user gave."""
    try:
        return await _connect(endpoint, endpoint.host)
    except WrongCertificateName:
        if endpoint.given_host in (None, endpoint.host):
            raise
    return await _connect(endpoint, endpoint.given_host)


async def _connect(endpoint: Endpoint, certified_name: str | None) -> Wire:
    connection: Any = endpoint.connection()
    try:
        if type(connection)._connect is Connection._connect:  # TCP, and no way of its own to connect
            await _dial_for(connection, certified_name)
        await connection.connect()
        if not endpoint.embedded:
            await _check_unasked(connection._reader)
    except BaseException as error:
        await connection.disconnect(nowait=True)
        if isinstance(error, redis.exceptions.RedisError | OSError):
            raise _explain(endpoint, error) from None
        if isinstance(error, Exception):  # from a credential provider, say, whose words may be secret
            raise NotReady(f"connecting raised {type(error).__name__}") from None
        raise
    return EmbeddedWire(connection) if endpoint.embedded else Wire(connection)


async def _dial_for(connection: Any, certified_name: str | None) -> None:
    """Have redis-py go on from a connected socket, where it would resolve the name and connect."""
    arguments = dict(connection._connection_arguments())
    host, port = arguments.pop("host"), arguments.pop("port")
    if arguments.get("ssl"):
        arguments.setdefault("server_hostname", certified_name)
    arguments["sock"] = await dial(host, port)
    connection._connection_arguments = lambda: arguments


async def _check_unasked(reader: asyncio.StreamReader) -> None:
    """A server that turns a client away says why at once, perhaps before the wire has taken over."""
    reader.feed_eof()  # so that reading gives what has arrived, and does not wait
    if said := await reader.read():
        raise redis.exceptions.ConnectionError(said[:200].decode("ascii", "replace").strip("-\r\n"))


def _explain(endpoint: Endpoint, error: Exception) -> Exception:
    said = str(error).partition(", with args")[0]  # the arguments of AUTH are the password
    cause = error if isinstance(error, OSError) else error.__cause__ or error.__context__
    if isinstance(error, redis.exceptions.AuthenticationError):
        return LoginRefused(
            f"Redis at {endpoint} refused the login: check the user name and password ({said})"
        )
    if isinstance(cause, ssl.SSLCertVerificationError):
        problem = f"The TLS certificate of Redis at {endpoint} is not trusted: {cause.verify_message}"
        if cause.verify_code in _NAME_MISMATCH:
            return WrongCertificateName(f"{problem} Use the name that is on it, or ssl_check_hostname=false")
        return ConfigError(
            f"{problem}. Give its authority as ssl_ca_certs, or turn the check off with ssl_cert_reqs=none"
        )
    if isinstance(cause, ConnectionRefusedError):
        return Refused(f"{endpoint} refused the connection")
    if isinstance(cause, FileNotFoundError) and not endpoint.port:
        return Refused(f"there is no socket at {endpoint}")
    if isinstance(cause, OSError):
        # asyncio says "Connect call failed" whatever the errno is.
        from_system = cause.errno and not isinstance(cause, ssl.SSLError | socket.gaierror)
        reason = os.strerror(cause.errno or 0) if from_system else str(cause) or type(cause).__name__
        return Unreachable(f"{endpoint} cannot be reached: {reason}")
    if isinstance(error, redis.exceptions.BusyLoadingError):
        return Loading(f"LOADING {said}")
    if isinstance(meaning := refusals.explain(said, str(endpoint)), NotReady):
        return meaning
    if isinstance(error, redis.exceptions.ResponseError):
        return ConfigError(f"Redis at {endpoint} refused to set up the connection: {said}")
    return NotReady(said)
