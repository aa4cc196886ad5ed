"""Turns a real recording into a fake with the same speaker, words and room, so that only the synthesis differs."""

import numpy as np
import torch
from transformers.audio_utils import mel_filter_bank

from earwitness.training.corpus.channels import Rng
from earwitness_core.audio import SAMPLE_RATE, Samples

_ITERATIONS, _MOMENTUM = 16, 0.95


def resynthesise(audio: Samples, rng: Rng) -> Samples:
    """Keeps what a vocoder is given, a mel spectrogram, and invents the rest by fast Griffin-Lim."""
    size = int(rng.choice([512, 640, 768]))
    hop, window = size // 4, torch.hann_window(size)

    def analyse(wave: torch.Tensor) -> torch.Tensor:
        return torch.stft(wave, size, hop, window=window, return_complex=True)

    def synthesise(spectrum: torch.Tensor) -> torch.Tensor:
        return torch.istft(spectrum, size, hop, window=window, length=len(audio))

    bands = int(rng.choice([80, 100, 128]))
    filters = mel_filter_bank(size // 2 + 1, bands, 0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney")
    mel = torch.from_numpy(filters.T).float()
    magnitude = (torch.linalg.pinv(mel, rtol=1e-4) @ (mel @ analyse(torch.from_numpy(audio)).abs())).clamp(min=0)
    estimate = torch.polar(magnitude, torch.from_numpy(rng.uniform(0, 2 * np.pi, magnitude.shape)).float())
    previous = torch.zeros_like(estimate)
    for _ in range(_ITERATIONS):
        consistent = analyse(synthesise(estimate))
        estimate, previous = magnitude * torch.sgn(consistent + _MOMENTUM * (consistent - previous)), consistent
    return synthesise(estimate).numpy()
