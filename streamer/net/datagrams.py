"""A UDP socket that is read in rounds."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from streamer.net.pacing import rest_s

Peer = tuple[str, int]

_RECEIVE_BUFFER = 4 << 20
_LARGEST_DATAGRAM = 65_535
_BUSY_FROM, _MOST_AT_ONCE = 80, 1000
_LEAST_REST_S = 0.02


def bind_udp(host: str, port: int) -> socket.socket:
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    bound = socket.socket(family, kind)
    try:
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    bound.setblocking(False)
    return bound


class DatagramReader:
    def __init__(
        self, bound: socket.socket, receive: Callable[[bytes, Peer], None], due_in_s: Callable[[], float]
    ) -> None:
        self._due_in_s = due_in_s
        self._socket, self._receive, self._loop = bound, receive, asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self.port: int = bound.getsockname()[1]
        with suppress(OSError):  # BSD refuses a size that Linux would cap
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        self._loop.add_reader(bound, self._wake)

    def drain(self) -> int:
        """Hands over what is waiting, and returns how many datagrams that was."""
        for count in range(_MOST_AT_ONCE):
            try:
                data, peer = self._socket.recvfrom(_LARGEST_DATAGRAM)
            except OSError:
                return count
            self._receive(data, peer[:2])
        return _MOST_AT_ONCE

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            if self._timer:
                self._timer.cancel()
            self._loop.remove_reader(self._socket)
            self._socket.close()

    def _wake(self) -> None:
        self._loop.remove_reader(self._socket)
        self._round()

    def _round(self) -> None:
        count = self.drain()
        if self._socket.fileno() < 0:
            return
        if not count:
            self._loop.add_reader(self._socket, self._wake)
        else:  # a busy port might overflow its buffer during a long rest
            wait_s = rest_s(self._due_in_s()) if count < _BUSY_FROM else 0.0
            self._timer = self._loop.call_later(max(_LEAST_REST_S, wait_s), self._round)
