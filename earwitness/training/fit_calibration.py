"""Fits each expert's lines and bars. As in screening, a window belongs to the expert of its foreground."""

from collections import Counter
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np

from earwitness.logistic import Floats, fit_logistic
from earwitness.training.corpus.manifest import Recording
from earwitness_core.settings import TrackSettings
from earwitness_core.vocabulary import BANDS, CONTENTS, MUSICAL, VOICES, Band, Content
from workers.models.calibration import TAIL_SHARE, ExpertCalibration, Line, Tail, saturation
from workers.models.experts import WindowScores
from workers.models.manifest import Manifest, Marks
from workers.track.runs import Point, RecentScores, as_stretch, layer_of

MISSES_ALLOWED = 0.09
"""The share of development fakes that may be called real."""
_LEAST_REAL_STREAMS = 100
LEAST_CAUGHT = 0.2
_BUDGET = TrackSettings().false_alarm_budget
_DEFAULT_HALF_WEIGHT_S = 1.0


class _Window(NamedTuple):
    content: Content
    band: Band
    logit: float
    comb_llr: float
    row: int

    def llr(self, manifest: Manifest) -> float:
        line = manifest.experts[self.content].lines[self.band]
        return float(self.logit * line.slope + self.comb_llr * line.comb + line.bias)


class ScoredRecording(NamedTuple):
    """One recording through one channel. Under an `uncalibrated` manifest, its scores are the raw logits."""

    recording: Recording
    scores: WindowScores

    def windows(self) -> list[_Window]:
        """Those that the label is about: the noise between a synthetic voice's words is not a fake."""
        is_voice, scores = self.recording.domain in VOICES, self.scores
        return [
            _Window(CONTENTS[column], BANDS[int(scores.narrow[row])], scores.llrs[row, column], combs[column], row)
            for row, (column, combs) in enumerate(zip(scores.foreground, scores.comb_llrs, strict=True))
            if (CONTENTS[column] in VOICES) == is_voice or {CONTENTS[column], self.recording.domain} <= set(MUSICAL)
        ]


class Trial(NamedTuple):
    recording: Recording
    content: Content
    log_odds: float
    peak_log_odds: float
    """The highest that the tracker would reach."""


def uncalibrated(manifest: Manifest) -> Manifest:
    expert = ExpertCalibration(
        lines=dict.fromkeys(BANDS, Line(slope=1, bias=0)),
        screening=Tail(start=0, scale=1),
        real_below=-1,
        keeps_budget=False,
    )
    return manifest.model_copy(update={"experts": {content: expert.model_copy(deep=True) for content in CONTENTS}})


def fit_calibration(
    manifest: Manifest, clips: Sequence[ScoredRecording], streams: Sequence[ScoredRecording], half_weight_s: float = 0
) -> Manifest:
    """`half_weight_s` is fitted too, unless it is given."""
    manifest = uncalibrated(manifest)
    manifest.half_weight_s = half_weight_s or _half_weight_s([*streams] or clips, manifest.hop_s)
    for content, expert in manifest.experts.items():
        expert.lines = {band: _fit_line(manifest, clips, content, band) for band in BANDS}
    trials = [[trial for scored in group if (trial := trial_of(manifest, scored))] for group in (clips, streams)]
    for content in CONTENTS:
        alike = ([trial for trial in group if layer_of(trial.content) == layer_of(content)] for group in trials)
        _fit_bars(manifest, content, *alike)
    manifest.marks = marks_of(manifest.experts["speech"].screening)
    return manifest


def fit_tail(peaks: Floats, weights: Floats) -> Tail:
    start = _quantile(peaks, 1 - TAIL_SHARE, weights)
    above = peaks > start
    scale = float(np.average(peaks[above] - start, weights=weights[above])) if above.any() else 0
    return Tail(start=round(start, 4), scale=round(max(0.05, scale), 4))


def higher_tail(tails: Sequence[Tail]) -> Tail:
    """Clips come from more sources, and streams have more chances, so either may set the bar."""
    return max(tails, key=lambda tail: tail.bar(_BUDGET))


def marks_of(tail: Tail) -> Marks:
    """Where the default budgets' bars lie, so that a timeline agrees with the alerts."""
    doubtful = round(max(tail.bar(TrackSettings().suspicion_budget), 0.01), 2)
    return Marks(doubtful=doubtful, synthetic=round(max(tail.bar(_BUDGET), doubtful + 0.01), 2))


def _half_weight_s(recordings: Sequence[ScoredRecording], hop_s: float) -> float:
    """The variance within a voice over that between voices of the same label, as in a random-effects model."""
    groups: tuple[list[list[float]], ...] = ([], [])
    for scored in recordings:
        if len(logits := [one.logit for one in scored.windows() if one.content == "speech"]) > 2:
            groups[scored.recording.is_fake].append(logits)
    if min(map(len, groups)) < 2:
        return _DEFAULT_HALF_WEIGHT_S
    within = np.mean([np.mean([np.var(logits, ddof=1) for logits in group]) for group in groups])
    between = np.mean([np.var([np.mean(logits) for logits in group]) for group in groups])
    return round(float(np.clip(hop_s * within / (between + 1e-9), 0.25, 8)), 3)


def _fit_line(manifest: Manifest, clips: Sequence[ScoredRecording], content: Content, band: Band) -> Line:
    recordings, design = [], []
    for scored in clips:
        if values := [(one.logit, one.comb_llr, 1) for one in scored.windows() if one[:2] == (content, band)]:
            recordings.append(scored.recording)
            design.append(np.mean(values, axis=0) * saturation(len(values) * manifest.hop_s, manifest.half_weight_s))
    if len(set(fake := [recording.is_fake for recording in recordings])) < 2:
        return Line(slope=0, bias=0)
    # Evidence that is worse than chance here is silenced, not inverted.
    fit = fit_logistic(design, fake, source_weights(recordings), non_negative=(True, True, False))
    slope, comb, bias = fit.coefficients.round(4).tolist()
    return Line(slope=slope, comb=comb, bias=bias if slope or comb else 0)


def trial_of(manifest: Manifest, scored: ScoredRecording) -> Trial | None:
    hop, recent = manifest.framing.hop_samples, RecentScores()
    if not (windows := scored.windows()):
        return None
    layer = mode(layer_of(one.content) for one in windows)
    points, stretches = [], []
    for place, window in enumerate(one for one in windows if layer_of(one.content) == layer):
        points.append(Point(place * hop, (place + 1) * hop, window.content, window.llr(manifest), 0))
        recent.add(points[-1], manifest)
        stretches.append(recent.strongest(manifest))
    whole = as_stretch(points, manifest)
    peak = max((stretch.log_odds for stretch in stretches if stretch), default=whole.log_odds)
    return Trial(scored.recording, whole.content, whole.log_odds, peak)


def _fit_bars(manifest: Manifest, content: Content, clips: list[Trial], streams: list[Trial]) -> None:
    expert = manifest.experts[content]
    real_clips, fake_clips, real_streams, fake_streams = (
        [trial for trial in group if trial.recording.is_fake == fake] for group in (clips, streams) for fake in (0, 1)
    )
    if not real_clips or not fake_clips:
        return
    whole = np.array([trial.log_odds for trial in fake_clips])
    expert.real_below = min(0.0, round(_quantile(whole, MISSES_ALLOWED, _peaks(fake_clips)[1]), 4))
    # No clip is long enough to raise an alert for a song.
    groups = [real_streams] if content in MUSICAL and real_streams else [real_clips, real_streams]
    expert.screening = higher_tail([fit_tail(*_peaks(trials)) for trials in groups if trials])
    peaks, weights = _peaks(fake_streams or fake_clips)
    caught = np.average(peaks >= expert.screening.bar(_BUDGET), weights=weights)
    has_data = len({trial.recording for trial in real_streams}) >= _LEAST_REAL_STREAMS
    expert.keeps_budget = bool(has_data and caught >= LEAST_CAUGHT)


def _peaks(trials: Sequence[Trial]) -> tuple[Floats, Floats]:
    """With their weights."""
    return np.array([trial.peak_log_odds for trial in trials]), source_weights([trial.recording for trial in trials])


def _quantile(values: Floats, share: float, weights: Floats) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def source_weights(recordings: Sequence[Recording]) -> Floats:
    """Equal for the two labels, and by the square root of their size for sources, so that no large one decides."""
    sizes = Counter((row.label, row.source) for row in recordings)
    weights = np.array([sizes[row.label, row.source] ** -0.5 for row in recordings])
    fake = np.array([row.is_fake for row in recordings])
    weights /= np.where(fake, weights[fake].sum(), weights[~fake].sum())
    return np.asarray(weights / weights.mean())
