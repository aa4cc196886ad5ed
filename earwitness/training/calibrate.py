"""Fits the calibration and the router's reference on development sources, through the exported network."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from earwitness import terminal
from earwitness.parallel import ordered_map, usable_cores
from earwitness.training.corpus import channels
from earwitness.training.corpus.manifest import Recording
from earwitness.training.examples import sampling_weights
from earwitness_core.audio import CLIP_SAMPLES, Samples
from earwitness_core.settings import TrackSettings
from earwitness_core.vocabulary import BANDS, CONTENTS, Band, Content
from streamer.media.decode import read_mono
from workers.models import gate
from workers.models.calibration import (
    CALIBRATION_FILE,
    TAIL_SHARE,
    Calibration,
    ExpertCalibration,
    Line,
    Tail,
    saturation,
)
from workers.models.experts import Network, Outputs
from workers.models.router import write_reference
from workers.track.runs import LONGEST_STRETCH, Evidence, Point

Floats = NDArray[np.float64]

MISSES_ALLOWED = 0.09
"""The share of development fakes that may be called real."""
_LEAST_REAL_STREAMS = 100
_LEAST_CAUGHT = 0.2
_STREAMS_PER_SOURCE = 40
_DEFAULT_HALF_WEIGHT_S = 1.0


@dataclass(frozen=True)
class Heard:
    """The clips of one recording through one channel that passed the gate."""

    recording: Recording
    band: Band
    outputs: Outputs

    @property
    def logits(self) -> Floats:
        return self.outputs.logits[:, CONTENTS.index(self.recording.domain)].astype(np.float64)


def calibrate(
    model_dir: Path,
    training: Sequence[Recording],
    clips: Sequence[Recording],
    streams: Sequence[Recording],
    references: int,
) -> None:
    network = Network(model_dir, threads=1)
    heard_clips, heard_streams = listen(network, clips), listen(network, capped(streams))
    calibration = fit_calibration(network.name, heard_clips, heard_streams)
    (model_dir / CALIBRATION_FILE).write_text(calibration.model_dump_json(indent=1) + "\n")
    build_reference(network, model_dir, training, heard_clips, references)


def capped(streams: Sequence[Recording]) -> list[Recording]:
    by_source = defaultdict(list)
    for row in streams:
        by_source[row.source].append(row)
    return [row for rows in by_source.values() for row in rows[:_STREAMS_PER_SOURCE]]


def listen(network: Network, recordings: Sequence[Recording]) -> list[Heard]:
    """Each recording twice: in wide band, as it is or through Opus, and through G.711."""

    def hear(numbered: tuple[int, Recording]) -> list[Heard | None]:
        number, recording = numbered
        audio = channels.set_level(np.nan_to_num(read_mono(recording.path, max_s=60)), -24)
        wide = channels.opus(audio, 32_000, "lowdelay") if number % 2 else audio
        return [_hear(network, recording, version) for version in (wide, channels.g711(audio))]

    with terminal.progress_bars() as progress:
        results = progress.track(
            ordered_map(hear, enumerate(recordings), usable_cores()), len(recordings), description="calibrating"
        )
        return [heard for pair in results for heard in pair if heard]


def _hear(network: Network, recording: Recording, audio: Samples) -> Heard | None:
    clips = np.resize(audio, (max(1, len(audio) // CLIP_SAMPLES), CLIP_SAMPLES))
    has_signal, narrow = gate.inspect(clips)
    if not has_signal.any():
        return None
    return Heard(recording, "narrow" if narrow[has_signal].mean() > 0.5 else "wide", network.run(clips[has_signal]))


def fit_calibration(model: str, clips: Sequence[Heard], streams: Sequence[Heard]) -> Calibration:
    calibration = Calibration(model=model, half_weight_s=_half_weight_s([*streams] or clips), experts={})
    for content in CONTENTS:
        own_clips, own_streams = (
            [heard for heard in group if heard.recording.domain == content] for group in (clips, streams)
        )
        calibration.experts[content] = _fit_expert(calibration, content, own_clips, own_streams)
    return calibration


def _half_weight_s(recordings: Sequence[Heard]) -> float:
    """The variance of clips within a voice over that between voices of the same label, as in a random-effects model."""
    voices = [heard for heard in recordings if heard.recording.domain == "speech" and len(heard.logits) > 2]
    groups = [[heard for heard in voices if heard.recording.is_fake == fake] for fake in (False, True)]
    if min(map(len, groups)) < 2:
        return _DEFAULT_HALF_WEIGHT_S
    within = np.mean([np.mean([heard.logits.var(ddof=1) for heard in group]) for group in groups])
    between = np.mean([np.var([heard.logits.mean() for heard in group]) for group in groups])
    return round(float(np.clip(within / (between + 1e-9), 0.25, 8)), 3)


def _fit_expert(
    calibration: Calibration, content: Content, clips: list[Heard], streams: list[Heard]
) -> ExpertCalibration:
    lines = {band: _fit_line(calibration, [heard for heard in clips if heard.band == band]) for band in BANDS}
    unknown = Tail(start=0, scale=1)
    expert = ExpertCalibration(lines=lines, brief=unknown, stream=unknown, real_below=-1, keeps_budget=False)
    fakes = [heard for heard in clips if heard.recording.is_fake]
    if not fakes or len(fakes) == len(clips):
        return expert

    def evidence(heard: Heard) -> Floats:
        return heard.logits * lines[heard.band].slope + lines[heard.band].bias

    def peaks(group: list[Heard]) -> Floats:
        return np.array([_peak(calibration, content, evidence(heard)) for heard in group])

    whole = np.array([calibration.log_odds(evidence(heard).mean(), len(heard.logits)) for heard in fakes])
    expert.real_below = min(0.0, _quantile(whole, MISSES_ALLOWED, _weights(fakes)))
    real_clips, real_streams = ([heard for heard in group if not heard.recording.is_fake] for group in (clips, streams))
    expert.brief = _tail(peaks(real_clips), _weights(real_clips))
    expert.stream = _tail(peaks(real_streams), _weights(real_streams)) if real_streams else expert.brief
    budget = TrackSettings().false_alarm_budget
    long_fakes = [heard for heard in streams if heard.recording.is_fake] or fakes
    caught = np.average(peaks(long_fakes) >= expert.threshold(budget, 0), weights=_weights(long_fakes))
    expert.keeps_budget = bool(
        len({heard.recording for heard in real_streams}) >= _LEAST_REAL_STREAMS and caught >= _LEAST_CAUGHT
    )
    return expert


def _fit_line(calibration: Calibration, clips: list[Heard]) -> Line:
    fake = [heard.recording.is_fake for heard in clips]
    if len(set(fake)) < 2:
        return Line(slope=0, bias=0)
    shrink = np.array([saturation(len(heard.logits), calibration.half_weight_s) for heard in clips])
    features = np.column_stack([shrink * [heard.logits.mean() for heard in clips], shrink])
    slope, bias = LogisticRegression(fit_intercept=False).fit(features, fake, _weights(clips)).coef_[0]
    # An expert that is worse than chance here is silenced, not inverted.
    return Line(slope=round(slope, 4), bias=round(bias, 4)) if slope > 0 else Line(slope=0, bias=0)


def _peak(calibration: Calibration, content: Content, values: Floats) -> float:
    """The highest log odds that the tracker would reach on these clips."""
    evidence, peak = (
        Evidence(),
        calibration.log_odds(values[:LONGEST_STRETCH].mean(), min(len(values), LONGEST_STRETCH)),
    )
    for second, value in enumerate(values):
        evidence.add(Point(second * CLIP_SAMPLES, (second + 1) * CLIP_SAMPLES, content, value, 0))
        if stretch := evidence.strongest(calibration):
            peak = max(peak, stretch.log_odds)
    return peak


def _tail(peaks: Floats, weights: Floats) -> Tail:
    start = _quantile(peaks, 1 - TAIL_SHARE, weights)
    above = peaks >= min(start, peaks.max())
    return Tail(start=start, scale=round(max(0.05, float(np.average(peaks[above] - start, weights=weights[above]))), 4))


def _quantile(values: Floats, share: float, weights: Floats) -> float:
    return round(float(np.quantile(values, share, weights=weights, method="inverted_cdf")), 4)


def _weights(group: Sequence[Heard]) -> Floats:
    """Equal for the two labels, and by the square root of their size for sources, so that no large one decides."""
    sizes = Counter((heard.recording.label, heard.recording.source) for heard in group)
    weights = np.array([sizes[heard.recording.label, heard.recording.source] ** -0.5 for heard in group])
    fake = np.array([heard.recording.is_fake for heard in group])
    weights /= np.where(fake, weights[fake].sum(), weights[~fake].sum())
    return np.asarray(weights / weights.mean())


def build_reference(
    network: Network, model_dir: Path, training: Sequence[Recording], unseen: Sequence[Heard], size: int
) -> None:
    """One second of each of `size` training recordings, through the training channels."""
    picks = np.random.default_rng(0).choice(len(training), size, p=sampling_weights(training))
    found = [
        heard
        for heard in ordered_map(partial(_hear_one_second, network, training), enumerate(picks), usable_cores())
        if heard
    ]
    embeddings, others = (np.concatenate([heard.outputs.embeddings for heard in group]) for group in (found, unseen))
    write_reference(model_dir, embeddings, others)


def _hear_one_second(network: Network, training: Sequence[Recording], numbered: tuple[int, int]) -> Heard | None:
    recording = training[numbered[1]]
    audio = np.nan_to_num(read_mono(recording.path, max_s=2))[: 2 * CLIP_SAMPLES]
    return _hear(network, recording, channels.random_channel(audio, np.random.default_rng(numbered[0]))[-CLIP_SAMPLES:])
