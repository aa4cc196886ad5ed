"""Stand-ins for telephone systems, each written from its protocol's specification."""

import asyncio
import base64
import json
import socket
import struct
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import av
import numpy as np
from aiosipua import SipMessage, parse_sdp
from av.audio.codeccontext import AudioCodecContext
from nats.aio.client import Client

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.nats import subjects

FRAME_S = 0.02
HOST = "127.0.0.1"
RTP_TYPES = {"pcmu": (0, 160), "pcma": (8, 160), "g722": (9, 160), "opus": (111, 960)}
"""The payload type, and the timestamp step of a frame."""

_ENCODERS = {"pcmu": ("pcm_mulaw", 8000), "pcma": ("pcm_alaw", 8000), "slin": ("pcm_s16le", 8000)}
_ENCODERS |= {"g722": ("g722", 16_000), "opus": ("libopus", 48_000)}
_CATCH_UP_FRAMES = 25
_Item = TypeVar("_Item")


def encode(audio: Samples, codec: str) -> list[bytes]:
    """16 kHz mono as 20 ms frames."""
    name, rate = _ENCODERS[codec]
    encoder = av.CodecContext.create(name, "w")
    assert isinstance(encoder, AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = rate, "mono", "s16", 32_000
    whole = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio, np.float32)[None], "flt", "mono")
    whole.sample_rate, whole.pts, size = SAMPLE_RATE, 0, round(rate * FRAME_S)
    resampler = av.AudioResampler("s16", "mono", rate, size)
    frames = [frame for frame in [*resampler.resample(whole), *resampler.resample(None)] if frame.samples == size]
    return [bytes(packet) for frame in [*frames, None] for packet in encoder.encode(frame)]


async def paced(items: Iterable[_Item], speed: float = 1.0, step_s: float = FRAME_S) -> AsyncIterator[_Item]:
    began = time.monotonic()
    for number, item in enumerate(items):
        early_s = began + number * step_s / speed - time.monotonic()
        if early_s > 0 or number % _CATCH_UP_FRAMES == 0:
            await asyncio.sleep(early_s)
        yield item


def twilio_start(call_id: str, tracks: Iterable[str], parameters: Mapping[str, str] | None = None) -> dict[str, Any]:
    start: dict[str, Any] = {"accountSid": "AC" + "0" * 32, "streamSid": "MZ" + "1" * 32, "callSid": call_id}
    start |= {"tracks": list(tracks), "customParameters": parameters or {}}
    start["mediaFormat"] = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    return {"event": "start", "sequenceNumber": "1", "start": start, "streamSid": start["streamSid"]}


def twilio_media(number: int, track: str, frame: bytes) -> dict[str, Any]:
    media = {"track": track, "chunk": str(number + 1), "timestamp": str(5 + 20 * number)}
    media["payload"] = base64.b64encode(frame).decode()
    return {"event": "media", "sequenceNumber": str(number + 2), "media": media, "streamSid": "MZ" + "1" * 32}


async def send_twilio(
    url: str,
    call_id: str,
    tracks: Mapping[str, Sequence[bytes]],
    speed: float = 1.0,
    parameters: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    async with aiohttp.ClientSession() as session, session.ws_connect(url, headers=headers) as line:
        await line.send_json({"event": "connected", "protocol": "Call", "version": "1.0.0"})
        await line.send_json(twilio_start(call_id, tracks, parameters))
        async for number, frames in paced(enumerate(zip(*tracks.values(), strict=False)), speed):
            for track, frame in zip(tracks, frames, strict=True):
                await line.send_json(twilio_media(number, track, frame))
        await line.send_json({"event": "stop", "stop": {"callSid": call_id}})
        await line.receive()


def audiohook_message(kind: str, seq: int, position_s: float = 0.0, **parameters: object) -> dict[str, Any]:
    header = {"version": "2", "id": str(uuid.UUID(int=7)), "type": kind, "seq": seq, "serverseq": 0}
    return header | {"position": f"PT{position_s:g}S", "parameters": parameters}


def audiohook_open(call_id: str) -> dict[str, Any]:
    offers = (["external", "internal"], ["external"], ["internal"])
    media = [{"type": "audio", "format": "PCMU", "channels": channels, "rate": 8000} for channels in offers]
    who = {"id": str(uuid.UUID(int=8)), "ani": "+441632960001", "aniName": "Ada", "dnis": "+441632960002"}
    return audiohook_message("open", 1, conversationId=call_id, participant=who, media=media)


async def send_audiohook(url: str, call_id: str, legs: Mapping[str, Sequence[bytes]], speed: float = 1.0) -> None:
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as line:
        await line.send_json(audiohook_open(call_id))
        [media] = (await line.receive_json())["parameters"]["media"]
        columns = [np.frombuffer(b"".join(legs[name]), np.uint8) for name in media["channels"]]
        audio, step = np.stack([column[: min(map(len, columns))] for column in columns], axis=1), 1600
        async for start in paced(range(0, len(audio), step), speed, step / 8000):
            await line.send_bytes(audio[start : start + step].tobytes())
        await line.send_json(audiohook_message("close", 2, len(audio) / 8000, reason="end"))
        await line.receive_json()


def audiosocket_frame(kind: int, payload: bytes = b"") -> bytes:
    return struct.pack("!BH", kind, len(payload)) + payload


async def send_audiosocket(port: int, call_id: str, frames: Iterable[bytes], speed: float = 1.0) -> None:
    reader, writer = await asyncio.open_connection(HOST, port)
    writer.write(audiosocket_frame(0x01, uuid.UUID(call_id).bytes))
    async for frame in paced(frames, speed):
        writer.write(audiosocket_frame(0x10, frame))
    writer.write(audiosocket_frame(0x00))
    await reader.read()
    writer.close()


def rtp_packet(payload_type: int, sequence: int, timestamp: int, ssrc: int, payload: bytes) -> bytes:
    return struct.pack("!BBHII", 0x80, payload_type, sequence % 2**16, timestamp % 2**32, ssrc) + payload


def rtp_packets(frames: Iterable[bytes], codec: str, ssrc: int = 1) -> list[bytes]:
    """Both counters wrap around within the first seconds."""
    kind, step = RTP_TYPES[codec]
    return [rtp_packet(kind, number - 70, (number - 130) * step, ssrc, one) for number, one in enumerate(frames)]


async def send_rtp(port: int, packets: Iterable[bytes], speed: float = 1.0) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        async for packet in paced(packets, speed):
            sender.sendto(packet, (HOST, port))


def siprec_body(direction: str = "sendonly") -> str:
    sdp = f"v=0\no=- 1 1 IN IP4 {HOST}\ns=-\nc=IN IP4 {HOST}\nt=0 0\n"
    xml = '<?xml version="1.0"?>\n<recording xmlns="urn:ietf:params:xml:ns:recording:1">\n'
    for label, name in ((1, "ada"), (2, "bo")):
        sdp += f"m=audio {6000 + 2 * label} RTP/AVP 0 101\na=rtpmap:101 telephone-event/8000\n"
        sdp += f"a=label:{label}\na={direction}\n"
        xml += f'<participant participant_id="{name}"><nameID aor="sip:{name}@example.com"><name>{name.title()}</name>'
        xml += f'</nameID></participant><stream stream_id="s{label}"><label>{label}</label></stream>\n'
        xml += f'<participantstreamassoc participant_id="{name}"><send>s{label}</send></participantstreamassoc>\n'
    body = f"--part\nContent-Type: application/sdp\n\n{sdp}\n--part\nContent-Type: application/rs-metadata+xml\n"
    body += f"Content-Disposition: recording-session\n\n{xml}</recording>\n--part--\n"
    return body.replace("\n", "\r\n")


def sip_request(method: str, call_id: str, sequence: int, body: str = "", to: str = f"<sip:srs@{HOST}>") -> bytes:
    lines = [f"{method} sip:srs@{HOST} SIP/2.0", f"Via: SIP/2.0/UDP {HOST};rport;branch=z9hG4bK{sequence}"]
    lines += [f"From: <sip:src@{HOST}>;tag=1", f"To: {to}", f"Call-ID: {call_id}", f"CSeq: {sequence} {method}"]
    lines += [f"Contact: <sip:src@{HOST}>;+sip.src", "Require: siprec", f"Content-Length: {len(body.encode())}"]
    lines += ["Content-Type: multipart/mixed;boundary=part"] if body else []
    return "\r\n".join([*lines, "", body]).encode()


async def send_siprec(port: int, call_id: str, legs: Sequence[Sequence[bytes]], speed: float = 1.0) -> None:
    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as line:
        line.setblocking(False)
        line.connect((HOST, port))
        line.send(sip_request("INVITE", call_id, 1, siprec_body()))
        answer = SipMessage.parse(await loop.sock_recv(line, 65_535))
        line.send(sip_request("ACK", call_id, 1, to=answer.get_header("to") or ""))
        ports = [media.port for media in parse_sdp(answer.text).media]
        await asyncio.gather(*(send_rtp(ports[n], rtp_packets(leg, "pcmu"), speed) for n, leg in enumerate(legs)))
        line.send(sip_request("BYE", call_id, 2, to=answer.get_header("to") or ""))
        await loop.sock_recv(line, 65_535)


async def send_nats(client: Client, stream_id: str, frames: Sequence[bytes], speed: float = 1.0) -> None:
    """8 kHz 16-bit audio, 100 ms a message."""
    headers = {"Rate": "8000", "Metadata": json.dumps({"queue": "billing"})}
    async for start in paced(range(0, len(frames), 5), speed, 5 * FRAME_S):
        await client.publish(subjects.audio(stream_id), b"".join(frames[start : start + 5]), headers=headers)
    await client.request(subjects.audio(stream_id), b"", timeout=30)


async def send_whip(url: str, file: Path) -> None:
    from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription
    from aiortc.contrib.media import MediaPlayer

    peer, track, ended = RTCPeerConnection(RTCConfiguration([])), MediaPlayer(str(file)).audio, asyncio.Event()
    assert track
    track.on("ended", ended.set)
    peer.addTransceiver(track, "sendonly")
    try:
        await peer.setLocalDescription(await peer.createOffer())
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            reply = await session.post(url, data=peer.localDescription.sdp, headers={"Content-Type": "application/sdp"})
            await peer.setRemoteDescription(RTCSessionDescription(await reply.text(), "answer"))
            await ended.wait()
            await session.delete(reply.url.with_path(reply.headers["Location"]))
    finally:
        await peer.close()
