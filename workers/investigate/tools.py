"""The five tools, a separator and four experts, on one stretch of audio. Times are seconds from its start."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples, seconds
from earwitness_core.errors import ModelError
from earwitness_core.results import TraceStep
from earwitness_core.settings import InvestigateSettings
from earwitness_core.vocabulary import CONTENTS, MUSICAL, Label, Stem
from workers.bank.index import Floats, Neighbour, Voter
from workers.investigate.components import Component
from workers.investigate.segmentation import find_components
from workers.investigate.spans import strongest_run
from workers.investigate.windows import FRAME_SAMPLES, Window, Windows, WindowScorer, over_time
from workers.models.calibration import probability
from workers.models.onnx_session import open_session, run_session
from workers.models.scene import Scene, SceneModel, Separator, Stems
from workers.models.spectrogram import HOP
from workers.models.tool_calibration import load_tools
from workers.screen.scorer import Scorer

FRAMES_FILE = "frames.onnx"
_FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
_PAUSE_LEVEL = 0.01


class Detection(NamedTuple):
    component: Component
    stem: Stem
    log_odds: float
    searched: bool = False
    allowance: float = 0.0
    """Subtracted for a span that a search chose, since the best of many spans scores high even in real audio."""

    @property
    def net_log_odds(self) -> float:
        return self.log_odds - self.allowance

    @property
    def score(self) -> float:
        return probability(self.log_odds)

    @property
    def prediction(self) -> Label:
        return "fake" if self.log_odds > 0 else "real"


class NoSignalError(ModelError):
    """The span holds only silence or tones."""


class Toolkit:
    """The models behind the tools. Threads may share it."""

    def __init__(
        self, scorer: Scorer, model_dir: Path, settings: InvestigateSettings, separator: Separator | None = None
    ) -> None:
        self.scorer, self.manifest = scorer, scorer.experts.manifest
        folder, self.calibration = load_tools(model_dir, self.manifest)
        self.scene_model = SceneModel(folder, self.calibration.scene_model, settings)
        self.separator: Separator = separator or self.scene_model
        self._frames = open_session(folder / FRAMES_FILE, settings.threads) if self.calibration.frame_model else None
        self.window_scorer = WindowScorer(scorer, self._frame_logits)

    def open(self, audio: Samples, leg: str = "") -> "Toolbox":
        return Toolbox(self, audio, leg)

    def _frame_logits(self, windows: Samples) -> Samples:
        """For each content, and for "anything fake". Without a frame network, they are 0, which takes no side."""
        if self._frames is None:
            return np.zeros((len(windows), windows.shape[1] // FRAME_SAMPLES, len(CONTENTS) + 1), np.float32)
        return run_session(self._frames, f"{self.calibration.frame_model}", windows)[0]


class Toolbox:
    """Records every call in `trace`, and every expert's answer in `detections`."""

    def __init__(self, kit: Toolkit, audio: Samples, leg: str) -> None:
        self._kit, self.audio, self.duration_s, self._leg = kit, audio, seconds(len(audio)), leg
        self._signals: dict[Stem, Windows] = {"mixture": self._windows_of(audio)}
        self.stems: Stems | None = None
        self.trace: list[TraceStep] = []
        self.detections: list[Detection] = []

    @cached_property
    def scene(self) -> Scene:
        return self._kit.scene_model.listen(self.audio)

    @property
    def content_frames(self) -> Samples:
        return self.scene.content_frames

    @property
    def is_separated(self) -> bool:
        return self.stems is not None

    @property
    def log_odds(self) -> float:
        """The any-fake rule: above 0 when some component passes the bar for that many components."""
        return self.strongest - self._bar

    @property
    def strongest(self) -> float:
        return max((found.net_log_odds for found in self.detections), default=-math.inf)

    @property
    def is_fake(self) -> bool:
        return self.log_odds > 0

    def culprits(self) -> list[Detection]:
        """Those that pass the bar, the strongest first."""
        return sorted(
            (one for one in self.detections if one.net_log_odds > self._bar), key=lambda one: -one.net_log_odds
        )

    def components(self) -> list[Component]:
        heard, windows = self.content_frames, self._signals["mixture"].within(0, self.duration_s)
        if not windows:
            return []
        kinds = over_time(windows, [window.scored.presence for window in windows], len(heard) // 2 + 1)
        kinds = np.nan_to_num(kinds).repeat(FRAME_SAMPLES // HOP, axis=0)[: len(heard)]
        return find_components(self.scene, kinds, self.duration_s, self._kit.calibration.segmentation)

    def separate(self) -> Stems:
        if self.stems is None:
            separator = self._kit.separator
            with self.traced("source_separator", 0, self.duration_s, separator.name, "mixture"):
                self.stems = separator.separate(self.audio, self.scene)
            self._signals["voice"], self._signals["background"] = map(self._windows_of, self.stems)
        return self.stems

    def detect(self, component: Component, on_stem: bool, searched_s: float = 0.0) -> Detection:
        """`searched_s` is the length of the stretch in which `locate` found this span."""
        if on_stem:
            self.separate()  # first, so that the trace has it before the expert
        stem, calibration = stem_of(component, on_stem), self._kit.calibration
        with self.traced(
            f"{component.content}_deepfake_detector", component.start_s, component.end_s, self._model, stem
        ) as step:
            features, duration_s = self.features(component, on_stem)
            llr = (calibration.separated if on_stem else calibration.unmixed)[component.content](features)
            llr += sum(voter.pull for voter in self._bundled_voters(component))
            llr = self._kit.scorer.bank.replays.adjust_span(llr, self.heard(component))
            log_odds = self._kit.manifest.log_odds(llr, duration_s)
            step.score = probability(log_odds)
        allowance = calibration.search * math.log(1 + searched_s / component.duration_s) if searched_s else 0.0
        self.detections.append(Detection(component, stem, log_odds, searched_s > 0, allowance))
        return self.detections[-1]

    def detect_song(self, component: Component) -> Detection:
        """A generator makes voice and backing at once, so a song is heard unseparated, as screening heard it."""
        windows = self.windows(component)
        with self.traced(
            f"{component.content}_deepfake_detector", component.start_s, component.end_s, self._model, "mixture"
        ) as step:
            llrs = [one.llr_as(component.content) for one in windows if one.scored.foreground in MUSICAL]
            if not llrs:
                raise NoSignalError(f"there is no music from {component.start_s:.1f} s to {component.end_s:.1f} s")
            log_odds = self._kit.manifest.log_odds(float(np.mean(llrs)), len(llrs) * self._kit.manifest.hop_s)
            step.score = probability(log_odds)
        self.detections.append(Detection(component, "mixture", log_odds))
        return self.detections[-1]

    def heard(self, component: Component) -> Samples:
        return self.audio[round(component.start_s * SAMPLE_RATE) : round(component.end_s * SAMPLE_RATE)]

    def features(self, component: Component, on_stem: bool) -> tuple[np.ndarray, float]:
        """What an expert's calibration combines, and the seconds of signal that it stands on."""
        windows, column = self.windows(component, on_stem), CONTENTS.index(component.content)
        if not windows:
            raise NoSignalError(f"there is no signal from {component.start_s:.1f} s to {component.end_s:.1f} s")
        groups = [windows]
        if on_stem:
            groups.append(self._in_mixture(component) or windows)
        means = [
            np.mean([(window.scored.llrs[column], window.frames[:, column].mean()) for window in group], axis=0)
            for group in groups
        ]
        starts = np.array([window.start_sample for window in windows]) / SAMPLE_RATE
        window_s = self._kit.manifest.window_s
        covered_s = window_s + float(np.minimum(np.diff(starts), window_s).sum())
        return np.concatenate(means), min(component.duration_s, covered_s)

    def windows(self, component: Component, on_stem: bool = False) -> list[Window]:
        if on_stem:
            self.separate()
        # Speech alone raises incidents and is searched for splices, so it alone is worth twice the windows.
        content, start_s, end_s = component
        return self._signals[stem_of(component, on_stem)].within(start_s, end_s, overlapping=content == "speech")

    def locate(self, component: Component, on_stem: bool) -> Component | None:
        """The most synthetic run inside the component, if any leans that way."""
        windows, column = self.windows(component, on_stem), CONTENTS.index(component.content)
        count, share = len(self.audio) // FRAME_SAMPLES, self._kit.calibration.detector_share
        values = [(1 - share) * window.frames[:, [column]] + share * window.scored.llrs[column] for window in windows]
        if component.content in MUSICAL and not on_stem:  # the frame network does not hear combs
            values = [np.array(window.llr_as(component.content)) for window in windows]
        llrs, times = over_time(windows, values, count)[:, 0], (np.arange(count) + 0.5) * _FRAME_S
        level = self.scene.level[: 2 * count].reshape(count, 2).mean(axis=1)
        counted = np.isfinite(llrs) & (times > component.start_s) & (times < component.end_s)
        weights = counted * np.minimum(1, level / _PAUSE_LEVEL).astype(np.float64)
        run = strongest_run(np.nan_to_num(llrs), weights, self._kit.manifest.spans)
        return run and Component(component.content, round(run[0] * _FRAME_S, 2), round(run[1] * _FRAME_S, 2))

    def out_of_distribution(self, component: Component) -> bool:
        heard = self._as_expert_heard(component)
        return heard is not None and self._kit.scorer.router.span_out_of_distribution(*heard)

    def voters(self, component: Component) -> list[Voter]:
        """The exemplars that moved its score, the strongest first."""
        heard = self._as_expert_heard(component)
        own = self._kit.scorer.bank.site_voters(*heard, component.content) if heard else []
        return sorted([*own, *self._bundled_voters(component)], key=lambda voter: -abs(voter.pull))

    def comb_spacing_hz(self, component: Component) -> float | None:
        combs = self._kit.scorer.experts.combs
        return combs.decoder_spacing_hz(self.heard(component), component.content) if combs else None

    def is_narrow(self, component: Component) -> bool:
        windows = self._in_mixture(component)
        return 2 * sum(window.scored.narrow for window in windows) > len(windows)

    def embed(self, component: Component) -> Samples | None:
        windows = self._in_mixture(component)
        return np.mean([window.scored.synthesis_embedding for window in windows], axis=0) if windows else None

    def neighbours(self, component: Component, playable: bool = False) -> list[Neighbour]:
        embedding = self.embed(component)
        return [] if embedding is None else self._kit.scorer.bank.nearest(embedding, component.content, playable)

    def _in_mixture(self, component: Component) -> list[Window]:
        return self._signals["mixture"].within(component.start_s, component.end_s) or self.windows(component)

    def _as_expert_heard(self, component: Component) -> tuple[Samples, Floats] | None:
        """The embeddings of its windows, and the expert's own scores."""
        if not (scored := [window.scored for window in self._in_mixture(component)]):
            return None
        llrs = np.array([one.expert_llrs[CONTENTS.index(component.content)] for one in scored])
        return np.stack([one.synthesis_embedding for one in scored]), llrs

    def _bundled_voters(self, component: Component) -> list[Voter]:
        """They vote on its out-of-distribution windows alone."""
        flagged = np.array([window.scored.out_of_distribution for window in self._in_mixture(component)])
        if not (flagged.any() and (heard := self._as_expert_heard(component))):
            return []
        voters = self._kit.scorer.bank.bundled_voters(heard[0][flagged], heard[1][flagged], component.content)
        return [Voter(neighbour, pull * float(flagged.mean())) for neighbour, pull in voters]

    @property
    def _bar(self) -> float:
        return self._kit.calibration.bar(sum(not found.searched for found in self.detections))

    @property
    def _model(self) -> str:
        return "+".join(filter(None, [self._kit.manifest.id, self._kit.calibration.frame_model]))

    def _windows_of(self, audio: Samples) -> Windows:
        return Windows(audio, self._kit.window_scorer, self._leg)

    @contextmanager
    def traced(self, tool: str, start_s: float, end_s: float, model: str, stem: Stem) -> Iterator[TraceStep]:
        step = TraceStep(tool=tool, start_s=start_s, end_s=end_s, score=0.5, channel=0, model=model, stem=stem)
        self.trace.append(step)
        try:
            yield step
        except ModelError as error:
            step.error = str(error)
            raise


def stem_of(component: Component, on_stem: bool) -> Stem:
    return "mixture" if not on_stem else "voice" if component.is_voice else "background"
