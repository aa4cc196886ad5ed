"""Tells whether a file stops before its own container says it should."""

import os
import re
from pathlib import Path

from av.audio.stream import AudioStream

_LARGEST_OGG_PAGE = 65_307
# Recorders that cannot seek back write a size of about 2 or 4 GiB to mean "unknown".
_UNKNOWN_RIFF_SIZES = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0000_0000))
_EXACT_DURATION_FORMATS = {"flac", "mov", "matroska", "aiff", "caf", "w64"}
_CODEC_PADDING_S = 0.25


def is_truncated(stream: AudioStream, decoded_s: float, path: Path | None) -> bool:
    container_format = stream.container.format.name.split(",")[0]
    if container_format == "wav":
        return path is not None and _riff_is_short(path)
    if container_format == "ogg":
        return path is not None and _ogg_stops_inside_a_page(path)
    # An MP3 states its length only in the header that also gives its encoder delay; otherwise FFmpeg guesses.
    exact = container_format in _EXACT_DURATION_FORMATS or (container_format == "mp3" and bool(stream.start_time))
    return exact and decoded_s < _declared_s(stream) - _CODEC_PADDING_S


def _declared_s(stream: AudioStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    stated = re.fullmatch(r"(\d+):(\d+):(\d+(?:\.\d+)?)", stream.metadata.get("DURATION", ""))  # Matroska's tag
    if not stated:
        return 0.0
    hours, minutes, whole_seconds = stated.groups()
    return int(hours) * 3600 + int(minutes) * 60 + float(whole_seconds) - float(_start_s(stream))


def _start_s(stream: AudioStream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _riff_is_short(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(8)
    declared = int.from_bytes(header[4:], "little")
    if header[:4] != b"RIFF" or any(declared in sizes for sizes in _UNKNOWN_RIFF_SIZES):
        return False
    # Some writers count the header in the size, so a few bytes short proves nothing.
    return path.stat().st_size + 64 < declared


def _ogg_stops_inside_a_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LARGEST_OGG_PAGE))
        tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return True
    segments = page[26]
    return len(page) < 27 + segments + sum(page[27 : 27 + segments])
