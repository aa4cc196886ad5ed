"""How fast a peer may send, and how often its socket is read."""

import asyncio
import math
import time
from collections.abc import Callable

BURST_S = 60.0
LEAST_FRAME_S = 0.005
"""The least that a frame counts against the rate limit, so that empty frames are limited too."""
REST_S = 0.5
"""Waking for each 20 ms packet would cost more than all the work on it. So a socket is left unread for this long,
or until its audio is due to complete a clip."""
_LEAST_WAIT_S = 0.1
_ROUND_S = 0.05


def rest_s(due_in_s: float) -> float:
    """All sockets wake in the same rounds, so that clips reach each later stage together, and share its overhead."""
    now = time.monotonic()
    due, latest = math.ceil((now + due_in_s) / _ROUND_S), math.floor((now + REST_S) / _ROUND_S)
    return min(due, latest) * _ROUND_S - now


class Allowance:
    """A token bucket: a burst, and then `speed` seconds of audio a second."""

    def __init__(self, speed: float) -> None:
        self._speed, self._left_s, self._at = speed, BURST_S, time.monotonic()

    def wait_s(self) -> float:
        """How long until the peer is within its allowance again."""
        now = time.monotonic()
        self._left_s, self._at = min(BURST_S, self._left_s + (now - self._at) * self._speed), now
        return max(0.0, -self._left_s / self._speed)

    def spend(self, audio_s: float) -> None:
        self._left_s -= max(audio_s, LEAST_FRAME_S)


class Pacer:
    """For a TCP peer, which loses nothing by sending too fast: it is only read more slowly."""

    def __init__(self, transport: asyncio.Transport, speed: float, due_in_s: Callable[[], float]) -> None:
        self._transport, self._allowance, self._due_in_s = transport, Allowance(speed), due_in_s
        self._loop, self._is_resting = asyncio.get_running_loop(), False

    async def after_frame(self, audio_s: float) -> None:
        if not self._is_resting:
            self._is_resting = True
            self._loop.call_soon(self._rest)  # once the frames that came together are handled
        self._allowance.spend(audio_s)
        if wait_s := self._allowance.wait_s():
            await asyncio.sleep(max(wait_s, _LEAST_WAIT_S))

    def _rest(self) -> None:
        self._is_resting = False
        if self._transport.is_reading() and (due_in_s := self._due_in_s()) > 0:
            self._transport.pause_reading()
            self._loop.call_later(rest_s(due_in_s), self._transport.resume_reading)
