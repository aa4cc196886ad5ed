"""A WAV that says it holds PCM, but holds DTS."""

import numpy as np

from streamer.media.decode import read_mono
from tests.media.support import ffmpeg


def test_it_is_decoded_and_not_heard_as_noise(tmp_path):
    coded, disguised = tmp_path / "tone.dts", tmp_path / "tone.wav"
    ffmpeg("-f", "lavfi", "-i", "sine=440:d=2", "-ac", 2, "-c:a", "dca", "-strict", -2, "-b:a", 1_411_200, coded)
    ffmpeg("-f", "s16le", "-ar", 44_100, "-ac", 2, "-i", coded, "-c", "copy", disguised)
    assert np.abs(np.fft.rfft(read_mono(disguised)[:16_000])).argmax() == 440
