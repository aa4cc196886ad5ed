"""What a phone line plays when nobody speaks: ringing, busy tones, key presses and noise."""

import numpy as np

from earwitness.training.corpus.channels import Rng, coloured_noise, set_level
from earwitness_core.audio import SAMPLE_RATE, Samples

# Frequencies in Hz, then seconds on and off.
CALL_TONES = [
    ((440, 480), 2.0, 4.0),
    ((480, 620), 0.5, 0.5),
    ((350, 440), 1.0, 0.0),
    ((425,), 1.0, 4.0),
    ((400, 450), 0.4, 0.2),
]
_KEY_ROWS, _KEY_COLUMNS = (697, 770, 852, 941), (1209, 1336, 1477)


def tone(frequencies: tuple[int, ...], on_s: float, off_s: float = 0.0) -> Samples:
    time = np.arange(int(on_s * SAMPLE_RATE)) / SAMPLE_RATE
    sound = 0.15 * np.sin(2 * np.pi * np.outer(frequencies, time)).sum(axis=0)
    return np.pad(sound, (0, int(off_s * SAMPLE_RATE))).astype(np.float32)


def key_presses(length: int, rng: Rng) -> Samples:
    on_s, off_s = rng.uniform(0.06, 0.3), rng.uniform(0.05, 0.4)
    count = 1 + int(length / SAMPLE_RATE / (on_s + off_s))
    keys = [tone((rng.choice(_KEY_ROWS), rng.choice(_KEY_COLUMNS)), on_s, off_s) for _ in range(count)]
    return np.resize(np.concatenate(keys), length)


def line_sound(length: int, rng: Rng) -> Samples:
    match rng.integers(3):
        case 0:
            return np.resize(tone(*CALL_TONES[rng.integers(len(CALL_TONES))]), length)
        case 1:
            return key_presses(length, rng)
    return set_level(coloured_noise(length, rng), rng.uniform(-50, -25))
