"""Measured rooms, loudspeakers and microphones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from earwitness.training.corpus.channels import Rng, set_level
from earwitness_core.audio import SAMPLE_RATE, Samples

_DIRECT = 40
_LONGEST_ROOM, _LONGEST_DEVICE = 12_000, 2_000
_HELD_OUT_EVERY = 4


class Rooms:
    def __init__(self, files: Sequence[Path], held_out: bool = False) -> None:
        """Responses under a `devices` folder are loudspeakers and microphones. Every fourth is for the dev sets."""
        chosen = [file for number, file in enumerate(files) if (number % _HELD_OUT_EVERY == 0) == held_out]
        self._devices = [_response(file, _LONGEST_DEVICE) for file in chosen if "devices" in file.parts]
        self._rooms = [_response(file, _LONGEST_ROOM) for file in chosen if "devices" not in file.parts]

    def room(self, audio: Samples, rng: Rng) -> Samples:
        """At a random distance, and with more or less damping."""
        response = self._rooms[rng.integers(len(self._rooms))]
        response = response * np.exp(np.arange(len(response), dtype=np.float32) * (-rng.uniform(0, 20) / SAMPLE_RATE))
        response[:_DIRECT] = 0
        response *= 10 ** (rng.uniform(-18, 3) / 20) / (np.linalg.norm(response) + 1e-9)
        response[0] = 1
        return _convolved(audio, response)

    def device(self, audio: Samples, rng: Rng) -> Samples:
        return _convolved(audio, self._devices[rng.integers(len(self._devices))])

    def loudspeaker(self, audio: Samples, rng: Rng) -> Samples:
        """Played aloud, a little overdriven, and picked up across a room."""
        return self.room(self.device(np.tanh(set_level(audio, -20) * rng.uniform(0.5, 3)), rng), rng)


def _response(file: Path, longest: int) -> Samples:
    channels, rate = soundfile.read(file, dtype="float32", always_2d=True)  # some are too short for the decoder
    response: Samples = signal.resample_poly(channels[:, 0], SAMPLE_RATE, rate)
    onset = int(np.argmax(np.abs(response) > 0.2 * np.abs(response).max()))
    return response[max(0, onset - 8) :][:longest]


def _convolved(audio: Samples, response: Samples) -> Samples:
    return np.asarray(signal.fftconvolve(audio, response)[: len(audio)], np.float32)
