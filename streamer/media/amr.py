"""AMR with silence suppression. FFmpeg's decoders refuse the frames that stand for a pause."""

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext

# By frame type, with the header byte (RFC 4867, section 5.3). The types of speech come first.
_FRAME_BYTES = {
    "amrnb": (13, 14, 16, 18, 20, 21, 27, 32, 6, 7, 6, 6, 1, 1, 1, 1),
    "amrwb": (18, 24, 33, 37, 41, 47, 51, 59, 61, 6, 1, 1, 1, 1, 1, 1),
}
_PAUSE_TYPES = {"amrnb": (8, 9, 10, 11, 15), "amrwb": (9, 15)}
_RATES = {"amrnb": 8000, "amrwb": 16_000}
_FRAMES_PER_S = 50


def is_amr(codec: AudioCodecContext) -> bool:
    return codec.name in _RATES and codec.channels == 1


def decode_amr(codec: AudioCodecContext, data: bytes) -> list[av.AudioFrame]:
    frames, offset, rate = [], 0, _RATES[codec.name]
    while offset < len(data):
        kind = data[offset] >> 3 & 15
        start, offset = offset, offset + _FRAME_BYTES[codec.name][kind]
        if kind in _PAUSE_TYPES[codec.name]:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, rate // _FRAMES_PER_S), np.float32), "fltp", "mono")
            silence.sample_rate = rate
            frames.append(silence)
        else:
            frames += codec.decode(av.Packet(data[start:offset]))
    return frames
