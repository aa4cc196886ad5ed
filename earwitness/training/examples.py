"""Renders training examples, and draws clips from them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy import signal

from earwitness.training.corpus.channels import Codec, Rng, mix, random_channel, set_level
from earwitness.training.corpus.manifest import Recording
from earwitness.training.corpus.resynthesis import resynthesise
from earwitness.training.corpus.tones import line_sound
from earwitness.training.layers import WINDOW_SAMPLES
from earwitness.training.recipe import LONGEST_WINDOW_S, Emphasis
from earwitness_core.audio import SAMPLE_RATE, Samples, to_pcm16
from earwitness_core.vocabulary import CONTENTS, VOICES
from streamer.media.decode import read_mono

DOMAIN_SHARES = {"speech": 0.79, "singing": 0.07, "music": 0.07, "sound": 0.07}
STEP = SAMPLE_RATE // 10
NO_EXPERT = -1
_CLIP_STEPS = WINDOW_SAMPLES // STEP
_CODEC_DELAY = 1_200
_FADE = 400
_LONGEST_S = 60
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LEVEL_DB, _SILENCE_DB = -26, -46
# Singing, music and sound are heard on calls this much less often than speech is.
_OTHER_CALLS = 0.3
# The recordings of a smaller source are drawn no more often than at this size, or they would be memorised.
_SMALL_SOURCE = 20

# One row for each place a clip may start. `expert` indexes CONTENTS; `recording` indexes the training list;
# `end` is where its piece ends, and `seconds` the window that the piece was cut for.
CROP = np.dtype(
    [("start", "i8"), ("content", "u1", len(CONTENTS)), ("expert", "i1"), ("fake", "?"), ("recording", "i4"),
     ("resynthesised", "?"), ("weight", "f4"), ("end", "i8"), ("seconds", "u1")]
)  # fmt: skip


@dataclass(frozen=True)
class Augmentation:
    channels: bool = True
    resynthesis: float = 0.04
    """The share of real recordings turned into fakes."""
    call: Codec | None = None
    call_share: float = 0.0
    """The share of speech that passes through `call` in place of a media channel."""


def sampling_weights(recordings: Sequence[Recording], emphasis: Sequence[Emphasis] = ()) -> NDArray[np.float64]:
    """Fixed shares for domains, equal ones for labels, and by the square root of their size for sources.

    Sources with both labels count double, since there the label is not given away by the recording conditions.
    """
    sizes = Counter((row.domain, row.label, row.source) for row in recordings)
    paired = [(row.domain, "real" if row.is_fake else "fake", row.source) in sizes for row in recordings]
    own_sizes = np.array([sizes[row.domain, row.label, row.source] for row in recordings])
    weights = np.maximum(own_sizes, _SMALL_SOURCE) ** -0.5 * np.add(paired, 1)
    for rule in emphasis:
        weights *= [rule.factor_for(row) for row in recordings]
    for domain, label in {(row.domain, row.label) for row in recordings}:
        members = np.array([(row.domain, row.label) == (domain, label) for row in recordings])
        weights[members] *= DOMAIN_SHARES[domain] / weights[members].sum()
    return np.asarray(weights / weights.sum())


class Renderer:
    def __init__(
        self, recordings: Sequence[Recording], augmentation: Augmentation, emphasis: Sequence[Emphasis] = ()
    ) -> None:
        self._recordings, self._augmentation = recordings, augmentation
        self._weights = sampling_weights(recordings, emphasis)
        self._voices = defaultdict(list)
        for row in recordings:
            self._voices[_voice_of(row)].append(row)
        self._beds = [row for row in recordings if row.domain not in VOICES and not row.is_fake]

    def write_shard(self, path: Path, seed: Sequence[int], pieces: int, windows_s: Sequence[int]) -> None:
        """A piece is barely longer than its window: after one clip, the network knows the rest by its channel."""
        rng = np.random.default_rng(seed)
        demand = 1 / np.array(windows_s)
        lengths = [*windows_s, *rng.choice(windows_s, pieces, p=demand / demand.sum())][:pieces]
        tables, offset = [], 0
        with path.with_suffix(".pcm").open("wb") as file:
            for index, seconds in zip(rng.choice(len(self._recordings), pieces, p=self._weights), lengths, strict=True):
                audio, crops = self.render(index, rng, int(seconds))
                crops["start"] += offset
                crops["end"] = offset + len(audio)
                tables.append(crops)
                offset += len(audio)
                file.write(to_pcm16(audio))
        # The table is what marks a shard as finished, so it appears last and whole.
        with path.with_suffix(".partial").open("wb") as file:
            np.save(file, np.concatenate(tables))
        path.with_suffix(".partial").rename(path)

    def render(self, index: int, rng: Rng, seconds: int = LONGEST_WINDOW_S) -> tuple[Samples, np.ndarray]:
        recording, length = self._recordings[index], seconds * SAMPLE_RATE + 2 * STEP
        audio, fake, resynthesised = self._piece(recording, length, rng), recording.is_fake, False
        if recording.domain == "sound" and not fake and rng.random() < 0.1:
            audio = set_level(line_sound(length, rng), _LEVEL_DB)
        elif rng.random() < self._augmentation.resynthesis and not fake:
            audio, fake, resynthesised = resynthesise(audio, rng), True, True
        bed = None
        if self._augmentation.channels and recording.domain in VOICES and rng.random() < 0.12:
            audio = _with_pause(audio, rng)
        active = _activity(audio)
        if self._augmentation.channels:
            if recording.domain in VOICES and self._beds and rng.random() < 0.16:
                bed = self._beds[rng.integers(len(self._beds))]
                audio = mix(audio, self._piece(bed, length, rng), rng.uniform(5, 22))
            share = self._augmentation.call_share * (1 if recording.domain == "speech" else _OTHER_CALLS)
            channel = self._augmentation.call if self._augmentation.call and rng.random() < share else random_channel
            audio = channel(np.pad(audio, (0, _CODEC_DELAY)), rng)
        crops = _crops(active, recording, bed)
        crops["fake"], crops["recording"], crops["resynthesised"] = fake, index, resynthesised
        crops["seconds"] = seconds
        return audio, crops

    def _piece(self, recording: Recording, samples: int, rng: Rng) -> Samples:
        """More of the same voice fills out a short recording, whose length would hint at the label."""
        pace = int(rng.integers(18, 23)) if self._augmentation.channels and rng.random() < 0.25 else 20
        length, same_voice = samples * 20 // pace + 1, self._voices[_voice_of(recording)]
        parts = [_excerpt(recording, length, rng)]
        while sum(map(len, parts)) < length:
            parts.append(_excerpt(same_voice[rng.integers(len(same_voice))], length, rng))
        return np.asarray(signal.resample_poly(np.concatenate(parts)[:length], pace, 20)[:samples], np.float32)


def _voice_of(row: Recording) -> tuple[str, ...]:
    return row.source, row.domain, row.label, row.generator, row.speaker


def _excerpt(recording: Recording, length: int, rng: Rng) -> Samples:
    audio = set_level(_faded(np.nan_to_num(_read(recording.path))), _LEVEL_DB)
    start = rng.integers(max(1, len(audio) - length))
    return audio[start : start + length]


def _read(path: Path) -> Samples:
    """A built corpus needs no decoder, whose probing would take a fifth of the time to render."""
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(path) as file:
        if (file.subtype, file.samplerate, file.channels) == ("PCM_16", SAMPLE_RATE, 1) and file.frames:
            return np.asarray(file.read(_LONGEST_S * SAMPLE_RATE, "float32"))
    return read_mono(path, _LONGEST_S)


def _faded(audio: Samples) -> Samples:
    ramp = np.minimum(1, np.arange(len(audio), dtype=np.float32) / _FADE)
    return np.asarray(audio * ramp * ramp[::-1])


def _with_pause(audio: Samples, rng: Rng) -> Samples:
    """As in a conversation."""
    silence = int(rng.uniform(0.3, 1.15) * SAMPLE_RATE)
    return np.pad(_faded(audio[:-silence]), (silence, 0) if rng.random() < 0.5 else (0, silence))


def _activity(audio: Samples) -> NDArray[np.bool_]:
    power = np.square(audio[: len(audio) // STEP * STEP]).reshape(-1, STEP).mean(axis=1)
    return np.asarray(power > max(power.max() * 10**-2.5, 10 ** (_SILENCE_DB / 10)))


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
    crops["weight"] = 1 / max(1, len(crops))
    return crops


class Examples:
    """Random clips from rendered shards."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._audio = [np.memmap(path.with_suffix(".pcm"), "<i2", "r") for path in shards]
        tables = [np.load(path) for path in shards]
        self.crops = np.concatenate(tables)
        self._shard = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        self.keep(np.ones(len(self.crops), bool))

    def keep(self, wanted: np.ndarray) -> None:
        """Draws each crop in proportion to its entry."""
        self._cumulative = np.cumsum(self.crops["weight"] * wanted, dtype=np.float64)

    def batch(
        self, size: int, rng: Rng, length: int = WINDOW_SAMPLES, number: int | None = None
    ) -> tuple[Samples, np.ndarray]:
        """A longer clip than the usual window holds its crop, and takes that crop's labels.

        Batches with consecutive numbers spread evenly over the pieces, so that few are drawn twice or never.
        """
        places = rng.random(size) if number is None else (number * size + np.arange(size)) * _GOLDEN_RATIO % 1
        rows = np.searchsorted(self._cumulative, places * self._cumulative[-1], "right")
        starts = self.crops["start"][rows] + rng.integers(STEP, size=size)
        starts = np.minimum(starts, self.crops["end"][rows] - length)
        clips = [
            self._audio[shard][start : start + length] for shard, start in zip(self._shard[rows], starts, strict=True)
        ]
        return np.stack(clips).astype(np.float32) / np.float32(32768), self.crops[rows]
