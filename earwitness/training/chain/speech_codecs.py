"""The codecs of mobile and trunk networks that FFmpeg cannot encode. Each conceals lost frames in its own way."""

import ctypes
from collections.abc import Callable

import numpy as np
from scipy import signal

from earwitness.training.chain.assets import library, new_state
from earwitness.training.corpus.channels import TELEPHONE_RATE, Rng, lost_packets
from earwitness_core.audio import SAMPLE_RATE, Samples, from_pcm16, to_pcm16

_AMR_NO_DATA = b"\x7c"
_LARGEST_PACKET = 128

Frame = ctypes.Array[ctypes.c_char]


def in_frames(audio: Samples, rate: int, size: int, process: Callable[[int, Frame], object]) -> Samples:
    """Lets `process` rewrite each numbered frame of 16-bit samples in place."""
    resampled = signal.resample_poly(audio, rate, SAMPLE_RATE)
    pcm = bytearray(to_pcm16(np.pad(resampled, (0, -len(resampled) % size))))
    frame = ctypes.c_char * (2 * size)
    for number in range(len(pcm) // (2 * size)):
        process(number, frame.from_buffer(pcm, 2 * size * number))
    return np.asarray(signal.resample_poly(from_pcm16(bytes(pcm)), SAMPLE_RATE, rate)[: len(audio)], np.float32)


def amr_nb(audio: Samples, rng: Rng, mode: int, loss: float = 0.0, dtx: bool = False) -> Samples:
    """Modes 0 to 7 are 4.75 to 12.2 kbit/s. With `dtx`, pauses become comfort noise."""
    codec, lost = library("opencore-amrnb"), lost_packets(len(audio), rng, loss)
    encoder, decoder = new_state(codec.Encoder_Interface_init, dtx), new_state(codec.Decoder_Interface_init)
    packet = ctypes.create_string_buffer(_LARGEST_PACKET)

    def process(number: int, frame: Frame) -> None:
        codec.Encoder_Interface_Encode(encoder, mode, frame, packet, 0)
        if lost[number]:
            packet.value = _AMR_NO_DATA
        codec.Decoder_Interface_Decode(decoder, packet, frame, 0)

    coded = in_frames(audio, TELEPHONE_RATE, 160, process)
    codec.Encoder_Interface_exit(encoder)
    codec.Decoder_Interface_exit(decoder)
    return coded


def amr_wb(audio: Samples, rng: Rng, mode: int, loss: float = 0.0, dtx: bool = False) -> Samples:
    """Modes 0 to 8 are 6.6 to 23.85 kbit/s."""
    encoding, decoding, lost = library("vo-amrwbenc"), library("opencore-amrwb"), lost_packets(len(audio), rng, loss)
    encoder, decoder = new_state(encoding.E_IF_init), new_state(decoding.D_IF_init)
    packet = ctypes.create_string_buffer(_LARGEST_PACKET)

    def process(number: int, frame: Frame) -> None:
        encoding.E_IF_encode(encoder, mode, frame, packet, dtx)
        if lost[number]:
            packet.value = _AMR_NO_DATA
        decoding.D_IF_decode(decoder, packet, frame, 0)

    coded = in_frames(audio, SAMPLE_RATE, 320, process)
    encoding.E_IF_exit(encoder)
    decoding.D_IF_exit(decoder)
    return coded


def g729(audio: Samples, rng: Rng, loss: float = 0.0) -> Samples:
    codec, lost = library("bcg729"), lost_packets(len(audio), rng, loss)
    encoder, decoder = new_state(codec.initBcg729EncoderChannel, 0), new_state(codec.initBcg729DecoderChannel)
    packet, size = ctypes.create_string_buffer(_LARGEST_PACKET), ctypes.c_uint8()

    def process(number: int, frame: Frame) -> None:
        codec.bcg729Encoder(encoder, frame, packet, ctypes.byref(size))
        codec.bcg729Decoder(decoder, packet, size, bool(lost[number // 2]), 0, 0, frame)  # two frames to a packet

    coded = in_frames(audio, TELEPHONE_RATE, 80, process)
    codec.closeBcg729EncoderChannel(encoder)
    codec.closeBcg729DecoderChannel(decoder)
    return coded
