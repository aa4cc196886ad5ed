"""Keeps what a scan decodes, so that a report can show it even when the source was a pipe or a URL."""

import hashlib
import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from earwitness.reports.excerpt import Excerpt, Track
from earwitness.reports.picture import COLUMNS, draw
from earwitness.stages import Stages
from earwitness_core.audio import SAMPLE_RATE, Samples, as_wav
from earwitness_core.errors import InputError
from earwitness_core.results import ScanResult
from streamer.clipping.keypad import KeyLog
from streamer.media.decode import Decoder, Source
from streamer.media.downmix import downmix
from streamer.media.gaps import Gap

_WHOLE_UP_TO_S = 90
_EXCERPT_S, _CONTEXT_S = 40, 2
_MAX_EXCERPTS = 12
_COLUMNS_PER_PIECE = 5
_REPORT_BYTES = 60_000_000
_PIECE_SAMPLES = 5 * SAMPLE_RATE


class RecordingDecoder(Decoder):
    """Copies the audio to `spool` as it is decoded."""

    def __init__(self, source: Source, spool: BinaryIO, max_minutes: float = float("inf")) -> None:
        super().__init__(source)
        self._spool, self._max_minutes = spool, max_minutes
        self._channels = self._samples = 0
        self._keys = KeyLog()

    def pieces(self) -> Generator[Samples | Gap, None, None]:
        for piece in super().pieces():
            block = np.zeros((piece.samples, self._channels), np.float32) if isinstance(piece, Gap) else piece
            self._channels, self._samples = block.shape[1], self._samples + len(block)
            if self._samples * self._channels > self._max_minutes * 60 * SAMPLE_RATE:
                raise InputError(f"its channels hold over {self._max_minutes:g} minutes; use 'earwitness scan' for it")
            self._spool.write(np.nan_to_num(block, posinf=0, neginf=0).astype("<f4").tobytes())
            yield piece

    def blank_keys(self) -> None:
        """Call once all is decoded. Key presses in any channel then read as silence in all."""
        for start in range(0, self._samples, _PIECE_SAMPLES):
            self._keys.listen(self._frames(start, start + _PIECE_SAMPLES), start)

    def read(self, channel: int | None, start_s: float, end_s: float) -> Samples:
        """One channel, or with None the mean of all."""
        start, end = (min(round(position_s * SAMPLE_RATE), self._samples) for position_s in (start_s, end_s))
        frames = self._keys.blanked(self._frames(start, end), start)
        return downmix(frames) if channel is None else frames[:, channel].copy()

    def _frames(self, start: int, end: int) -> Samples:
        self._spool.seek(4 * self._channels * start)
        return np.frombuffer(self._spool.read(4 * self._channels * (end - start)), "<f4").reshape(-1, self._channels)

    def fingerprint(self, source: Source) -> tuple[str, str]:
        """What was hashed, and its SHA-256."""
        if not isinstance(source, str | Path):
            return "the file", _sha256(source)
        if self.is_live or not Path(source).is_file():
            return "the decoded audio (16 kHz, 32-bit float)", _sha256(self._spool)
        with Path(source).open("rb") as file:
            return "the file", _sha256(file)


def _sha256(file: BinaryIO) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


@dataclass
class Scanned:
    """One input, as a report shows it."""

    result: ScanResult
    hashed: str
    sha256: str
    excerpts: list[Excerpt]
    is_abridged: bool
    """Whether audio that would be shown was left out for size."""


class Illustrator:
    """Chooses and draws the excerpts of one report, within a size that a browser still opens."""

    def __init__(self, stages: Stages) -> None:
        self._stages, self._used, self._lock = stages, 0, threading.Lock()

    def illustrate(self, result: ScanResult, recording: RecordingDecoder, source: Source) -> Scanned:
        if self._stages.settings.audio.blank_keypad_tones:
            recording.blank_keys()
        # Inputs that raised no doubt may use only part of the room, so that a late fake still finds some.
        room = _REPORT_BYTES if result.verdict in ("fake", "uncertain") else _REPORT_BYTES // 3
        channels = sorted({span.channel for span in result.contents}) or [0]
        wanted = list(_stretches(result, channels))
        excerpts = []
        for channel, start_s, end_s in wanted[: len(channels) + _MAX_EXCERPTS]:
            if self._used < room:
                tracks = self._tracks(result, recording, channel if channels != [0] else None, start_s, end_s)
                excerpts.append(Excerpt(channel, start_s, end_s, tracks))
                with self._lock:
                    self._used += excerpts[-1].size
        return Scanned(result, *recording.fingerprint(source), excerpts, len(excerpts) < len(wanted))

    def _tracks(
        self, result: ScanResult, recording: RecordingDecoder, channel: int | None, start_s: float, end_s: float
    ) -> list[Track]:
        if end_s - start_s > _WHOLE_UP_TO_S:
            edges = np.linspace(start_s, end_s, COLUMNS // _COLUMNS_PER_PIECE + 1)
            pieces = (recording.read(channel, *piece) for piece in pairwise(edges))
            return [Track("mixture", draw(pieces, _COLUMNS_PER_PIECE))]
        audio = recording.read(channel, start_s, end_s)
        tracks = [Track.from_wav("mixture", as_wav(audio).getvalue())]
        if any(step.stem != "mixture" and step.channel == (channel or 0) for step in result.trace):
            stems = self._stages.toolkit.open(audio).separate()
            tracks.append(Track.from_wav("voice", as_wav(stems.voice).getvalue()))
            tracks.append(Track.from_wav("background", as_wav(stems.background).getvalue()))
        return tracks


def _stretches(result: ScanResult, channels: list[int]) -> Iterator[tuple[int, float, float]]:
    """Each channel whole; and, when that is too long to embed, the start of each doubtful finding, worst first."""
    for channel in channels:
        yield channel, 0.0, result.duration_s
    if result.duration_s <= _WHOLE_UP_TO_S:
        return
    doubtful = [finding for finding in result.findings if finding.verdict != "real"]
    for finding in sorted(doubtful, key=lambda finding: (finding.verdict != "fake", -finding.score)):
        start_s = max(0.0, finding.start_s - _CONTEXT_S)
        yield finding.channel, start_s, min(start_s + _EXCERPT_S, finding.end_s + _CONTEXT_S, result.duration_s)
    if not doubtful:
        yield channels[0], 0.0, _EXCERPT_S
