"""Pausing a stream by its id, in whichever process carries it."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal

import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.kv import KeyValue

from earwitness_core.audio import seconds
from earwitness_core.messages import NAME_PATTERN, Clip
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import TRANSIENT, bucket_entries, describe
from earwitness_core.settings import NatsSettings
from streamer.media.gaps import as_gap
from streamer.net.pacing import REST_S
from streamer.publish import open_bucket

log = structlog.get_logger()

PAUSED_NOTE = "the stream was paused"
Action = Literal["pause", "resume"]

_REMEMBERED_S = 86_400
_STORED_PAUSE = b'{"version": 1}'
_IN_FLIGHT_S = REST_S + 0.3
"""Audio that arrives this soon after a resume may have been spoken before it."""
_RESUME_REMEMBERED_S = 3600
_BYSTANDER_DELAY_S = 0.3
_ANSWER_S = 2


class Pauses:
    """A pause belongs to the id, so it holds for a stream that has yet to start, or that reconnects."""

    def __init__(self, client: Client, bucket: KeyValue) -> None:
        self._client, self._bucket = client, bucket
        self.paused_at: dict[str, float] = {}
        self.resumed_at: dict[str, float] = {}
        self.live: Counter[str] = Counter()
        self._unsaved: asyncio.Queue[str] = asyncio.Queue()
        self._replies: set[asyncio.Task[None]] = set()
        self._swept_at = time.time()

    async def request(self, stream_id: str, action: Action) -> bool:
        """Tells every process, and returns whether one of them carries the stream."""
        self._apply(stream_id, action)
        if self.live[stream_id]:
            with suppress(*TRANSIENT):
                await self._client.publish(subjects.control(stream_id, action))
            return True
        answer = await self._client.request(subjects.control(stream_id, action), timeout=_ANSWER_S)
        return bool(json.loads(answer.data)["live"])

    async def on_control(self, message: Msg) -> None:
        *_, stream_id, action = message.subject.split(".")
        answer: dict[str, object] = {"error": f"the subject is {subjects.control('<stream id>', 'pause')} or .resume"}
        if action in ("pause", "resume") and re.fullmatch(NAME_PATTERN, stream_id):
            self._apply(stream_id, "pause" if action == "pause" else "resume")
            answer = {"stream_id": stream_id, "paused": action == "pause", "live": self.live[stream_id] > 0}
        if message.reply:
            reply = asyncio.create_task(self._reply(message, answer), name="control reply")
            self._replies.add(reply)
            reply.add_done_callback(self._replies.discard)

    async def load(self) -> None:
        for entry in await bucket_entries(self._bucket):
            if entry.key not in self.resumed_at:
                self.paused_at.setdefault(entry.key, time.time())

    async def keep_saved(self) -> None:
        """Stores each change, so that a pause outlives a restart."""
        while stream_id := await self._unsaved.get():
            try:
                if stream_id in self.paused_at:
                    await self._bucket.put(stream_id, _STORED_PAUSE)
                else:
                    await self._bucket.delete(stream_id)
            except TRANSIENT as error:
                log.warning("a pause is not stored yet", stream_id=stream_id, cause=describe(error))
                await asyncio.sleep(1)
                self._unsaved.put_nowait(stream_id)
            self._unsaved.task_done()

    async def saved(self) -> None:
        await self._unsaved.join()

    def _apply(self, stream_id: str, action: Action) -> None:
        now, was_paused = time.time(), stream_id in self.paused_at
        if action == "pause":
            self.paused_at[stream_id] = now
        elif was_paused:
            self.resumed_at[stream_id] = now
            del self.paused_at[stream_id]
        if action == "pause" or was_paused:
            self._unsaved.put_nowait(stream_id)
        if self.live[stream_id] and was_paused != (action == "pause"):
            log.info("stream paused" if action == "pause" else "stream resumed", stream_id=stream_id)
        if now - self._swept_at > 60:
            self._swept_at = now
            for times, kept_s in ((self.paused_at, _REMEMBERED_S), (self.resumed_at, _RESUME_REMEMBERED_S)):
                for old in [name for name, at in times.items() if now - at > kept_s and not self.live[name]]:
                    del times[old]

    async def _reply(self, message: Msg, answer: dict[str, object]) -> None:
        if not answer.get("live"):
            await asyncio.sleep(_BYSTANDER_DELAY_S)  # a request takes the first reply, which should be the carrier's
        with suppress(*TRANSIENT):
            await self._client.publish(message.reply, json.dumps(answer).encode())


class PauseGate:
    """Every clip of one connection passes through it. A clip that may hold a moment of a pause leaves as a gap."""

    def __init__(self, pauses: Pauses, stream_id: str) -> None:
        self._pauses, self._stream_id = pauses, stream_id
        self._opened_at = time.time()
        self._passed_at: dict[int, float] = {}
        pauses.live[stream_id] += 1

    def __call__(self, clip: Clip) -> Clip:
        channel = clip.leg.channel
        # The clip holds what has arrived since the one before it.
        gathered_from, self._passed_at[channel] = self._passed_at.get(channel, self._opened_at), time.time()
        spoken_from = clip.leg.started_at.timestamp() + seconds(clip.start_sample)
        resumed_at = self._pauses.resumed_at.get(self._stream_id, 0.0)
        is_hidden = self._stream_id in self._pauses.paused_at or (
            resumed_at > self._opened_at and min(gathered_from - _IN_FLIGHT_S, spoken_from) < resumed_at
        )
        return as_gap(clip, PAUSED_NOTE) if is_hidden and clip.kind != "end" else clip

    def close(self) -> None:
        self._pauses.live[self._stream_id] -= 1
        if not self._pauses.live[self._stream_id]:
            del self._pauses.live[self._stream_id]


@asynccontextmanager
async def following_pauses(client: Client, settings: NatsSettings, stream_id: str = "*") -> AsyncIterator[Pauses]:
    pauses = Pauses(client, await open_bucket(client.jetstream(), subjects.PAUSES, settings, _REMEMBERED_S))
    subscription = await client.subscribe(subjects.control(stream_id), cb=pauses.on_control)
    await pauses.load()
    saving = asyncio.create_task(pauses.keep_saved(), name="save pauses")
    try:
        yield pauses
    finally:
        with suppress(*TRANSIENT):
            await subscription.unsubscribe()
            await asyncio.wait_for(pauses.saved(), 1)
        saving.cancel()
        await asyncio.wait([saving])
