"""Writes a model folder's manifest and router reference, from development sources scored as screening scores them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from earwitness import terminal
from earwitness.parallel import ordered_map, usable_cores
from earwitness.training.comparator import Heard, fit_comparator
from earwitness.training.corpus import channels
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit_calibration import ScoredRecording, fit_calibration, source_weights, uncalibrated
from earwitness.training.recipe import Recipe
from earwitness_core.audio import Samples, seconds
from earwitness_core.messages import digest
from earwitness_core.settings import ScreenSettings
from streamer.media.decode import read_mono
from workers.models.combs import Combs
from workers.models.experts import Experts
from workers.models.files import write_model_file
from workers.models.manifest import MANIFEST_FILE, Manifest, load_manifest
from workers.models.onnx_detector import OnnxDetector
from workers.models.router import Router, write_reference

_STREAMS_PER_SOURCE = {"speech": 40}


class Hearings(NamedTuple):
    """Each recording is heard twice, in wide band and on a line, so that the bars hold on both."""

    call: channels.Codec | None

    def of(self, recording: Recording) -> tuple[Samples, Samples]:
        rng = np.random.default_rng(int(digest(recording.source, recording.path.name)[:16], 16))
        audio = channels.set_level(np.nan_to_num(read_mono(recording.path, max_s=60)), -24)
        wide = channels.opus(audio, 32_000, "lowdelay") if rng.random() < 0.5 else audio
        return wide, self.call(audio, rng) if self.call and rng.random() < 0.5 else channels.g711(audio)


def calibrate(
    model_dir: Path,
    clips: Sequence[Recording],
    streams: Sequence[Recording],
    hearings: Hearings,
    recipe: Recipe,
    hop_s: float = 1.0,
    combs: Combs | None = None,
) -> None:
    """The constants that are chosen and not fitted start as the bundled detector's."""
    detector = OnnxDetector(model_dir, ScreenSettings())
    identity = {"id": detector.name, "window_s": seconds(detector.window_samples), "hop_s": hop_s, "combs": combs}
    experts = Experts(detector, uncalibrated(load_manifest(None).model_copy(update=identity)))
    scored_clips, scored_streams = (score_recordings(experts, rows, hearings) for rows in (clips, capped(streams)))
    manifest = fit_calibration(experts.manifest, scored_clips, scored_streams)
    heard = [one for scored in scored_clips if (one := _calibrated(manifest, scored))]
    write_router(model_dir, heard, recipe.references)
    if embedding := manifest.synthesis_embedding:
        embedding.comparator = fit_comparator(heard, Router(model_dir, embedding).whiten, manifest, recipe.episodes)
    write_model_file(manifest, model_dir / MANIFEST_FILE)


def capped(streams: Sequence[Recording]) -> list[Recording]:
    by_source = defaultdict(list)
    for row in streams:
        by_source[row.source].append(row)
    return [row for rows in by_source.values() for row in rows[: _STREAMS_PER_SOURCE.get(rows[0].domain)]]


def score_recordings(experts: Experts, recordings: Sequence[Recording], hearings: Hearings) -> list[ScoredRecording]:
    def score(recording: Recording) -> list[ScoredRecording]:
        versions = map(experts.score_recording, hearings.of(recording))
        return [ScoredRecording(recording, scores) for scores in versions if scores]

    with terminal.progress_bars() as progress:
        results = progress.track(
            ordered_map(score, recordings, usable_cores()), len(recordings), description="calibrating"
        )
        return [scored for versions in results for scored in versions]


def write_router(model_dir: Path, heard: Sequence[Heard], size: int) -> None:
    """Its neighbours are a jury, so the labels are drawn equally, and no large source decides."""
    weights = source_weights([one.recording for one in heard])
    picks = np.random.default_rng(0).choice(len(heard), min(size, len(heard)), False, weights / weights.sum())
    rows = [heard[pick].recording for pick in picks]
    windows = [heard[pick].embeddings for pick in picks]
    write_reference(model_dir, windows, [row.is_fake for row in rows], [row.source or str(row.path) for row in rows])


def _calibrated(manifest: Manifest, scored: ScoredRecording) -> Heard | None:
    if not (windows := scored.windows()):
        return None
    llrs = np.array([one.llr(manifest) for one in windows])
    embeddings = scored.scores.synthesis_embeddings[[one.row for one in windows]]
    return Heard(scored.recording, mode(one.band for one in windows) == "narrow", llrs, embeddings)
