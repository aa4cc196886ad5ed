"""Renders training examples once, in shards on disk: codecs cost as much as the network, so passes share them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from earwitness.training.corpus.channels import Rng, mix, random_channel, set_level
from earwitness.training.corpus.manifest import Recording
from earwitness.training.corpus.resynthesis import resynthesise
from earwitness.training.corpus.tones import line_sound
from earwitness_core.audio import CLIP_SAMPLES, SAMPLE_RATE, Samples, to_pcm16
from earwitness_core.vocabulary import CONTENTS, VOICES
from streamer.media.decode import read_mono

DOMAIN_SHARES = {"speech": 0.67, "singing": 0.11, "music": 0.11, "sound": 0.11}
PIECE_SAMPLES = 3 * SAMPLE_RATE
STEP = SAMPLE_RATE // 10
NO_EXPERT = -1
_CLIP_STEPS = CLIP_SAMPLES // STEP
_CODEC_DELAY = 1_200

# One row for each place a clip may start. `expert` indexes CONTENTS; `recording` indexes the training list.
CROP = np.dtype(
    [("start", "i8"), ("content", "u1", len(CONTENTS)), ("expert", "i1"), ("fake", "?"), ("recording", "i4"),
     ("resynthesised", "?"), ("weight", "f4")]
)  # fmt: skip


@dataclass(frozen=True)
class Augmentation:
    channels: bool = True
    resynthesis: float = 0.04
    """The share of real recordings turned into fakes."""


def sampling_weights(recordings: Sequence[Recording]) -> NDArray[np.float64]:
    """Fixed shares for domains, equal ones for labels, and by the square root of their size for sources.

    Sources with both labels count double, since there the label is not given away by the recording conditions.
    """
    sizes = Counter((row.domain, row.label, row.source) for row in recordings)
    paired = [(row.domain, "real" if row.is_fake else "fake", row.source) in sizes for row in recordings]
    weights = np.array([sizes[row.domain, row.label, row.source] ** -0.5 for row in recordings]) * np.add(paired, 1)
    for domain, label in {(row.domain, row.label) for row in recordings}:
        members = np.array([(row.domain, row.label) == (domain, label) for row in recordings])
        weights[members] *= DOMAIN_SHARES[domain] / weights[members].sum()
    return np.asarray(weights / weights.sum())


class Renderer:
    def __init__(self, recordings: Sequence[Recording], augmentation: Augmentation) -> None:
        self._recordings, self._augmentation = recordings, augmentation
        self._weights = sampling_weights(recordings)
        self._beds = [row for row in recordings if row.domain not in VOICES and not row.is_fake]

    def write_shard(self, path: Path, seed: int, pieces: int) -> None:
        rng = np.random.default_rng(seed)
        tables, offset = [], 0
        with path.with_suffix(".pcm").open("wb") as file:
            for index in rng.choice(len(self._recordings), pieces, p=self._weights):
                audio, crops = self.render(index, rng)
                crops["start"] += offset
                tables.append(crops)
                offset += len(audio)
                file.write(to_pcm16(audio))
        # The table is what marks a shard as finished, so it appears last and whole.
        with path.with_suffix(".partial").open("wb") as file:
            np.save(file, np.concatenate(tables))
        path.with_suffix(".partial").rename(path)

    def render(self, index: int, rng: Rng) -> tuple[Samples, np.ndarray]:
        recording = self._recordings[index]
        audio, fake, resynthesised = _piece(recording, rng), recording.is_fake, False
        if recording.domain == "sound" and not fake and rng.random() < 0.1:
            audio = line_sound(PIECE_SAMPLES, rng)
        elif rng.random() < self._augmentation.resynthesis and not fake:
            audio, fake, resynthesised = resynthesise(audio, rng), True, True
        bed = None
        if self._augmentation.channels:
            audio = _vary_delivery(audio, rng, pause=recording.domain in VOICES)
        active = _activity(audio)
        if self._augmentation.channels:
            if recording.domain in VOICES and self._beds and rng.random() < 0.2:
                bed = self._beds[rng.integers(len(self._beds))]
                audio = mix(audio, _piece(bed, rng), rng.uniform(5, 22))
            audio = random_channel(np.pad(audio, (0, _CODEC_DELAY)), rng)
        crops = _crops(active, recording, bed)
        crops["fake"], crops["recording"], crops["resynthesised"] = fake, index, resynthesised
        return audio, crops


def _piece(recording: Recording, rng: Rng) -> Samples:
    audio = read_mono(recording.path, max_s=60)
    start = rng.integers(max(1, len(audio) - PIECE_SAMPLES))
    piece = np.nan_to_num(audio[start : start + PIECE_SAMPLES])
    return set_level(np.pad(piece, (0, max(0, CLIP_SAMPLES + 3 * STEP - len(piece)))), -26)


def _vary_delivery(audio: Samples, rng: Rng, pause: bool) -> Samples:
    """A faster or slower voice, and the pauses of a conversation."""
    if rng.random() < 0.25:
        audio = signal.resample_poly(audio, rng.integers(18, 23), 20).astype(np.float32)
    if pause and rng.random() < 0.25:
        silence = int(rng.uniform(0.3, 1.2) * SAMPLE_RATE)
        fade = np.minimum(1, np.arange(len(audio), dtype=np.float32) / 400)
        audio = np.pad(audio * fade, (silence, 0)) if rng.random() < 0.5 else np.pad(audio * fade[::-1], (0, silence))
    return audio


def _activity(audio: Samples) -> NDArray[np.bool_]:
    power = np.square(audio[: len(audio) // STEP * STEP]).reshape(-1, STEP).mean(axis=1)
    return np.asarray(power > max(power.max() * 10**-2.5, 1e-9))


def _crops(active: NDArray[np.bool_], recording: Recording, bed: Recording | None) -> np.ndarray:
    """A clip that misses the voice is background, and trains no expert. One that grazes it is left out."""
    heard = np.convolve(active, np.ones(_CLIP_STEPS, int), "valid")[:-1]
    crops = np.zeros(len(heard), CROP)
    crops["start"] = np.arange(len(heard)) * STEP
    crops["expert"] = np.where(heard > 0, CONTENTS.index(recording.domain), NO_EXPERT)
    crops["content"][:, CONTENTS.index(recording.domain)] = heard > 0
    if bed:
        crops["content"][:, CONTENTS.index(bed.domain)] = 1
    elif recording.domain != "music":
        crops["content"][heard == 0, CONTENTS.index("sound")] = 1
    crops = np.asarray(crops[(heard >= 3) | ((heard == 0) & (recording.domain != "music"))])
    # Equal weight for each piece, or longer recordings, which tend to be fake, would count for more.
    crops["weight"] = 1 / max(1, len(crops))
    return crops


class Examples:
    """Random one-second clips from rendered shards."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._audio = [np.memmap(path.with_suffix(".pcm"), "<i2", "r") for path in shards]
        tables = [np.load(path) for path in shards]
        self.crops = np.concatenate(tables)
        self._shard = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        self.keep(np.ones(len(self.crops), bool))

    def keep(self, wanted: np.ndarray) -> None:
        """Draws each crop in proportion to its entry."""
        self._cumulative = np.cumsum(self.crops["weight"] * wanted, dtype=np.float64)

    def batch(self, size: int, rng: Rng) -> tuple[Samples, np.ndarray]:
        rows = np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1], "right")
        starts = self.crops["start"][rows] + rng.integers(STEP, size=size)
        clips = [
            self._audio[shard][start : start + CLIP_SAMPLES]
            for shard, start in zip(self._shard[rows], starts, strict=True)
        ]
        return np.stack(clips).astype(np.float32) / np.float32(32768), self.crops[rows]
