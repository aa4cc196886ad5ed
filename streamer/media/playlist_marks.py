"""Notes where each HLS segment begins among the bytes that FFmpeg gets, with its PROGRAM-DATE-TIME and its titles."""

import io
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from streamer.media.byte_sources import BLOCK
from streamer.media.emsg import EventBoxes
from streamer.media.extents import ID3_HEADER, id3_size
from streamer.media.id3 import LONGEST_TAGS, id3_title
from streamer.media.notices import ByteMark, new_marks

_RANGE = re.compile(r'BYTERANGE[:=]"?([0-9]{1,18})(?:@([0-9]{1,18}))?')
_URI = re.compile(r'URI="([^"]+)"')
_APPLE_TIMESTAMP = b"com.apple.streaming.transportStreamTimestamp"


class Request(NamedTuple):
    url: str
    offset: int
    end: int
    """0 unless it is for a range."""


class PlaylistMarks:
    """Of one media playlist, whose segments FFmpeg demuxes as one run of bytes."""

    def __init__(self) -> None:
        self.marks = new_marks()
        self._starts: dict[str, dict[int, datetime | None]] = {}
        """Of each segment, by its URL and its offset there."""
        self._offset = 0
        self._is_packed_audio: bool | None = None
        self._events = new_marks()
        """Those of the latest segment that name their own moment, without their offsets."""

    def read(self, playlist: str) -> None:
        """Its links must be absolute. A segment without a date follows on from the one before."""
        self._starts = defaultdict(dict)
        clock: datetime | None = None
        duration_s, offset, following, is_dated = 0.0, 0, 0, False
        for line in map(str.strip, playlist.splitlines()):
            tag, _, value = line.partition(":")
            if tag == "#EXT-X-PROGRAM-DATE-TIME":
                clock, is_dated = _date(value), True
            elif tag == "#EXT-X-DISCONTINUITY" and not is_dated:
                clock = None
            elif tag == "#EXTINF":
                duration_s = _duration_s(value)
            elif tag == "#EXT-X-BYTERANGE" and (found := _RANGE.search(line)):
                offset = int(found[2] or following)
                following = offset + int(found[1])
            elif tag == "#EXT-X-MAP" and (uri := _URI.search(line)):
                self._starts[uri[1]][int(found[2] or 0) if (found := _RANGE.search(line)) else 0] = None
            elif line and not line.startswith("#"):
                self._starts[line][offset] = clock
                clock, offset, is_dated = clock and clock + timedelta(seconds=duration_s), 0, False

    def lists(self, request: Request) -> bool:
        return request.offset in self._starts.get(request.url, ())

    def follow(self, request: Request, start: bytes, rest: io.BufferedIOBase) -> Iterator[bytes]:
        """The answer's bytes, after its `start` was read. FFmpeg asks for neighbouring ranges together."""
        starts = self._starts.get(request.url, {})
        offsets = [request.offset, *sorted(one for one in starts if request.offset < one < request.end)]
        for offset, end in zip(offsets, [*offsets[1:], sys.maxsize], strict=True):
            block, tags = _with_tags(start, rest, min(end - offset, LONGEST_TAGS))
            if block:
                self._begin(starts.get(offset), tags)
            start, boxes = b"", EventBoxes(self._offset)
            earlier, self._events = self._events, new_marks()
            while block:
                for mark in boxes.marks_in(block):
                    self._add_event(mark, earlier)
                self._offset, offset = self._offset + len(block), offset + len(block)
                yield block
                block = rest.read1(min(BLOCK, end - offset)) if offset < end else b""

    def _add_event(self, mark: ByteMark, earlier: deque[ByteMark]) -> None:
        """A packager repeats an event in each segment while it lasts, which may be after the next has begun."""
        event = mark._replace(offset=0)
        if event not in earlier:
            self.marks.append(mark)
        if mark.stamp_s is not None:
            self._events.append(event)

    def _begin(self, clock: datetime | None, tags: bytes) -> None:
        title = id3_title(tags)
        if clock or title is not None:
            self.marks.append(ByteMark(self._offset, title, clock))
        # FFmpeg takes them out of the first segment, and out of the others if the first had a timestamp in them.
        if self._is_packed_audio is not False:
            self._offset -= len(tags)
        if self._is_packed_audio is None:
            self._is_packed_audio = _APPLE_TIMESTAMP in tags


def _with_tags(start: bytes, rest: io.BufferedIOBase, most: int) -> tuple[bytes, bytes]:
    """The first bytes of a segment, and the ID3 tags among them."""
    head, size = bytearray(start), 0
    while size + ID3_HEADER <= most:
        head += rest.read(size + ID3_HEADER - len(head))
        if not (tag_size := id3_size(bytes(head[size : size + ID3_HEADER]))):
            break
        size += tag_size
    return bytes(head) or rest.read(1), bytes(head[:size])


def _date(text: str) -> datetime | None:
    with suppress(ValueError):
        if 1970 <= (moment := datetime.fromisoformat(text.strip().upper())).year < 2900:
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    return None


def _duration_s(text: str) -> float:
    found = re.match(r"\s*([0-9]{1,4}(\.[0-9]*)?)", text)
    return float(found[1]) if found else 0.0
