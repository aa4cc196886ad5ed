"""Pieces that the screening networks share. Everything here exports to plain ONNX operators."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.vocabulary import CONTENTS

EMBEDDING_SIZE = 64
WINDOW_SAMPLES = SAMPLE_RATE
"""How much audio the exported networks hear at once."""

Size = int | tuple[int, int]


def floored(values: Tensor, floor: float) -> Tensor:
    """`values + floor`, written so that the ONNX optimiser does not take a tiny floor for zero and drop it."""
    return (values / floor + 1) * floor


def unit_level(clips: Tensor) -> Tensor:
    """Loudness says nothing about authenticity, so no network sees it."""
    clips = clips - clips.mean(1, keepdim=True)
    return clips * torch.rsqrt(floored(clips.square().mean(1, keepdim=True), 1e-10))


class Spectrum(nn.Module):
    """The real and imaginary parts of a short-time Fourier transform, each of shape (clips, frames, bins)."""

    window: Tensor
    basis: Tensor

    def __init__(self, size: int, hop: int, bins: int) -> None:
        super().__init__()
        self.size, self.hop, self.bins = size, hop, bins
        angles = torch.outer(torch.arange(bins, dtype=torch.float64), torch.arange(size)) * (2 * math.pi / size)
        self.register_buffer("window", torch.hann_window(size), persistent=False)
        self.register_buffer("basis", torch.cat([angles.cos(), -angles.sin()]).float() * self.window, persistent=False)

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        padded = functional.pad(clips[:, None], (self.size // 2, self.size // 2), "reflect")
        if torch.onnx.is_in_onnx_export():  # ONNX Runtime convolves much faster than it runs an FFT
            parts = functional.conv1d(padded, self.basis[:, None], stride=self.hop).transpose(1, 2)
            return parts[..., : self.bins], parts[..., self.bins :]
        spectrum = torch.fft.rfft(padded[:, 0].unfold(1, self.size, self.hop) * self.window)[..., : self.bins]
        return spectrum.real.contiguous(), spectrum.imag.contiguous()


def convolution(inputs: int, outputs: int, kernel: Size = 3, stride: Size = 1, dilation: int = 1) -> nn.Sequential:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    return nn.Sequential(
        nn.Conv2d(
            inputs, outputs, kernel, stride, (height // 2 * dilation, width // 2 * dilation), dilation, bias=False
        ),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, channels: int, kernel: Size = 3, dilation: int = 1) -> None:
        super().__init__()
        self.body = convolution(channels, channels, kernel, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.body(features))


class Heads(nn.Module):
    """From frames of shape (clips, channels, 1, time) to the experts' logits, the content logits and an embedding."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.pooled = nn.Sequential(nn.BatchNorm1d(2 * channels), nn.Dropout(dropout))
        self.embed = nn.Sequential(nn.Linear(2 * channels, EMBEDDING_SIZE, bias=False), nn.BatchNorm1d(EMBEDDING_SIZE))
        self.outputs = nn.Linear(2 * channels + EMBEDDING_SIZE, 2 * len(CONTENTS))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.autocast(frames.device.type, enabled=False):
            frames = frames[:, :, 0].float()
            mean = frames.mean(2)
            pooled = self.pooled(torch.cat([mean, ((frames - mean[..., None]).square().mean(2) + 1e-5).sqrt()], 1))
            embedding = self.embed(pooled)
            outputs = self.outputs(torch.cat([pooled, embedding.relu()], 1))
        return outputs[:, : len(CONTENTS)], outputs[:, len(CONTENTS) :], embedding
