"""A convolutional network on the fine detail of the spectrum: its magnitude, and how its phase moves."""

import math

import torch
from torch import Tensor, nn

from earwitness.training.layers import Heads, Residual, Spectrum, convolution, unit_level

_WINDOW, _HOP = 512, 160
# Up to 7.5 kHz. Above that, resamplers roll off in ways that reveal the file's history and not its author.
_BINS = 240
_FLOOR = 1e-5
WIDTH = 160


class SpectralNetwork(nn.Module):
    advance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.spectrum = Spectrum(_WINDOW, _HOP, _BINS + 1)
        # How far a steady tone at each bin's centre turns between frames.
        angles = torch.arange(1, _BINS + 1) * (2 * math.pi * _HOP / _WINDOW)
        self.register_buffer("advance", torch.stack([angles.cos(), angles.sin()]), persistent=False)
        self.image = nn.Sequential(
            nn.Conv2d(6, 32, 4, 2, 1, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(inplace=True),
            convolution(32, 32, 3, (1, 2)),
            Residual(32),
            convolution(32, 64, 3, 2),
            Residual(64),
            convolution(64, 64, 3, (1, 2)),
            Residual(64),
        )
        self.sequence = nn.Sequential(
            convolution(64 * _BINS // 16, WIDTH, 1), Residual(WIDTH, (1, 3)), Residual(WIDTH, (1, 3))
        )
        self.heads = Heads(WIDTH, dropout=0.1)

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs: tuple[Tensor, Tensor, Tensor] = self.heads(self.frames(clips))
        return outputs

    def frames(self, clips: Tensor) -> Tensor:
        """Shape (clips, WIDTH, 1, time), a frame every 40 ms."""
        with torch.autocast(clips.device.type, enabled=False):
            planes = self._planes(clips)
        frames = self.image(planes).permute(0, 2, 3, 1).flatten(2)
        features: Tensor = self.sequence(frames[:, None].permute(0, 3, 1, 2))
        return features

    def _planes(self, clips: Tensor) -> Tensor:
        """Shape (clips, 6, time, frequency): log power, the same less its mean, and the phase step along each axis."""
        real, imaginary = self.spectrum(unit_level(clips))
        power = real.square() + imaginary.square() + _FLOOR
        level, scale = 0.2 * power.log()[:, 1:, 1:], 0.7 * power.rsqrt()
        x, y = real * scale, imaginary * scale
        here = x[:, 1:, 1:], y[:, 1:, 1:]
        over_time = _turn(_turn(here, (x[:, :-1, 1:], y[:, :-1, 1:])), (self.advance[0], self.advance[1]))
        over_frequency = _turn(here, (x[:, 1:, :-1], y[:, 1:, :-1]))
        return torch.stack([level, 1.5 * (level - level.mean(1, keepdim=True)), *over_time, *over_frequency], 1)


def _turn(value: tuple[Tensor, Tensor], back_by: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """A complex number times the conjugate of another; ONNX has no complex arithmetic."""
    return value[0] * back_by[0] + value[1] * back_by[1], value[1] * back_by[0] - value[0] * back_by[1]
