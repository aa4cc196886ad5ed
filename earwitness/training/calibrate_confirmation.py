"""Fits the bar that confirms, on what investigations make of the real development audio that screening escalates."""

from collections.abc import Callable, Sequence

import numpy as np

from earwitness import terminal
from earwitness.monitor import Monitor
from earwitness.stages import Stages
from earwitness.training.calibrate import Hearings
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit_calibration import fit_tail, higher_tail, source_weights
from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.messages import Clip, Escalation
from earwitness_core.settings import Settings, TrackSettings
from earwitness_core.vocabulary import MUSICAL, Content
from workers.investigate.stage import Examined, Investigator
from workers.models.calibration import TAIL_SHARE, Tail
from workers.models.files import write_model_file
from workers.models.manifest import MANIFEST_FILE, load_manifest

_LEAST_IN_TAIL = 10


class _Watched(Investigator):
    """Keeps the highest log odds that it has answered for each content."""

    def __init__(self, stages: Stages) -> None:
        super().__init__(stages.toolkit, stages.orchestrator, stages.outside_expert)
        self.peaks: dict[Content, float] = {}

    def investigate(self, escalation: Escalation, clips: Sequence[Clip], hurry: str = "") -> Examined:
        examined = super().investigate(escalation, clips, hurry)
        if (log_odds := examined.answer.log_odds) is not None:
            self.peaks[escalation.content] = max(log_odds, self.peaks.get(escalation.content, log_odds))
        return examined


def highest_answer(settings: Settings) -> Callable[[Samples, Content], float]:
    """Scans audio, and gives the highest log odds that an investigation found; -inf if there was none."""
    # More is escalated than in use, so that the whole tail is seen.
    stages = Stages(settings.model_copy(update={"track": TrackSettings(suspicion_budget=2 * TAIL_SHARE)}))
    stages.investigator = watched = _Watched(stages)
    monitor = Monitor(stages)

    def peak(audio: Samples, content: Content) -> float:
        watched.peaks.clear()
        monitor.scan(audio, SAMPLE_RATE)
        return watched.peaks.get(content, -np.inf)

    return peak


def calibrate_confirmation(settings: Settings, groups: Sequence[Sequence[Recording]], hearings: Hearings) -> None:
    """`groups` are the clips and the streams. An expert with too few escalations keeps screening's bar."""
    peak, model_dir = highest_answer(settings), Stages(settings).model_dir
    manifest = load_manifest(model_dir)

    def tail_of(rows: list[Recording]) -> Tail | None:
        with terminal.progress_bars() as progress:
            heard = [
                (row, peak(audio, row.domain))
                for row in progress.track(rows, description="confirming")
                for audio in hearings.of(row)
            ]
        if len(heard) * TAIL_SHARE < _LEAST_IN_TAIL:
            return None
        peaks, weights = np.array([peak for _, peak in heard]), source_weights([row for row, _ in heard])
        # The router also escalates audio that leans real. Such answers lie far below the tail, and would flatten it.
        return fit_tail(peaks, weights) if np.average(peaks > 0, weights=weights) > TAIL_SHARE else None

    for content, expert in manifest.experts.items():
        if expert.keeps_budget and content not in MUSICAL:  # a song is confirmed on the evidence that screening had
            real = ([row for row in rows if row.domain == content and not row.is_fake] for rows in groups)
            tails = [tail for rows in real if (tail := tail_of(rows))]
            expert.confirmation = higher_tail(tails) if tails else None
    write_model_file(manifest, model_dir / MANIFEST_FILE)
