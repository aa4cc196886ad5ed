"""Decoders for the payloads that calls carry."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext

from earwitness_core.audio import Samples, from_pcm16
from earwitness_core.errors import InputError

Decode = Callable[[bytes], Samples]
"""From a payload to samples, with channels left interleaved."""

_G729_FRAME_BYTES, _G729_SID_BYTES = 10, 2


class Codec(NamedTuple):
    rate: int
    clock_rate: int
    """Of its RTP timestamps."""
    new_decoder: Callable[[], Decode]
    ends_in_silence: Callable[[bytes], bool] = lambda _: False
    """Whether a payload says that the sender now suppresses silence."""


def from_mulaw(payload: bytes) -> Samples:
    return _g711_table("pcm_mulaw").take(np.frombuffer(payload, np.uint8))


def from_alaw(payload: bytes) -> Samples:
    return _g711_table("pcm_alaw").take(np.frombuffer(payload, np.uint8))


def from_s16le(payload: bytes) -> Samples:
    return from_pcm16(_whole_samples(payload, 2))


def from_s16be(payload: bytes) -> Samples:
    return np.frombuffer(_whole_samples(payload, 2), ">i2").astype(np.float32) / np.float32(32768)


def from_f32le(payload: bytes) -> Samples:
    return np.frombuffer(_whole_samples(payload, 4), "<f4")


def as_channels(interleaved: Samples, channels: int) -> Samples:
    if len(interleaved) % channels:
        raise InputError(f"a frame does not hold whole samples of {channels} channels")
    return interleaved.reshape(-1, channels)


def _whole_samples(payload: bytes, width: int) -> bytes:
    if len(payload) % width:
        raise InputError(f"a frame of {len(payload)} bytes does not hold whole {8 * width}-bit samples")
    return payload


@cache
def _g711_table(name: str) -> Samples:
    return _mono_decoder(name, 8000)(bytes(range(256)))


def _mono_decoder(name: str, rate: int) -> Decode:
    context = av.CodecContext.create(name, "r")
    assert isinstance(context, AudioCodecContext)
    context.sample_rate, context.layout = rate, "mono"

    def decode(payload: bytes) -> Samples:
        try:
            frames = context.decode(av.Packet(payload))
        except (av.FFmpegError, ValueError):
            raise InputError(f"a packet is not valid {name}") from None
        return from_pcm16(b"".join(bytes(frame.planes[0])[: 2 * frame.samples] for frame in frames))

    return decode


def _ends_in_g729_sid(payload: bytes) -> bool:
    return len(payload) % _G729_FRAME_BYTES == _G729_SID_BYTES


def _g729_decoder() -> Decode:
    """A payload may end with Annex B's description of the background noise (RFC 3551, 4.5.6), which FFmpeg refuses."""
    decode_frames = _mono_decoder("g729", 8000)

    def decode(payload: bytes) -> Samples:
        speech = payload[:-_G729_SID_BYTES] if _ends_in_g729_sid(payload) else payload
        if len(speech) % _G729_FRAME_BYTES:
            raise InputError("a packet is not valid g729")
        return decode_frames(speech) if speech else np.empty(0, np.float32)

    return decode


RTP_CODECS = {
    "pcmu": Codec(8000, 8000, lambda: from_mulaw),
    "pcma": Codec(8000, 8000, lambda: from_alaw),
    "g722": Codec(16_000, 8000, lambda: _mono_decoder("g722", 16_000)),  # RFC 3551 fixes its clock at half its rate
    "g729": Codec(8000, 8000, _g729_decoder, _ends_in_g729_sid),
    "opus": Codec(48_000, 48_000, lambda: _mono_decoder("libopus", 48_000)),
    "l16": Codec(16_000, 16_000, lambda: from_s16be),
}
