"""Scans labelled recordings, as they are or through a test channel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

from earwitness.monitor import Monitor
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import SAMPLE_RATE, Samples, as_wav, seconds
from earwitness_core.errors import InputError
from earwitness_core.messages import Score
from earwitness_core.places import state_folder
from earwitness_core.results import Alert, ScanResult
from earwitness_core.vocabulary import LegChoice
from streamer.clipping.watched import WatchedLeg
from streamer.media.decode import Decoder, read_mono
from workers.models.calibration import probability

REAL_OPENING_S = 15


@dataclass(frozen=True)
class Trial:
    recording: Recording
    result: ScanResult
    suspected_after_s: float | None
    """From the start of the recording, after any real opening, to the first alert that reaches into it."""
    confirmed_after_s: float | None
    outside_score: float | None = None
    """What an outside expert alone makes of the recording, whether or not it was escalated."""


@dataclass(frozen=True)
class Treatment:
    """What is done to each recording before it is scanned."""

    channel: str = "clean"
    onsets: bool = False
    cut_s: float = inf
    clones: Path | None = None
    """Of the repositories that hold a channel's files."""

    @property
    def is_none(self) -> bool:
        return (self.channel, self.onsets, self.cut_s) == ("clean", False, inf)


class TrialRunner:
    def __init__(
        self,
        monitor: Monitor,
        pool: Sequence[Recording],
        treatment: Treatment,
        track: str | None = None,
        leg: LegChoice | None = None,
    ) -> None:
        """`pool` supplies the real music and noise for channels, and the real speech for openings."""
        self._monitor, self._treatment, self._track = monitor, treatment, track
        self._leg: LegChoice = leg or monitor.settings.ingest.legs
        self._openings = [row for row in pool if row.domain == "speech" and not row.is_fake]
        if treatment.onsets and not self._openings:
            raise InputError("--onsets needs rows of real speech in the same list and split")
        self._through_channel: Callable[[Samples, np.random.Generator], Samples] = lambda audio, _: audio
        if treatment.channel != "clean":  # which needs no train extra
            from earwitness.training.chain.assets import Assets
            from earwitness.training.chain.conditions import condition

            assets = Assets(state_folder() / "channels", treatment.clones)
            self._through_channel = condition(treatment.channel, pool, assets)

    def run(self, number: int, recording: Recording) -> Trial:
        rng, onset_s = np.random.default_rng(number), 0.0
        if self._treatment.is_none:
            decoder, leg = Decoder(recording.path, self._track), self._leg
        else:
            audio, leg = self._cut(recording), "all"
            if self._treatment.onsets and recording.is_fake:
                opening = self._mono(self._openings[rng.integers(len(self._openings))], max_s=REAL_OPENING_S)
                opening = opening[: int((REAL_OPENING_S - rng.random()) * SAMPLE_RATE)]
                audio, onset_s = np.concatenate([opening, audio]), seconds(len(opening))
            decoder = Decoder(as_wav(self._through_channel(audio, rng)))
        heard: list[tuple[float, Alert]] = []

        def observe(score: Score, alerts: list[Alert]) -> None:
            heard.extend((seconds(score.end_sample) - onset_s, alert) for alert in alerts if alert.end_s > onset_s)

        result = self._monitor.scan_decoded(decoder, str(recording.path), observe, threads=1, leg=leg)
        confirmed_after_s = next((after_s for after_s, alert in heard if alert.state == "confirmed"), None)
        return Trial(
            recording, result, heard[0][0] if heard else None, confirmed_after_s, self._alone(number, recording)
        )

    def _alone(self, number: int, recording: Recording) -> float | None:
        outside = self._monitor.stages.outside_expert
        if outside is None or recording.domain not in outside.contents:
            return None
        return probability(outside.log_odds(self.heard(recording, np.random.default_rng(number))))

    def heard(self, recording: Recording, rng: np.random.Generator) -> Samples:
        """Cut, and through the channel."""
        try:
            audio = self._cut(recording)
            if not len(audio):
                raise InputError("it holds no audio")
        except InputError as error:
            raise InputError(f"{recording.path}: {error}") from error
        return self._through_channel(audio, rng)

    def _cut(self, recording: Recording) -> Samples:
        audio = self._mono(recording, self._track, self._treatment.cut_s)
        return audio[: int(min(len(audio), self._treatment.cut_s * SAMPLE_RATE))]

    def _mono(self, recording: Recording, track: str | None = "0", max_s: float = inf) -> Samples:
        if self._leg == "all":
            return read_mono(recording.path, max_s, track=track)
        [audio] = WatchedLeg(self._leg, "split").read(Decoder(recording.path, track), max_s=max_s).values()
        return audio
