"""Raw audio that another program publishes on `earwitness.audio.<id>`."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated, Literal

from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic import BaseModel, Field, Json, ValidationError

from earwitness_core.errors import EarwitnessError, InputError, describe_invalid
from earwitness_core.messages import NAME_PATTERN, Metadata
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import TRANSIENT
from streamer.connection import Connection
from streamer.intake import Intake
from streamer.media import codecs
from streamer.media.resample import MAX_CHANNELS, MAX_RATE, MIN_RATE
from streamer.net.pacing import BURST_S, Allowance

TOO_FAST_NOTE = "it was sent faster than ingest.max_speed"
REPLACED_NOTE = "another call took its id before its end"

_DECODERS = {"s16le": codecs.from_s16le, "f32le": codecs.from_f32le, "mulaw": codecs.from_mulaw}
_DECODERS["alaw"] = codecs.from_alaw


class _Headers(BaseModel):
    """The rate is never guessed: at a wrong one, real speech sounds fake."""

    rate: Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)]
    channels: Annotated[int, Field(ge=1, le=MAX_CHANNELS)] = 1
    format: Literal["s16le", "f32le", "mulaw", "alaw"] = "s16le"
    metadata: Json[Metadata] | None = None


def _read_headers(given: dict[str, str]) -> _Headers:
    try:
        return _Headers.model_validate(given | {"format": given.get("format", "s16le").lower()})
    except ValidationError as error:
        raise InputError(f"the header {describe_invalid(error)}") from None


class _Stream:
    def __init__(self, connection: Connection, headers: _Headers, max_speed: float) -> None:
        self.connection, self._headers, self._max_speed = connection, headers, max_speed
        self._allowance = Allowance(max_speed)
        self._repeats_metadata = False

    def continues_with(self, given: dict[str, str]) -> bool:
        """A later message may leave headers out. One that changes them, or drops repeated metadata, is a new call."""
        if not given:
            return True
        headers = _read_headers({"rate": str(self._headers.rate)} | given)
        if "metadata" not in given and self._repeats_metadata and "rate" in given:
            return False
        self._repeats_metadata |= "metadata" in given
        return all(getattr(headers, name) == getattr(self._headers, name) for name in given)

    def hear(self, payload: bytes) -> float:
        """Returns how long the sender should wait."""
        headers, leg_clock = self._headers, self.connection.leg()
        audio = codecs.as_channels(_DECODERS[headers.format](payload), headers.channels)
        duration_s = len(audio) / headers.rate
        if self._allowance.wait_s() * self._max_speed > BURST_S:
            leg_clock.skip(duration_s, TOO_FAST_NOTE)
        else:
            leg_clock.push(audio, headers.rate)
            self._allowance.spend(duration_s * headers.channels)
        return self._allowance.wait_s()


class NatsAudio:
    def __init__(self, client: Client, intake: Intake) -> None:
        self._client, self._intake = client, intake
        self._streams: dict[str, _Stream] = {}

    async def receive(self, message: Msg) -> None:
        stream_id, wait_s, answer = message.subject.rpartition(".")[2], 0.0, {}
        try:
            if message.data:
                wait_s = self._stream_of(stream_id, message).hear(message.data)
            elif stream_id in self._streams:
                self._streams[stream_id].connection.free_id(0)
                self._streams[stream_id].connection.drop(None)
        except EarwitnessError as error:
            answer = {"error": str(error)}
            if stream_id in self._streams:
                self._streams[stream_id].connection.fail(error)
            else:
                self._intake.complain("nats", "a stream's id or first headers are wrong; send a request to see why")
        if message.reply:
            self._intake.finish_later(self._reply(message.reply, answer, wait_s), "answer a sender")

    def _stream_of(self, stream_id: str, message: Msg) -> _Stream:
        lowered = ((name.lower(), value) for name, value in (message.headers or {}).items())
        given = {name: value for name, value in lowered if name in _Headers.model_fields}
        if stream := self._streams.get(stream_id):
            if stream.continues_with(given):
                return stream
            stream.connection.drop(REPLACED_NOTE)
        return self._open(stream_id, _read_headers(given))

    def _open(self, stream_id: str, headers: _Headers) -> _Stream:
        if not re.fullmatch(NAME_PATTERN, stream_id):
            raise InputError("a stream id is 1 to 128 letters, digits, '-' or '_'")
        connection = self._intake.connect("nats", partial(self._streams.pop, stream_id))
        connection.start(stream_id, headers.metadata or {})
        stream = self._streams[stream_id] = _Stream(connection, headers, self._intake.settings.ingest.max_speed)
        return stream

    async def _reply(self, subject: str, answer: dict[str, str], wait_s: float) -> None:
        await asyncio.sleep(wait_s)
        with suppress(*TRANSIENT):
            await self._client.publish(subject, json.dumps(answer).encode())


@asynccontextmanager
async def running_nats_audio(client: Client, intake: Intake) -> AsyncIterator[None]:
    subscription = await client.subscribe(subjects.audio(), cb=NatsAudio(client, intake).receive)
    await client.flush()
    try:
        yield
    finally:
        with suppress(*TRANSIENT):
            await subscription.unsubscribe()
