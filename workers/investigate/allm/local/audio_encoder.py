"""The small model's audio input: a frozen Whisper encoder, and the projector that turns its output into tokens."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperFeatureExtractor, WhisperModel

from earwitness_core.audio import SAMPLE_RATE, Samples, rms
from earwitness_core.vocabulary import CONTENTS
from workers.investigate.allm.chat import Clip
from workers.investigate.allm.segments import FRAMES_PER_TICK, Segments

SLOT_WORDS = ((" speech", " singing", " silence"), (" music", " sound", " quiet"))
"""Each stretch is two tokens, one for its voice and one for its background. Each starts as a blend of these words."""
_LEVEL = 0.05
_WIDTH = 96


class Encoder(nn.Module):
    """Runs on the clip's own length. Whisper's usual padding to 30 s would cost four times as much."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.whisper = WhisperModel.from_pretrained(name).encoder.requires_grad_(False)
        self._log_mel = WhisperFeatureExtractor(feature_size=self.whisper.config.num_mel_bins)
        self.width: int = 2 * len(self.whisper.layers) * self.whisper.config.d_model

    @torch.no_grad()
    def features(self, clip: Clip) -> Samples:
        """The mean and spread of the frames: a row for each segment."""
        assert clip.segments
        if clip.features is None:
            audio = clip.audio * np.float32(_LEVEL / (rms(clip.audio) + 1e-9))
            longest = self._log_mel.n_samples
            frames = torch.cat([self._frames(audio[at : at + longest]) for at in range(0, len(audio), longest)])
            edges = [tick * FRAMES_PER_TICK for tick in clip.segments.ticks]
            stretches = (frames[min(start, len(frames) - 1) : end] for start, end in pairwise(edges))
            rows = [torch.cat([stretch.mean(0), stretch.std(0, correction=0)]) for stretch in stretches]
            clip.features = torch.stack(rows).cpu().numpy()
        return clip.features

    def _frames(self, audio: Samples) -> Tensor:
        """Of every layer: early ones know more of sounds and music, and late ones more of speech."""
        audio = np.pad(audio, (0, max(0, SAMPLE_RATE // 10 - len(audio))))
        mel = self._log_mel(audio, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt").input_features
        whisper, states = self.whisper, []
        hidden = functional.gelu(whisper.conv2(functional.gelu(whisper.conv1(mel.to(whisper.conv1.weight))))).mT
        hidden = hidden + whisper.embed_positions.weight[: hidden.shape[1]]
        for layer in whisper.layers:
            hidden = layer(hidden, None)
            states.append(hidden[0].float())
        return torch.cat(states, dim=1)


class Projector(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, words: Tensor) -> None:
        """`words` holds the language model's embeddings of SLOT_WORDS."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.sound = nn.Sequential(nn.Dropout(0.5), nn.Linear(features, _WIDTH), nn.GELU())
        self.body = nn.Sequential(nn.Linear(2 * (_WIDTH + len(CONTENTS)), _WIDTH), nn.GELU())
        self.kinds = nn.Linear(_WIDTH + len(CONTENTS), words.shape[0] * words.shape[1])
        self.words = nn.Parameter(words.float().clone())

    def load(self, path: Path) -> None:
        """A projector that 0.2.0 trained also holds `gist`, a layer that nothing reads."""
        self.load_state_dict({name: values for name, values in load_file(path).items() if not name.startswith("gist.")})

    def forward(self, features: Tensor, presence: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens, and the logits of their words, for (..., stretches) that each fill a share of their clip."""
        presence_logits = presence.clamp(0.02, 0.98).logit() / 2
        own = torch.cat([self.sound((features - self.mean) / self.spread), presence_logits], -1)
        whole = (own * shares[..., None]).sum(-2, keepdim=True)
        hidden = self.body(torch.cat([own, whole.expand_as(own)], -1))
        slots = len(self.words)
        logits = self.kinds(torch.cat([hidden, presence_logits], -1)).unflatten(-1, (slots, -1)).float()
        # Whisper only corrects the content head, so a better content head helps without any training here.
        pairs = torch.unflatten(presence, -1, (slots, -1))
        logits = logits + torch.cat([pairs, 1 - pairs.sum(-1, keepdim=True)], -1).clamp(min=0.01).log()
        return torch.einsum("...sw,swd->...sd", logits.softmax(-1), self.words), logits


def projector_inputs(segments: Segments, features: Samples) -> tuple[Tensor, Tensor, Tensor]:
    lengths = torch.tensor(segments.ticks).diff()
    return torch.from_numpy(features), torch.from_numpy(segments.presence), lengths / lengths.sum()
