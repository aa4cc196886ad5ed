"""The labelled audio files of one source, with what the source says about their speakers."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from earwitness.training.corpus.manifest import Recording
from earwitness.training.corpus.silence import shorten_pauses, trim_silence
from earwitness.training.corpus.sources import PublicSource, Repository, Rule
from earwitness_core.audio import Samples
from earwitness_core.errors import InputError
from streamer.media.decode import read_mono
from streamer.media.files import CONTAINER_SUFFIXES

COMMON_VOICE_PREFIX = "common-voice-"
"""Marks the speaker ids that mean the same person in every source."""


@dataclass(frozen=True)
class Speaker:
    name: str | None
    language: str = ""
    sex: str = ""
    age: str = ""


@dataclass(frozen=True)
class SourceFile:
    source: PublicSource
    repository: Repository
    path: str
    blob: str
    rule: Rule
    speaker: Speaker

    def decode(self, max_s: float) -> Samples:
        read_s = math.inf if self.source.shorten_pauses else max_s
        try:
            audio = read_mono(io.BytesIO(self.repository.read(self.blob)), read_s, self.rule.channel)
        except InputError:  # Git LFS pointers and broken uploads
            return np.zeros(0, np.float32)
        audio = trim_silence(np.nan_to_num(audio))
        return shorten_pauses(audio) if self.source.shorten_pauses else audio

    def recording(self, path: Path) -> Recording:
        """The manifest row of an excerpt stored at `path`."""
        return Recording(
            path=path,
            label=self.rule.label,
            split=self.source.split,
            domain=self.rule.domain,
            kind=self.rule.kind,
            generator=self.rule.generator,
            source=self.source.source,
            speaker=self.speaker.name or "",
            licence=self.source.licence,
            source_path=self.path,
            language=self.speaker.language,
            sex=self.speaker.sex,
            age=self.speaker.age,
        )


def labelled_files(source: PublicSource, repository: Repository) -> Iterator[SourceFile]:
    """In order of object id, which gives a shuffle that is the same everywhere and drops files stored twice."""
    blobs = repository.blobs()
    listed = dict(_listed_speakers(source, repository, blobs))
    labelled = {
        blob: (path, rule)
        for path, blob in blobs.items()
        if PurePosixPath(path).suffix.lower() in CONTAINER_SUFFIXES and (rule := source.rule_for(path))
    }
    for blob, (path, rule) in sorted(labelled.items()):
        speaker = listed.get(PurePosixPath(path).stem) if source.speaker_tables else Speaker(source.speaker_of(path))
        if speaker:
            yield SourceFile(source, repository, path, blob, rule, speaker)


def _listed_speakers(
    source: PublicSource, repository: Repository, blobs: dict[str, str]
) -> Iterator[tuple[str, Speaker]]:
    """By file name without its suffix, since copies are often converted to WAV."""
    for path, blob in blobs.items():
        if not (source.speaker_tables and source.speaker_tables.search(path)):
            continue
        lines = repository.read(blob).decode("utf-8-sig", errors="replace").splitlines()
        is_csv = path.endswith(".csv")
        for row in csv.DictReader(lines) if is_csv else csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            if row.get("path") and row.get("client_id"):
                language, gender, age = (row.get(column) or "" for column in ("locale", "gender", "age"))
                name = COMMON_VOICE_PREFIX + row["client_id"][:16]
                speaker = Speaker(name, language.partition("-")[0], gender.partition("_")[0], age)
                yield PurePosixPath(row["path"]).stem, speaker
