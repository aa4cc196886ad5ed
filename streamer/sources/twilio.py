"""Twilio Media Streams."""

import asyncio
import base64
import binascii
import hmac
from collections import defaultdict
from typing import Annotated, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from earwitness_core.errors import InputError
from earwitness_core.messages import STALLED_NOTE
from earwitness_core.settings.ingest import TwilioSettings
from streamer.connection import AGENT, CALLER, LEG_METADATA, Connection
from streamer.intake import Intake
from streamer.media.codecs import from_mulaw
from streamer.net.access import same_secret
from streamer.net.endpoints import INTAKE, admit, parse, websocket

_RATE = 8000
_TIMESTAMP_SLACK_S = 0.015
_LONGEST_LOSS_S = 0.2
_LONGEST_JUMP_S = 3600
_INSTRUCTIONS = ("stream_id", "caller_track")
_NEVER_KEPT = ("digits", "token")
_MOST_GATHERED_FRAMES = 40
"""Under a second, so that the tracks of a backlog stay in step, and each shows the other's keys and echo."""


class _Format(BaseModel):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sampleRate: Annotated[int, Field(ge=_RATE, le=_RATE)] = _RATE
    channels: Annotated[int, Field(ge=1, le=1)] = 1


class _Start(BaseModel):
    streamSid: str = ""
    callSid: str = ""
    tracks: list[str] = []
    mediaFormat: _Format = _Format()
    customParameters: dict[str, str | int | float | bool | None] | None = None


class _Media(BaseModel):
    track: Literal["inbound", "outbound", "inbound_track", "outbound_track"] = "inbound"
    timestamp: Annotated[float, Field(ge=0, le=1e11)] | None = None
    payload: str


class _Message(BaseModel):
    """A `dtmf` message's digit is not a field, so it goes no further than the parser."""

    event: str
    streamSid: str = ""
    start: _Start | None = None
    media: _Media | None = None


class TwilioCall:
    def __init__(self, intake: Intake, connection: Connection) -> None:
        self._intake, self._connection = intake, connection
        self._caller_track, self._is_only_track = "inbound", False
        self._has_chosen_id = False
        self._origin_s = 0.0
        self._next_s: dict[int, float] = {}
        self._gathered: dict[int, list[bytes]] = defaultdict(list)
        connection.on_end = self._pass_on

    def handle(self, frame: str | bytes) -> float:
        """Returns the seconds that the frame counts for."""
        message = parse(_Message, frame)
        if message.event == "media":
            if not (message.media and self._connection.stream_id):
                raise InputError("a media message is empty, or came before start")
            return self._hear(message.media)
        if message.event == "start":
            if not message.start or self._connection.stream_id:
                raise InputError("a start message is empty, or came twice")
            self._start(message.start, message.streamSid)
        elif message.event == "dtmf":
            self._pass_on()
            self._connection.key_pressed()
        elif message.event == "stop":
            self._pass_on()
            if self._has_chosen_id:
                self._connection.free_id()
            self._connection.close()
        return 0.0

    def _start(self, start: _Start, stream_sid: str) -> None:
        given = start.customParameters or {}
        told = {key.lower(): str(value) for key, value in given.items() if value and key.lower() in _INSTRUCTIONS}
        if not (name := told.get("stream_id") or start.callSid or start.streamSid or stream_sid):
            raise InputError("the start message names no call")
        if told.get("caller_track", "").lower().startswith("outbound"):
            self._caller_track = "outbound"
        # A stream of one track was asked for by name, whichever leg it is.
        self._is_only_track = len(start.tracks) == 1
        parameters = {key: value for key, value in given.items() if key.lower() not in _INSTRUCTIONS + _NEVER_KEPT}
        self._has_chosen_id = "stream_id" in told
        metadata = {"call_id": start.callSid, "stream_sid": start.streamSid or stream_sid} | parameters
        self._connection.start(name, metadata, start.callSid)
        expected = self._channel_of(start.tracks[0]) if self._is_only_track else CALLER
        self._connection.expect(expected, LEG_METADATA[expected])

    def _channel_of(self, track: str) -> int:
        return CALLER if track.startswith(self._caller_track) else AGENT

    def _hear(self, media: _Media) -> float:
        channel = self._channel_of(media.track)
        if not (self._is_only_track or self._intake.watches(channel)):
            self._connection.overhear(channel)
        try:
            payload = binascii.a2b_base64(media.payload, strict_mode=True)
        except ValueError:
            raise InputError("a media payload is not base64") from None
        expected_s, duration_s = self._next_s.get(channel), len(payload) / _RATE
        start_s = (expected_s or 0.0) if media.timestamp is None else media.timestamp / 1000
        if not self._next_s:
            self._origin_s = start_s
        missing_s, cost_s = start_s - (self._origin_s if expected_s is None else expected_s), duration_s
        if _TIMESTAMP_SLACK_S < missing_s < _LONGEST_JUMP_S:
            self._skip(channel, missing_s, is_first=expected_s is None)
            cost_s += min(1.0, missing_s)
        elif expected_s is not None and abs(missing_s) < _LONGEST_LOSS_S:
            start_s = expected_s  # timestamps that wobble around the audio's own count
        self._next_s[channel] = start_s + duration_s
        if not self._gathered:
            asyncio.get_running_loop().call_soon(self._connection.guarded, self._pass_on)
        self._gathered[channel].append(payload)
        if len(self._gathered[channel]) >= _MOST_GATHERED_FRAMES:
            self._pass_on()
        return cost_s

    def _skip(self, channel: int, missing_s: float, is_first: bool) -> None:
        self._pass_on()
        leg_clock = self._connection.leg(channel, LEG_METADATA[channel])
        if is_first and missing_s < leg_clock.stall_s:  # a track may begin once something plays on it
            leg_clock.skip(missing_s, None)
        elif missing_s <= _LONGEST_LOSS_S:
            leg_clock.lose(missing_s)
        else:
            leg_clock.skip(missing_s, STALLED_NOTE)

    def _pass_on(self) -> None:
        """Frames that were read together are decoded together, which is much cheaper."""
        while self._gathered:
            channel, payloads = self._gathered.popitem()
            self._connection.leg(channel, LEG_METADATA[channel]).push(from_mulaw(b"".join(payloads))[:, None], _RATE)


def is_signed(request: web.Request, settings: TwilioSettings) -> bool | None:
    if not settings.auth_token:
        return None
    host = request.headers.get("X-Forwarded-Host", request.host)
    url = (settings.public_url or f"wss://{host}{request.raw_path}").rstrip("/")
    key, given = settings.auth_token.get_secret_value().encode(), request.headers.get("X-Twilio-Signature", "")
    digests = (hmac.digest(key, signed.encode(errors="replace"), "sha1") for signed in (url, f"{url}/"))
    return any(same_secret(given, base64.b64encode(digest).decode()) for digest in digests)


async def serve(request: web.Request) -> web.StreamResponse:
    intake = request.app[INTAKE]
    admit(request, "twilio", is_signed(request, intake.settings.ingest.twilio))
    async with websocket(request, "twilio") as socket:
        await socket.serve(TwilioCall(intake, socket.connection).handle, None)
    return socket.response
