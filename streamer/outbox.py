"""One connection's clips on their way to NATS."""

import asyncio
from collections import Counter

import structlog
from nats.js import JetStreamContext

from earwitness_core.errors import BusError
from earwitness_core.messages import Clip
from streamer.media.gaps import as_gap
from streamer.publish import publish_clip

log = structlog.get_logger()

UNSENT_NOTE = "NATS did not take it in time"
MAX_WAITING_CLIPS = 130
"""Of each channel."""


class Outbox:
    """A live source cannot wait, so when this is full, further audio is dropped and reported as one gap."""

    def __init__(self, js: JetStreamContext) -> None:
        self._js = js
        self._waiting: asyncio.Queue[Clip | None] = asyncio.Queue()
        self._counts: Counter[int] = Counter()
        self._dropped: dict[int, Clip] = {}

    def put(self, clip: Clip) -> None:
        channel = clip.leg.channel
        if self._counts[channel] >= MAX_WAITING_CLIPS and clip.kind != "end":
            self._dropped.setdefault(channel, as_gap(clip, UNSENT_NOTE)).end_sample = clip.end_sample
            return
        for waiting in filter(None, (self._dropped.pop(channel, None), clip)):
            self._counts[channel] += 1
            self._waiting.put_nowait(waiting)

    def close(self) -> None:
        self._waiting.put_nowait(None)

    async def deliver(self) -> None:
        """Returns when it is closed and everything is stored."""
        while clip := await self._waiting.get():
            self._counts[clip.leg.channel] -= 1
            while True:
                try:
                    await publish_clip(self._js, clip)
                    break
                except BusError as error:
                    log.warning("clips are waiting for NATS", stream_id=clip.leg.stream_id, cause=str(error))
