"""The way of a live connection's clips from its legs to its outbox."""

import asyncio
from collections import deque
from collections.abc import Callable

from earwitness_core.messages import Clip
from earwitness_core.settings import AudioSettings
from streamer.clipping.crosstalk import CrosstalkFilter

_WAIT_S = 0.05
"""The longest that a clip waits for the same second of the other legs, whose keys and echo it may hold."""


class Dispatcher:
    """A leg's `source` is its first channel. `catch_up` makes every leg hand over the audio that it has gathered."""

    def __init__(self, audio: AudioSettings, send: Callable[[Clip], None], catch_up: Callable[[], None]) -> None:
        self.crosstalk = CrosstalkFilter(audio.channels, audio.blank_keypad_tones)
        self.unwatched: set[int] = set()
        """Legs that are heard only for their keys and echo. None of their audio is sent."""
        self._send, self._catch_up = send, catch_up
        self._reached: dict[int, int] = {}
        self._waiting: deque[tuple[Clip, int]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def add_leg(self, source: int) -> None:
        self._reached[source] = 0

    def put(self, clip: Clip, source: int) -> None:
        self._reached[source] = clip.end_sample
        if source not in self.unwatched:
            self._waiting.append((clip, source))
        while self._waiting and self._waiting[0][0].end_sample <= min(self._reached.values()):
            self._send_next()
        if not self._waiting:
            self._stop_waiting()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_WAIT_S, self._catch_up_and_flush)

    def flush(self) -> None:
        self._stop_waiting()
        while self._waiting:
            self._send_next()

    def _catch_up_and_flush(self) -> None:
        self._catch_up()
        self.flush()

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _send_next(self) -> None:
        self._send(self.crosstalk.clean(*self._waiting.popleft()))
