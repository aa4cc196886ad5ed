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


class Codec(NamedTuple):
    rate: int
    clock_rate: int
    """Of its RTP timestamps."""
    new_decoder: Callable[[], Decode]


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
            [frame] = context.decode(av.Packet(payload))
        except (av.FFmpegError, ValueError):
            raise InputError(f"a packet is not valid {name}") from None
        return from_pcm16(bytes(frame.planes[0])[: 2 * frame.samples])

    return decode


RTP_CODECS = {
    "pcmu": Codec(8000, 8000, lambda: from_mulaw),
    "pcma": Codec(8000, 8000, lambda: from_alaw),
    "g722": Codec(16_000, 8000, lambda: _mono_decoder("g722", 16_000)),  # RFC 3551 fixes its clock at half its rate
    "opus": Codec(48_000, 48_000, lambda: _mono_decoder("libopus", 48_000)),
    "l16": Codec(16_000, 16_000, lambda: from_s16be),
}
