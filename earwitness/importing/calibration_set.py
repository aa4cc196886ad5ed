"""Chooses the recordings that an imported model is calibrated on."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from earwitness import terminal
from earwitness.training.corpus.build import build_corpus
from earwitness.training.corpus.fingerprints import FingerprintIndex
from earwitness.training.corpus.manifest import Recording, read_labelled
from earwitness.training.corpus.sources import PublicSource, read_sources
from earwitness_core.errors import InputError
from earwitness_core.places import state_folder

LEAST_REAL, LEAST_FAKE = 20, 10

# Development sources with long recordings of many voices. The bundled detector was not trained on them.
_PUBLIC_SOURCES = (
    "Appen/UHV-OTS-Speech",
    "IsraelAbebe/Amharic-ASR-Dataset",
    "MitisorMaria/SpeakerRecognition",
    "Nexdata-AI/500-Hours-Italian-Conversational-Speech-Data-by-Telephone",
    "Nexdata-AI/547-Hours-French-Conversational-Speech-Data-by-Telephone",
    "Rattlesnek/IKR",
    "chalalala/Automatic-Speaker-Recognition",
    "cmusphinx/an4",
    "npnkhoi/kaldi-fuv",
    "sylaschacko/voice-emotion-analysis",
    "yasaman999/SR",
    "AbhisarJ/TTS-Evaluation",
    "Bharath26214/Pretty-Good-AI--AI-Engineer",
    "KingRabbiTV/Kokoro-82M-samples",
    "SakshiAwasthi19/TTS-benchmark",
    "aedocw/epub2tts",
    "flashspeech/flashspeech.github.io",
    "fun-audio-llm/fun-audio-llm.github.io",
    "prosodyeval/prosodyeval.github.io",
    "quickvc/quickvc-demo",
)


def public_sources() -> list[PublicSource]:
    return [source for source in read_sources() if source.source in _PUBLIC_SOURCES]


def public_set(clones: Path | None) -> list[Recording]:
    """It is cut once, and kept."""
    folder, sources = state_folder() / "calibration-set", public_sources()
    terminal.err.print(f"Calibrating on {len(sources)} public sources, which are kept in {folder}")
    with terminal.progress_bars() as progress:
        failures = build_corpus(progress.track(sources, description="sources"), folder, clones, FingerprintIndex([]))
    if failures == len(sources):
        raise InputError("no public source could be fetched; give labelled audio of your own with --labelled")
    return read_labelled(folder / "streams.csv")


def voice_of(recording: Recording) -> object:
    return (recording.source, recording.speaker) if recording.speaker else recording.path


def choose(recordings: Sequence[Recording], most_real: int) -> list[Recording]:
    """Speech alone, with half as many fakes. Sources take turns, and so do the speakers of each."""
    speech = [row for row in recordings if row.domain == "speech"]
    real, fake = ([row for row in speech if row.is_fake == label] for label in (False, True))
    check_size(len(real), len(fake))
    return [*_varied(real)[:most_real], *_varied(fake)[: most_real // 2]]


def check_size(real: int, fake: int) -> None:
    if real < LEAST_REAL or fake < LEAST_FAKE:
        raise InputError(
            f"calibration needs speech in at least {LEAST_REAL} real and {LEAST_FAKE} fake recordings, "
            f"and there are {real} and {fake}"
        )


def _varied(recordings: Sequence[Recording]) -> list[Recording]:
    """Every voice comes once before any comes again."""
    heard: dict[object, int] = defaultdict(int)
    rounds: dict[int, dict[str, list[Recording]]] = defaultdict(lambda: defaultdict(list))
    for row in recordings:
        rounds[heard[voice_of(row)]][row.source].append(row)
        heard[voice_of(row)] += 1
    return [row for sources in rounds.values() for row in chain(*zip_longest(*sources.values())) if row]
