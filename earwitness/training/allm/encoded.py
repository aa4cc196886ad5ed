"""What the small model's frozen encoder makes of the training audio, worked out once and kept on disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earwitness.training.allm.lessons import Annotated
from earwitness.training.allm.scenes import Scenes
from earwitness.training.corpus.channels import Rng
from earwitness.training.corpus.composer import Part
from earwitness_core.audio import Samples
from workers.investigate.allm.chat import Clip
from workers.investigate.allm.local.audio_encoder import Encoder
from workers.investigate.allm.segments import Segments, segments_of
from workers.investigate.components import Component

_SHARD = 100
_NO_AUDIO = np.zeros(0, np.float32)
_DOUBT_SHARE = 0.3
_MEAN_SLOWING = 0.4
Row = dict[str, Any]


def encoded_scenes(
    scenes: Scenes, count: int, content_frames: Callable[[Samples], Samples], encoder: Encoder, folder: Path
) -> Iterator[Annotated]:
    def hear(number: int) -> Row:
        scene = scenes.draw(number)
        segments = segments_of(content_frames(scene.audio))
        return {
            "features": torch.from_numpy(encoder.features(Clip(scene.audio, segments))),
            "ticks": segments.ticks,
            "presence": torch.from_numpy(segments.presence),
            "parts": [(tuple(part.component), part.fake) for part in scene.parts],
        }

    for row in _kept(hear, count, folder / "scenes"):
        clip = Clip(_NO_AUDIO, Segments(row["ticks"], row["presence"].numpy()), row["features"].numpy())
        yield clip, [Part(Component(*component), fake, "") for component, fake in row["parts"]]


def doubted(clip: Clip, rng: Rng) -> Clip:
    """The content head is nearly always right about audio that it was trained on. This makes it err as it does on new
    audio, between speech and singing and between music and sound, so that the model learns to use Whisper too."""
    assert clip.segments
    pairs = clip.segments.presence.reshape(-1, 2, 2) + 1e-3
    odds = np.log(pairs[..., 0] / pairs[..., 1])
    blurred = odds * rng.uniform(0, 0.6, 2) + rng.normal(0, 1, 2) + rng.normal(0, 0.6, odds.shape)
    first = 1 / (1 + np.exp(-np.where(rng.random(2) < _DOUBT_SHARE, blurred, odds)))
    presence = np.stack([first, 1 - first], -1) * pairs.sum(-1, keepdims=True)
    return replace(clip, segments=replace(clip.segments, presence=presence.reshape(-1, 4).astype(np.float32)))


def slowed(clip: Clip, parts: Sequence[Part], rng: Rng) -> Annotated:
    """The same scene with other times, so that the model learns to quote them and meets long investigations."""
    assert clip.segments
    factor = 1 + rng.exponential(_MEAN_SLOWING)
    segments = replace(clip.segments, ticks=tuple(int(tick * factor) for tick in clip.segments.ticks))
    spans = (Component(kind, start * factor, end * factor) for kind, start, end in (one.component for one in parts))
    return replace(clip, segments=segments), [replace(one, component=at) for one, at in zip(parts, spans, strict=True)]


def _kept(make: Callable[[int], Row], count: int, folder: Path) -> Iterator[Row]:
    folder.mkdir(parents=True, exist_ok=True)
    for start in range(0, count, _SHARD):
        end = min(count, start + _SHARD)
        if not (path := folder / f"{start}-{end}.pt").exists():
            save_whole([make(number) for number in range(start, end)], path)
        yield from torch.load(path)


def save_whole(value: object, path: Path) -> None:
    """An interrupted run leaves the old file or the new one."""
    torch.save(value, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)
