"""The files that `scan` writes beside what it prints."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePath

from earwitness.reports.labels import audacity_labels, findings_csv, webvtt
from earwitness.reports.recording import Scanned
from earwitness_core.errors import InputError
from earwitness_core.results import ScanFailure, ScanResult
from streamer.media.decode import STDIN
from streamer.media.files import AUDIO_SUFFIXES

_LONGEST_STEM_BYTES = 200


@dataclass
class Outputs:
    report: Path | None = None
    csv: Path | None = None
    labels: Path | None = None
    vtt: Path | None = None
    """The last two are a file if they end in .txt and .vtt, and otherwise a folder with a file for each input."""

    @property
    def are_wanted(self) -> bool:
        return any(vars(self).values())

    def check(self, sources: Sequence[str]) -> None:
        """Before the scan, so that a wrong path neither wastes it nor overwrites a recording."""
        taken = {os.path.realpath(source) for source in sources}
        for option, path in vars(self).items():
            if path is None:
                continue
            if os.path.realpath(path) in taken or path.suffix.lower() in AUDIO_SUFFIXES:
                raise InputError(f"--{option} {path}: that names a recording or another output; give a new name")
            suffix = {"labels": ".txt", "vtt": ".vtt"}.get(option)
            if suffix and path.suffix.lower() != suffix:
                path.mkdir(parents=True, exist_ok=True)
                continue
            if suffix and len(sources) > 1:
                raise InputError(f"--{option} {path}: a file holds one input; for {len(sources)}, name a folder")
            taken.add(os.path.realpath(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                raise InputError(f"--{option} {path}: that file cannot be written")

    def write(self, outcomes: Sequence[ScanResult | ScanFailure], illustrated: Sequence[Scanned]) -> None:
        results = [outcome for outcome in outcomes if isinstance(outcome, ScanResult)]
        for path, suffix, render in ((self.labels, ".txt", audacity_labels), (self.vtt, ".vtt", webvtt)):
            if path:
                for result, stem in zip(results, _distinct_stems(results), strict=True):
                    _write(path if path.suffix.lower() == suffix else path / (stem + suffix), [render(result)])
        if self.csv:
            _write(self.csv, [findings_csv(outcomes)])
        if self.report:
            from earwitness.reports.html import scan_report

            _write(self.report, scan_report([*illustrated, *(one for one in outcomes if isinstance(one, ScanFailure))]))


def _distinct_stems(results: Iterable[ScanResult]) -> Iterable[str]:
    """They keep the recording's extension, so that `call.wav.txt` never replaces a transcript in `call.txt`."""
    numbers: dict[str, int] = {}
    for result in results:
        name = "stdin" if result.source == STDIN else PurePath(result.source).name
        stem = name.encode(errors="replace")[:_LONGEST_STEM_BYTES].decode(errors="ignore")
        options = (f"{stem}-{number}" if number > 1 else stem for number in count(numbers.get(stem.casefold(), 1)))
        chosen = next(option for option in options if option.casefold() not in numbers)
        numbers[chosen.casefold()] = 1
        numbers[stem.casefold()] += 1
        yield chosen


def _write(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(pieces)
