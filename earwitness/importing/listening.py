"""Plays the calibration audio to the imported network and to its host, once."""

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from earwitness.adaptation.calls import Hearing, for_each
from earwitness.logistic import Floats
from earwitness.training.corpus import channels
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit_calibration import ScoredRecording
from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.errors import InputError
from earwitness_core.results import ScanFailure
from streamer.media.decode import Decoder
from workers.models import gate
from workers.models.experts import Experts, WindowScores
from workers.models.imported_detector import SPEECH
from workers.models.outside_network import OutsideNetwork, pieces_of


class Heard(NamedTuple):
    """The windows of speech in one leg, through one channel."""

    recording: Recording
    host: WindowScores
    """Before calibration."""
    outputs: Floats
    """The imported graph's, of shape (windows, pieces, columns)."""

    def scored(self, logits: Floats, with_combs: bool) -> ScoredRecording:
        """With these in place of the host's speech logits."""
        llrs = self.host.llrs.copy()
        llrs[:, SPEECH] = logits
        return ScoredRecording(
            self.recording, self.host._replace(llrs=llrs, comb_llrs=self.host.comb_llrs * with_combs)
        )


class Playback(NamedTuple):
    hearing: Hearing
    longest_s: float

    def versions(self, recording: Recording) -> list[Samples]:
        """Each leg as it is and, unless it is telephone audio already, through G.711: the bars must hold on both."""
        blanks = self.hearing.audio.blank_keypad_tones
        legs = list(self.hearing.watched().read(Decoder(recording.path), blanks, self.longest_s).values())
        return [*legs, *(channels.g711(audio) for audio in legs if _is_wide(audio))]


def listen(
    recordings: Sequence[Recording], playback: Playback, host: Experts, network: OutsideNetwork
) -> tuple[list[Heard], list[ScanFailure]]:
    """`host` is uncalibrated, and has the framing that the network will be given."""

    def hear(place: int) -> list[Heard]:
        versions = (_hear(recordings[place], audio, host, network) for audio in playback.versions(recordings[place]))
        if not (heard := [one for one in versions if one]):
            raise InputError("it holds no speech")
        return heard

    results = for_each(recordings, hear, "calibrating")
    failures = [result for result in results if isinstance(result, ScanFailure)]
    return [one for result in results if isinstance(result, list) for one in result], failures


def time_window(network: OutsideNetwork, rows: int) -> float:
    """In seconds, at the best of a few runs. It also shows a graph that cannot run before any audio is read."""
    noise = np.random.default_rng(0).normal(0, 0.05, (rows, network.signature.input_samples)).astype(np.float32)
    times = []
    for _ in range(3):
        started = perf_counter()
        network.outputs(noise)
        times.append(perf_counter() - started)
    return min(times) / rows


def _hear(recording: Recording, audio: Samples, host: Experts, network: OutsideNetwork) -> Heard | None:
    scores = host.score_recording(audio)
    if scores is None or not (is_speech := scores.foreground == SPEECH).any():
        return None
    scores, framing = WindowScores(*(column[is_speech] for column in scores)), host.framing
    windows = np.stack(
        [framing.window_to(audio, min(len(audio), (at + 1) * framing.hop_samples)) for at in scores.places]
    )
    pieces = pieces_of(windows, network.signature.input_samples)
    outputs = network.outputs(pieces.reshape(-1, pieces.shape[2]))
    return Heard(recording, scores, outputs.reshape(*pieces.shape[:2], -1))


def _is_wide(audio: Samples) -> bool:
    return len(audio) >= SAMPLE_RATE and not gate.inspect(audio[None])[1][0]
