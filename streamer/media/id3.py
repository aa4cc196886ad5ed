"""Titles in ID3 tags that travel within a stream."""

import io
from contextlib import suppress
from functools import lru_cache

import av

from streamer.media.notices import title_in

LONGEST_TAGS = 16 << 20
"""Of those that are held to be read. They may hold cover art."""
_TITLE_FRAMES = b"TIT2", b"TT2"
_SILENT_AAC_FRAME = bytes.fromhex("fff15040017ffc01182007")
_LONGEST_CACHED = 4096


def id3_title(tags: bytes) -> str | None:
    if not any(name in tags for name in _TITLE_FRAMES):
        return None
    return _cached(tags) if len(tags) <= _LONGEST_CACHED else _read(tags)


def _read(tags: bytes) -> str | None:
    """FFmpeg reads tags only at the start of audio."""
    options = {"protocol_whitelist": "none"}
    with (
        suppress(av.FFmpegError),
        av.open(io.BytesIO(tags + _SILENT_AAC_FRAME), "r", "aac", container_options=options) as container,
    ):
        return title_in(container.metadata)
    return None


_cached = lru_cache(maxsize=256)(_read)
