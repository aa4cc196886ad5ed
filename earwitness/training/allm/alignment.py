"""Teaches the projector alone to name each stretch. It takes seconds, and the language model then reads known words."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from earwitness.training.allm.encoded import doubted
from earwitness.training.allm.lessons import Annotated
from earwitness.training.corpus.composer import Part
from earwitness_core.vocabulary import BACKGROUNDS, VOICES
from workers.investigate.allm.chat import Clip
from workers.investigate.allm.local.audio_encoder import Projector, projector_inputs
from workers.investigate.allm.segments import TICK_S
from workers.investigate.components import Component

_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 64, 1e-3, 0.3


def align(projector: Projector, scenes: Sequence[Annotated], steps: int) -> None:
    features = torch.from_numpy(np.concatenate([np.asarray(clip.features) for clip, _ in scenes]))
    projector.mean.copy_(features.mean(0))
    projector.spread.copy_(features.std(0, correction=0) + 1e-3)
    words = [_true_words(*scene) for scene in scenes]
    optimiser = torch.optim.AdamW(projector.parameters(), weight_decay=_WEIGHT_DECAY)
    rng = np.random.default_rng(0)
    projector.train()
    for step in range(steps):
        chosen = rng.integers(len(scenes), size=_BATCH)
        rows = [(*_inputs(doubted(scenes[number][0], rng)), words[number]) for number in chosen]
        *inputs, shares, truth = (
            pad_sequence(list(column), batch_first=True).to(projector.mean.device) for column in zip(*rows, strict=True)
        )
        _, logits = projector(*inputs, shares)
        losses = cross_entropy(logits.movedim(-1, 1), truth, reduction="none").sum(-1)
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        optimiser.zero_grad()
        torch.autograd.backward((losses * shares.sqrt()).sum() / _BATCH)
        optimiser.step()


def _inputs(clip: Clip) -> tuple[Tensor, Tensor, Tensor]:
    assert clip.segments
    return projector_inputs(clip.segments, np.asarray(clip.features))


def _true_words(clip: Clip, parts: Sequence[Part]) -> Tensor:
    """For each stretch and slot: the content that fills most of it, or the last word, for none."""
    assert clip.segments
    words = []
    for start, end in pairwise(clip.segments.ticks):
        stretch = Component("sound", start * TICK_S, end * TICK_S)
        for layer in (VOICES, BACKGROUNDS):
            filled_s = [
                sum(stretch.overlap_s(part.component) for part in parts if part.component.content == content)
                for content in layer
            ]
            words.append(int(np.argmax([*filled_s, stretch.duration_s - sum(filled_s)])))
    return torch.tensor(words).view(-1, 2)
