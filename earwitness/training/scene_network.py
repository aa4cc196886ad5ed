"""A U-Net that masks the voice out of a spectrogram, and names the content of each frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.training.layers import convolution
from earwitness_core.vocabulary import CONTENTS

# Harmonics need fine bins up to 2.7 kHz; above that, five share a mask.
_FINE, _POOLED, _POOL = 160, 64, 5
_BANDS = _FINE + _POOLED
_CHANNELS = (16, 32, 48, 64)
_WIDTH = 224
_DILATIONS = (1, 2, 4, 8, 16, 2)


class SceneNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.place = nn.Parameter(torch.linspace(-1, 1, _BANDS))
        inputs = (4, *_CHANNELS[:-1])
        self.down = nn.ModuleList(convolution(*pair, 3, (1, 2)) for pair in zip(inputs, _CHANNELS, strict=True))
        flat = _CHANNELS[-1] * _BANDS // 2 ** len(_CHANNELS)
        self.squeeze, self.expand = convolution(flat, _WIDTH, 1), convolution(_WIDTH, flat, 1)
        self.sequence = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(_WIDTH, _WIDTH, (3, 1), padding=(step, 0), dilation=(step, 1), bias=False),
                nn.BatchNorm2d(_WIDTH),
                nn.ReLU(inplace=True),
            )
            for step in _DILATIONS
        )
        self.up = nn.ModuleList(convolution(_CHANNELS[level], 2 * _CHANNELS[level - 1]) for level in (3, 2, 1))
        self.mask = nn.Conv2d(_CHANNELS[0], 2, 3, padding=1)
        self.content = nn.Linear(_WIDTH, len(CONTENTS))

    def forward(self, power: Tensor) -> tuple[Tensor, Tensor]:
        """From (clips, frames, bins) at about unit level, to the voice's mask and (clips, frames, CONTENTS) logits."""
        pooled = torch.unflatten(power[..., _FINE:-1], -1, (_POOLED, _POOL)).mean(-1)
        level = 0.25 * (torch.cat([power[..., :_FINE], pooled], -1) + 1e-3).log()
        planes = [level, level - level.mean(-1, keepdim=True), 0.4 * (0.6 * level).exp(), self.place.expand_as(level)]
        features, skips = torch.stack(planes, -1).permute(0, 3, 1, 2), []
        for layer in self.down:
            features = layer(features)
            skips.append(features)
        frames = self.squeeze(_fold(features, 1))
        for layer in self.sequence:
            frames = frames + layer(frames)
        features = _fold(self.expand(frames), features.shape[3]) + skips.pop()
        for layer in self.up:
            skip = skips.pop()
            features = _fold(layer(features), skip.shape[3]) + skip
        bands = _fold(self.mask(features), _BANDS)[:, 0].float().sigmoid()
        mask = torch.cat([bands[..., :_FINE], bands[..., _FINE:].repeat_interleave(_POOL, -1)], -1)
        return functional.pad(mask, (0, 1)), self.content(frames[..., 0].transpose(1, 2)).float()


def _fold(features: Tensor, bands: int) -> Tensor:
    """Trades bands for channels, which in channels-last layout moves no data."""
    return torch.unflatten(features.permute(0, 2, 3, 1).flatten(2), 2, (bands, -1)).permute(0, 3, 1, 2)
