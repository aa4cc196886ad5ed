"""Trains the scene network on composites."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from earwitness.training.corpus.channels import Rng
from earwitness.training.corpus.composer import Composer, Condition, read_recording
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit import Loss, training_device
from earwitness_core.audio import Samples, from_pcm16, rms, to_pcm16
from earwitness_core.vocabulary import CONTENTS
from workers.models.spectrogram import BINS, FRAME_S, HOP, analyse

_FRAMES = 128
_CONDITIONS: tuple[Condition, ...] = ("single", "single", "C1", "C2", "C2", "C2", "C2", "C3", "C3", "C3")
_SNR_DB = (-3.0, 16.0)
_BEST_SNR = 1e-3
_CONTENT_WEIGHT, _UNMIXED_WEIGHT = 8.0, 0.25
_PLACES = np.linspace(0, 1, BINS, dtype=np.float32)


def scene_loss(recordings: Sequence[Recording], batch_size: int) -> Loss:
    stored = cache(lambda row: to_pcm16(read_recording(row)))
    composer = Composer(recordings, snr_db=_SNR_DB, read=lambda row: from_pcm16(stored(row)))

    def loss_of(model: nn.Module, step: int, rng: Rng) -> Tensor:
        examples = [_example(composer, step * batch_size + place, rng) for place in range(batch_size)]
        voice, rest, content, weight = (
            torch.from_numpy(np.stack(column)).to(training_device()) for column in zip(*examples, strict=True)
        )
        mixture = voice + rest
        power = mixture.real.square() + mixture.imag.square()
        mask, logits = model(power)
        # The squared error of the masked spectrum, expanded so that no gradient is complex.
        shared = mixture.real * voice.real + mixture.imag * voice.imag
        error = (mask * (mask * power - 2 * shared)).mean((1, 2)) + torch.view_as_real(voice).square().mean(
            (1, 2, 3)
        ) * 2
        decibels = 10 * torch.log10(error.clamp(min=0) / (power.mean((1, 2)) + 1e-3) + _BEST_SNR)
        return (weight * decibels).mean() + _CONTENT_WEIGHT * binary_cross_entropy_with_logits(logits, content)

    return loss_of


def _example(composer: Composer, number: int, rng: Rng) -> tuple[np.ndarray, np.ndarray, Samples, np.float32]:
    composite = composer.compose(_CONDITIONS[rng.integers(len(_CONDITIONS))], number)
    length = _FRAMES * HOP
    latest = max(0, len(composite.voice) - length)
    # Drawn past both ends, or a voice's first and last moments would seldom be seen.
    start = int(np.clip(rng.integers(-length // 2, latest + length // 2), 0, latest))
    voice, rest = (
        np.pad(stem, (0, length))[start : start + length] for stem in (composite.voice, composite.background)
    )
    if composite.condition != "single" and rest.any() and rng.random() < 0.6:
        rest = _varied(composite.background, length, rng)
    level = rms(composite.audio) * 10 ** (rng.uniform(-4, 4) / 20)
    if rng.random() < 0.3:  # a noise floor is part of the recording, not a background
        voice = voice + rng.standard_normal(length, np.float32) * np.float32(level * 10 ** (-rng.uniform(28, 55) / 20))
    line = _line(rng) / np.float32(level)
    times = (start + (np.arange(_FRAMES) + 0.5) * HOP) * (FRAME_S / HOP)
    content = np.zeros((_FRAMES, len(CONTENTS)), np.float32)
    for kind, start_s, end_s in (part.component for part in composite.parts):
        content[(times >= start_s) & (times < end_s), CONTENTS.index(kind)] = 1
    weight = np.float32(1 if composite.condition in ("C2", "C3") else _UNMIXED_WEIGHT)
    return analyse(voice) * (_colour(rng) * line), analyse(rest) * (_colour(rng) * line), content, weight


def _varied(background: Samples, length: int, rng: Rng) -> Samples:
    """There are few backgrounds, so each is also played faster or slower."""
    places = (rng.integers(len(background)) + np.arange(length) * 2 ** rng.uniform(-0.4, 0.4)) % (len(background) - 1)
    before = places.astype(int)
    share = (places - before).astype(np.float32)
    return np.asarray(background[before] * (1 - share) + background[before + 1] * share)


def _colour(rng: Rng) -> Samples:
    return np.asarray(10 ** (np.interp(_PLACES**0.5, np.linspace(0, 1, 6), rng.normal(0, 2.5, 6)) / 20), np.float32)


def _line(rng: Rng) -> Samples:
    """Full band, or a telephone's."""
    if rng.random() < 0.8:
        return np.ones(BINS, np.float32)
    low, high = rng.uniform(0.002, 0.04), rng.uniform(0.42, 0.5)
    return np.asarray(np.interp(_PLACES, [0, low, high - 0.03, high], [0.05, 1, 1, 0]), np.float32)
