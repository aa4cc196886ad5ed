"""Builds short clips and long-form streams from the public sources. Finished sources are not redone."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import soundfile
import structlog

from earwitness.training.corpus.fingerprints import FingerprintIndex
from earwitness.training.corpus.manifest import Recording, read_labelled, write_manifest
from earwitness.training.corpus.sources import PublicSource, Repository, Rule, open_repository
from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.errors import InputError
from streamer.media.decode import read_mono

log = structlog.get_logger()

CLIPS_PER_CLASS = {"train": 220, "dev": 60, "test": 0}
CLIP_S, SHORTEST_CLIP_S, CLIPS_PER_FILE = 6, 1.5, 4
STREAM_S, SHORTEST_STREAM_S = 40, 20
STREAMS_PER_CLASS = 120


@dataclass(frozen=True)
class _File:
    path: str
    blob: str
    rule: Rule


def build_corpus(sources: Iterable[PublicSource], out: Path, clones: Path | None, held_out: FingerprintIndex) -> int:
    """Writes `out`/manifest.csv and `out`/streams.csv, and returns how many sources could not be read."""
    failures = 0
    folders = []
    for source in sources:
        # A change of rules gives a new folder, so stale labels are never reused.
        digest = hashlib.sha256(source.model_dump_json().encode()).hexdigest()[:8]
        folder = out / "sources" / f"{source.folder_name}-{digest}"
        try:
            if not (folder / "done").exists():
                with open_repository(source, clones) as repository:
                    _SourceBuilder(source, repository, folder, held_out).build()
            folders.append(folder)
        except InputError as error:
            failures += 1
            log.warning("source skipped", source=source.source, cause=str(error))
    out.mkdir(parents=True, exist_ok=True)
    for name in ("manifest.csv", "streams.csv"):
        lists = [folder / name for folder in folders if (folder / name).exists()]
        write_manifest(out / name, chain.from_iterable(map(read_labelled, lists)))
    return failures


def trim_silence(audio: Samples) -> Samples:
    frame = SAMPLE_RATE // 50
    power = np.square(audio[: len(audio) // frame * frame]).reshape(-1, frame).mean(axis=1)
    loud = np.flatnonzero(power > max(power.max(initial=0) * 10**-3.5, 1e-7))
    return audio[loud[0] * frame : (loud[-1] + 1) * frame] if len(loud) else audio[:0]


def write_audio(path: Path, audio: Samples) -> None:
    soundfile.write(path, audio / max(1.0, float(np.abs(audio).max())), SAMPLE_RATE, "PCM_16")


class _SourceBuilder:
    def __init__(self, source: PublicSource, repository: Repository, folder: Path, held_out: FingerprintIndex) -> None:
        self._source, self._repository, self._folder, self._held_out = source, repository, folder, held_out
        # Object ids give a shuffle that is the same everywhere, and drop files stored twice.
        paths = {blob: path for path, blob in repository.audio_blobs().items() if source.rule_for(path)}
        self._files = [
            _File(path, blob, rule) for blob, path in sorted(paths.items()) if (rule := source.rule_for(path))
        ]

    def build(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        classes = defaultdict(list)
        for file in self._files:
            classes[file.rule.domain, file.rule.label].append(file)
        clips, streams = [], []
        for files in classes.values():
            clips += list(islice(self._clips(files), CLIPS_PER_CLASS[self._source.split]))
            if self._source.split != "train":
                streams += list(islice(self._streams(files), STREAMS_PER_CLASS))
        for name, recordings in (("manifest.csv", clips), ("streams.csv", streams)):
            if recordings:
                write_manifest(self._folder / name, recordings)
        (self._folder / "done").touch()

    def _clips(self, files: list[_File]) -> Iterator[Recording]:
        """Takes generators in turn, and several clips from a file only when files are few."""
        by_rule = defaultdict(list)
        for file in files:
            by_rule[file.rule].append(file)
        per_file = min(CLIPS_PER_FILE, 1 + CLIPS_PER_CLASS[self._source.split] // len(files))
        length = CLIP_S * SAMPLE_RATE
        for file in filter(None, chain.from_iterable(zip_longest(*by_rule.values()))):
            audio = self._decode(file, per_file * CLIP_S + 1)[: per_file * length]
            if self._source.split == "train" and self._held_out.holds(audio):
                continue
            for start in range(0, len(audio), length):
                if len(clip := trim_silence(audio[start : start + length])) >= SHORTEST_CLIP_S * SAMPLE_RATE:
                    yield self._store(clip, f"{file.blob[:12]}-{start // length}.wav", file)

    def _streams(self, files: list[_File]) -> Iterator[Recording]:
        """One voice's utterances end to end. A file with no known speaker can only be a stream by itself."""
        voices = defaultdict(list)
        for file in files:
            speaker = self._source.speaker_of(file.path) if file.rule.domain == "speech" else None
            voices[file.rule.generator, file.blob[:12] if speaker is None else speaker].append(file)
        for (_, speaker), utterances in voices.items():
            pieces: list[Samples] = []
            for file in utterances:
                if sum(map(len, pieces)) >= STREAM_S * SAMPLE_RATE:
                    break
                pieces.append(self._decode(file, STREAM_S))
            audio = np.concatenate(pieces)[: STREAM_S * SAMPLE_RATE]
            if len(audio) >= SHORTEST_STREAM_S * SAMPLE_RATE:
                first = utterances[0]
                yield replace(self._store(audio, f"{first.blob[:12]}-stream.wav", first), speaker=speaker)

    def _decode(self, file: _File, max_s: float) -> Samples:
        try:
            audio = read_mono(io.BytesIO(self._repository.read(file.blob)), max_s, file.rule.channel)
            return trim_silence(np.nan_to_num(audio))
        except InputError:  # Git LFS pointers and broken uploads
            return np.zeros(0, np.float32)

    def _store(self, audio: Samples, name: str, file: _File) -> Recording:
        write_audio(self._folder / name, audio)
        source, rule = self._source, file.rule
        return Recording(
            path=self._folder / name,
            label=rule.label,
            split=source.split,
            domain=rule.domain,
            kind=rule.kind,
            generator=rule.generator,
            source=source.source,
            speaker=source.speaker_of(file.path) or "",
            licence=source.licence,
            source_path=file.path,
        )
