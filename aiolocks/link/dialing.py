"""Open a TCP socket without the event loop's default executor.

asyncio resolves names in that executor, which the application may have filled, and which is shut when
the main thread ends. A client that must reconnect to renew its locks cannot wait for either.
"""

import asyncio
import contextlib
import errno
import socket
import threading
from typing import Any

from aiolocks.tasks import resolve

_NO_IPV6_HERE = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


async def dial(host: str, port: int) -> socket.socket:
    """Connect to the first of the host's addresses that accepts.

    Raises ConnectionRefusedError only if every address refused, and otherwise another OSError.
    """
    errors: list[OSError] = []
    unusable: list[OSError] = []
    for family, kind, protocol, _, address in await _look_up(host, port):
        try:
            with contextlib.ExitStack() as on_failure:
                sock = on_failure.enter_context(socket.socket(family, kind, protocol))
                sock.setblocking(False)
                await asyncio.get_running_loop().sock_connect(sock, address)
                on_failure.pop_all()
                return sock
        except OSError as error:
            (unusable if family == socket.AF_INET6 and error.errno in _NO_IPV6_HERE else errors).append(error)
    raise min(errors or unusable, key=lambda error: isinstance(error, ConnectionRefusedError))


async def _look_up(host: str, port: int) -> list[Any]:
    for family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError):
            socket.inet_pton(family, host)
            return [(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (host, port))]

    loop = asyncio.get_running_loop()
    answer: asyncio.Future[list[Any] | Exception] = loop.create_future()

    def ask_resolver() -> None:
        found: list[Any] | Exception
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except Exception as error:
            found = error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(resolve, answer, found)

    try:
        threading.Thread(target=ask_resolver, name="aiolocks resolver", daemon=True).start()
    except RuntimeError:  # no thread can start: the process is at its limit, or is exiting
        ask_resolver()
    found = await answer
    if isinstance(found, Exception):
        raise found
    return found
