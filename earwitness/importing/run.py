"""The steps of an import, in order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from earwitness import terminal
from earwitness.adaptation.calls import Hearing
from earwitness.adaptation.fitting import LEAST_CALLS, LEAST_SPEECH_S
from earwitness.evaluation.report import Estimate
from earwitness.importing import fitting, skill
from earwitness.importing.calibration_set import check_size, choose
from earwitness.importing.fitting import Fitted, Support
from earwitness.importing.folder import new_folder, write_host
from earwitness.importing.graph import Graph, write_graph
from earwitness.importing.listening import Heard, Playback, listen, time_window
from earwitness.importing.report import ImportReport
from earwitness.importing.source import Source, find
from earwitness.logistic import Floats
from earwitness.parallel import usable_cores
from earwitness.stages import Stages
from earwitness.training.calibrate_confirmation import highest_answer
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit_calibration import LEAST_CAUGHT, marks_of, uncalibrated
from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.errors import InputError, ModelError, SettingsError
from earwitness_core.messages import digest
from earwitness_core.settings import BankSettings, InvestigateSettings, Settings, Signature
from earwitness_core.vocabulary import MUSICAL, LegChoice, Role
from workers.bank.site_bars import Tails
from workers.models.calibration import TAIL_SHARE, Tail
from workers.models.experts import Experts
from workers.models.files import write_model_file
from workers.models.imported import GRAPH_FILE, Blend, Imported, graph_digest
from workers.models.imported_detector import SPEECH, Widened, batch_size
from workers.models.manifest import MANIFEST_FILE, Manifest
from workers.models.onnx_detector import OnnxDetector
from workers.models.outside_network import OutsideNetwork


@dataclass(frozen=True)
class Plan:
    role: Role = "screen"
    hop_s: int | None = None
    most_real: int = 200
    longest_s: float = 30
    leg: LegChoice | None = None


def import_model(
    source: Source, labelled: Callable[[], Sequence[Recording]], out: Path, plan: Plan, settings: Settings
) -> ImportReport:
    """`labelled` is called once the model is known to be there, since it may fetch audio."""
    with new_folder(out) as folder:
        return _Import(source, folder, plan, settings).run(labelled).model_copy(update={"folder": out})


class _Import:
    def __init__(self, source: Source, folder: Path, plan: Plan, settings: Settings) -> None:
        self._source, self._folder, self._plan, self._role = source, folder, plan, plan.role
        # A site's exemplars and bars stay out of the model.
        self._settings = settings.model_copy(update={"bank": BankSettings(dir=folder / "no-bank")})
        self._host = Stages(self._settings)
        if self._host.imported:
            raise SettingsError(f"screen.model_dir names an imported model, {self._host.model_dir}; unset it to import")
        self._playback = Playback(Hearing(settings.audio, plan.leg or settings.ingest.legs), plan.longest_s)

    def run(self, labelled: Callable[[], Sequence[Recording]]) -> ImportReport:
        name, screen, found = self._source.name, self._settings.screen, find(self._source)
        recordings = choose(labelled(), self._plan.most_real)
        graph = write_graph(self._source, found, self._folder)
        host, rows = self._uncalibrated_host(graph.signature), batch_size(screen)
        network = OutsideNetwork(self._folder / GRAPH_FILE, name, graph.signature, 1, screen.device, rows)
        window_s = time_window(network, rows)
        heard, failures = listen(recordings, self._playback, host, network)
        del network  # the folder is about to load its own
        labels = [row.is_fake for row in {one.recording for one in heard}]
        check_size(labels.count(False), labels.count(True))

        signature = skill.measured_signature(graph.signature, heard)
        logits = [skill.logits(one, signature) for one in heard]
        eer = skill.require_skill(name, [(one.recording, own.mean()) for one, own in zip(heard, logits, strict=True)])
        alone = fitting.fit_expert(host.manifest, heard, logits, with_combs=False)
        ours = fitting.fit_expert(host.manifest, heard, [one.host.llrs[:, SPEECH] for one in heard], with_combs=True)
        blend, judge = self._judge(host.manifest, heard, logits, alone)

        graph_id = graph_digest(self._folder)
        # Anything that changes the scores changes the id, so that no other import's bars apply to them.
        scoring = digest(graph_id, host.manifest.id, host.manifest.hop_s, signature, blend, judge.expert.lines)
        imported = Imported(
            detector=f"{name.rpartition('/')[2][:96]}-{self._role}-{scoring[:12]}",
            name=name,
            revision=found.revision,
            graph_digest=graph_id,
            role=self._role,
            host=host.manifest.id,
            signature=signature,
            lines=alone.expert.lines,
            blend=blend,
        )
        write_host(self._folder, self._host, imported)
        support, budget = Support.of(heard, host.manifest.hop_s), self._settings.track.false_alarm_budget
        tail, real_peaks = self._fit_bars(self._manifest(imported, host.manifest, judge, support), judge, support)
        fake_peaks, bar = [peak for row, peak in judge.peaks.items() if row.is_fake], tail.bar(budget)
        report = ImportReport(
            folder=self._folder,
            imported=imported,
            real=len(real_peaks),
            fake=len(fake_peaks),
            eer=eer,
            host_eer=skill.equal_error_rate(ours.wholes),
            fused_eer=skill.equal_error_rate(judge.wholes) if self._role == "fuse" else None,
            budget=budget,
            bar=bar,
            real_over_bar=Estimate.of_share(sum(peak >= bar for peak in real_peaks), len(real_peaks)),
            fake_over_bar=Estimate.of_share(sum(peak >= bar for peak in fake_peaks), len(fake_peaks)),
            is_provisional=support.is_provisional,
            window_ms=1000 * window_s,
            hop_s=host.manifest.hop_s,
            notes=graph.notes,
            failures=failures,
        )
        report.notes += self._notes(report, graph, judge, support)
        return report

    def _uncalibrated_host(self, signature: Signature) -> Experts:
        """It cuts the calibration audio as screening will. To confirm, windows need not overlap."""
        own = self._host.manifest
        detector = Widened(OnnxDetector(self._host.model_dir, self._settings.screen), signature.input_samples)
        window_s = detector.window_samples / SAMPLE_RATE
        hop_s = math.floor(window_s) if self._role == "confirm" else self._plan.hop_s or own.hop_s
        if hop_s > window_s:
            raise InputError(
                f"--hop {hop_s} is longer than the window of {window_s:g} s, and would leave audio unheard"
            )
        return Experts(detector, uncalibrated(own.model_copy(update={"window_s": window_s, "hop_s": float(hop_s)})))

    def _judge(
        self, manifest: Manifest, heard: Sequence[Heard], logits: Sequence[Floats], alone: Fitted
    ) -> tuple[Blend, Fitted]:
        """What screening gives for speech, and the fit of whatever has the last word."""
        if self._role != "fuse":
            return Blend(imported=self._role == "screen", host=self._role == "confirm"), alone
        blend = fitting.fit_blend(heard, logits)
        if not blend.imported:
            raise ModelError(f"{self._source.name} adds nothing to {manifest.id} on this audio. Nothing was written")
        fused = [blend(own, one.host.llrs[:, SPEECH]) for one, own in zip(heard, logits, strict=True)]
        return blend, fitting.fit_expert(manifest, heard, fused, with_combs=True)

    def _manifest(self, imported: Imported, framed: Manifest, judge: Fitted, support: Support) -> Manifest:
        """All but the bar that confirms."""
        manifest = self._host.manifest.model_copy(update={"id": imported.detector}, deep=True)
        own = manifest.experts["speech"]
        if self._role == "confirm":
            own.real_below = min(own.real_below, judge.expert.real_below)  # it also dismisses incidents
            return manifest
        peaks = [peak for row, peak in judge.peaks.items() if not row.is_fake]
        tail = fitting.safe_tail(peaks, support, own.screening)
        manifest.experts["speech"] = judge.expert.model_copy(update={"screening": tail, "keeps_budget": True})
        for content in MUSICAL:  # their bars count on combs in every second, and only a window's last is searched
            manifest.experts[content].keeps_budget &= framed.hop_s == manifest.hop_s
        return manifest.model_copy(update={"window_s": framed.window_s, "hop_s": framed.hop_s, "marks": marks_of(tail)})

    def _fit_bars(self, manifest: Manifest, judge: Fitted, support: Support) -> tuple[Tail, list[float]]:
        """Runs the new folder on real audio, and writes the bar that confirms. Gives the peaks behind it too."""
        own = {row: peak for row, peak in judge.peaks.items() if not row.is_fake}
        ranked = sorted(own, key=own.__getitem__, reverse=True)
        # Screening by the imported model has already shown which could lie in the tail.
        examined = ranked if self._role == "confirm" else ranked[: math.ceil(2 * TAIL_SHARE * len(ranked))]
        write_model_file(manifest, self._folder / MANIFEST_FILE)
        screen, threads = self._settings.screen, usable_cores()
        investigate = InvestigateSettings(threads=threads, device=screen.device, voiceprints=False)
        screen = screen.model_copy(update={"model_dir": self._folder, "threads": threads})
        answer = highest_answer(self._settings.model_copy(update={"screen": screen, "investigate": investigate}))
        with terminal.progress_bars() as progress:
            answers = fitting.highest(
                (row, answer(audio, "speech"))
                for row in progress.track(examined, description="confirming")
                for audio in self._playback.versions(row)
            )
        if not (self._role == "confirm" and fitting.shows_tail(answers)):
            answers = fitting.highest([*own.items(), *answers.items()])
        standing = Tails.of(self._host.manifest).confirmation
        tail = fitting.safe_tail(answers.values(), support, standing)
        manifest.experts["speech"].confirmation = tail
        write_model_file(manifest, self._folder / MANIFEST_FILE)
        return tail, list(answers.values())

    def _notes(self, report: ImportReport, graph: Graph, judge: Fitted, support: Support) -> list[str]:
        notes, host = [], self._host.manifest
        if graph.named_positive not in (None, report.imported.signature.positive):
            notes.append("Its label names say the opposite of what it does on this audio. Check your labels.")
        if support.is_provisional:
            notes.append(
                f"The bars are provisional: {support.full_voices} real voices have {LEAST_SPEECH_S} s of speech, and "
                f"it takes {LEAST_CALLS}. They are no lower than those of {host.id}, and may still miss the budget. "
                "Run earwitness calibrate on your own calls."
            )
        notes += [
            f"It showed no skill on {band}-band audio, or had none to hear, and will leave all such speech uncertain."
            for band, line in judge.expert.lines.items()
            if not line.slope
        ]
        if report.fake_over_bar.value < LEAST_CAUGHT:
            notes.append("It confirms few fakes within this budget.")
        if (report.fused_eer or report.eer).value > report.host_eer.value:
            notes.append(f"{host.id} alone does better on this audio.")
        if self._role != "confirm" and report.hop_s != host.hop_s:
            notes.append(f"With a hop of {report.hop_s:g} s, singing and music raise no alerts.")
        return notes
