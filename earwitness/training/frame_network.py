"""The spectral network, extended to judge every 40 ms of a clip."""

import torch
from torch import Tensor, nn

from earwitness.training.layers import Residual
from earwitness.training.spectral_network import WIDTH, SpectralNetwork
from earwitness_core.vocabulary import CONTENTS


class FrameNetwork(nn.Module):
    """Gives (clips, frames, 5) logits: the four experts, then one that asks whether anything at all is fake."""

    def __init__(self, start: SpectralNetwork) -> None:
        super().__init__()
        self.spectral = start
        self.whole = nn.Linear(2 * WIDTH, len(CONTENTS) + 1)
        self.local = nn.Sequential(Residual(WIDTH, (1, 5)), nn.Conv2d(WIDTH, len(CONTENTS) + 1, 1))
        for parameter in (*self.whole.parameters(), *self.local[1].parameters()):
            nn.init.zeros_(parameter)

    def forward(self, clips: Tensor) -> Tensor:
        frames = self.spectral.frames(clips)
        experts, _, _ = self.spectral.heads(frames)
        pooled = torch.cat([frames.mean((2, 3)), frames.amax((2, 3))], 1)
        whole = torch.cat([experts, experts.mean(1, keepdim=True)], 1) + self.whole(pooled)
        return torch.add(whole[:, None], self.local(frames)[:, :, 0].transpose(1, 2)).float()
