"""Titles in the `emsg` boxes of fragmented MP4, where CMAF keeps timed ID3. PyAV shows nothing of them."""

import re
import struct
from collections.abc import Iterator

from streamer.media.extents import mp4_box
from streamer.media.id3 import LONGEST_TAGS, id3_title
from streamer.media.notices import ByteMark

_SHORT_HEADER, _LONG_HEADER = 8, 16
_SCHEME = rb"(?:https://aomedia\.org/emsg/ID3|https://developer\.apple\.com/streaming/emsg-id3)\0[^\0]*\0"
# Both versions give a timescale and a time, then a duration and an id.
_DELAYED = re.compile(rb"\0.{3}" + _SCHEME + rb"(.{8}).{8}", re.DOTALL)
_STAMPED = re.compile(rb"\x01.{3}(.{12}).{8}" + _SCHEME, re.DOTALL)


class EventBoxes:
    """Follows one segment's boxes as its bytes go by. Another format's first bytes read as one box that never ends."""

    def __init__(self, offset: int) -> None:
        self._offset = offset
        """Of the next box."""
        self._held, self._to_skip = bytearray(), 0

    def marks_in(self, block: bytes) -> Iterator[ByteMark]:
        self._held += block[self._to_skip :]
        self._to_skip = max(0, self._to_skip - len(block))
        while len(self._held) >= _LONG_HEADER:
            name, size = mp4_box(bytes(self._held[:_LONG_HEADER]))
            if size < _SHORT_HEADER:  # it runs to the end, or is damaged
                size = 1 << 64
            if name == b"emsg" and size <= LONGEST_TAGS:
                if len(self._held) < size:
                    return
                if mark := _mark(self._offset, bytes(self._held[_SHORT_HEADER:size])):
                    yield mark
            self._offset, self._to_skip = self._offset + size, max(0, size - len(self._held))
            del self._held[:size]


def _mark(offset: int, body: bytes) -> ByteMark | None:
    if not (found := _STAMPED.match(body) or _DELAYED.match(body)):
        return None
    is_stamped = found.re is _STAMPED
    timescale, ticks = struct.unpack(">IQ" if is_stamped else ">II", found[1])
    if not timescale or (title := id3_title(body[found.end() :])) is None:
        return None
    time_s = ticks / timescale
    return ByteMark(offset, title, stamp_s=time_s) if is_stamped else ByteMark(offset, title, delay_s=time_s)
