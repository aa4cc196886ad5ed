"""Bridges a lost packet or two, so that the second around it can still be judged."""

import numpy as np

from earwitness_core.audio import Samples

_SHORTEST_PERIOD_S, _LONGEST_PERIOD_S, _MATCH_S = 0.005, 0.015, 0.01
_FULL_LEVEL_S, _SILENT_AFTER_S = 0.01, 0.06
_BLEND_S = 0.004


def bridge(before: Samples, after: Samples, samples: int, rate: int) -> Samples:
    """Extends the pitch period of each side into the hole, and cross-fades them. All are (samples, channels)."""
    share = np.linspace(0, 1, samples, dtype=np.float32)[:, None]
    return (1 - share) * _continue(before, samples, rate) + share * _continue(after[::-1], samples, rate)[::-1]


def _continue(audio: Samples, samples: int, rate: int) -> Samples:
    """Repeats the last pitch period, dying away."""
    match, shortest = round(_MATCH_S * rate), round(_SHORTEST_PERIOD_S * rate)
    longest = min(round(_LONGEST_PERIOD_S * rate), len(audio) - match)
    if longest < shortest:
        return np.zeros((samples, audio.shape[1]), np.float32)
    earlier, last = audio[-match - longest : -shortest, 0], audio[-match:, 0]
    energy = np.correlate(np.square(earlier), np.ones(match, np.float32)) + 1e-9
    period = longest - int(np.argmax(np.correlate(earlier, last) / np.sqrt(energy)))
    time_s = np.arange(samples, dtype=np.float32)[:, None] / rate
    # The repeat starts from the last sample's value, or its first step would click.
    step = (audio[-1] - audio[-1 - period]) * np.maximum(0, 1 - time_s / _BLEND_S)
    level = np.clip((_SILENT_AFTER_S - time_s) / (_SILENT_AFTER_S - _FULL_LEVEL_S), 0, 1)
    return np.asarray((audio[-period:][np.arange(samples) % period] + step) * level, np.float32)
