"""Finds a container's titles and times, and places them in each track's audio."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import av
from av.audio.stream import AudioStream

from streamer.media.id3 import id3_title
from streamer.media.notices import MOST_WAITING, ByteMark, Notice, title_in
from streamer.media.opening import OpenSource, Part
from streamer.media.start_timecode import start_timecode
from streamer.media.tracks import TrackDecoder

_FURTHEST_TAG_S = 30
"""A tag stamped further than this from the audio around it runs on another clock."""
_SLIP_S = 0.01


class _Stamped(NamedTuple):
    stamp_s: float | None
    title: str | None
    clock: datetime | None = None


class NoticeReader:
    def __init__(self, source: OpenSource, part: Part, tracks: Mapping[int, TrackDecoder]) -> None:
        """`tracks` are by the index of their streams."""
        container, self._tracks = part.container, tracks
        self._timecode = start_timecode(part, source.bytes)
        numbers = {stream.index: number for number, stream in enumerate(container.streams.audio)}
        marks = {index: source.marks_of(numbers[index], len(numbers)) for index in tracks}
        self._marks: dict[int, deque[ByteMark]] = {index: own for index, own in marks.items() if own is not None}
        self._is_chained = part.kind == "ogg" and not source.is_recording
        self.tag_handlers: dict[int, Callable[[av.Packet[Any]], None]] = {
            stream.index: self._on_tag for stream in container.streams.data if stream.name == "timed_id3"
        }
        self._waiting: dict[int, deque[_Stamped]] = {index: deque(maxlen=MOST_WAITING) for index in tracks}
        self._origins_s: dict[int, float] = {}
        for index, one in tracks.items() if self._is_chained else ():
            self._waiting[index].append(_Stamped(None, title_in(one.stream.metadata)))

    def watching(self, packets: Iterable["av.Packet[AudioStream]"]) -> Iterable["av.Packet[AudioStream]"]:
        return self._watch(packets) if self._marks or self._is_chained else packets

    def place(self, index: int) -> None:
        """Call as a packet is decoded: only frames show where a timestamp lies in the track."""
        if not (self._timecode or self._waiting[index]) or not (one := self._tracks[index]).has_audio:
            return
        origin_s = one.stamp_origin_s
        if self._timecode and abs(origin_s - self._origins_s.get(index, float("inf"))) > _SLIP_S:
            timecode, start_s = self._timecode
            position_s = one.position_s if index in self._origins_s else one.began_s
            notice = Notice(0, timecode=timecode).shifted(start_s - origin_s)
            one.notices.append(notice._replace(position_s=position_s))
            self._origins_s[index] = origin_s
        while self._waiting[index]:
            stamp_s, title, clock = self._waiting[index].popleft()
            at_s = one.position_s if stamp_s is None else stamp_s - origin_s
            position_s = at_s if abs(at_s - one.position_s) < _FURTHEST_TAG_S else one.position_s
            one.notices.append(Notice(position_s, title, None, clock and clock - timedelta(seconds=at_s)))

    def _watch(self, packets: Iterable["av.Packet[AudioStream]"]) -> Iterator["av.Packet[AudioStream]"]:
        for packet in packets:
            marks, waiting = self._marks.get(packet.stream_index), self._waiting[packet.stream_index]
            while marks and packet.pos is not None and packet.pos >= marks[0].offset:
                _, title, clock, stamp_s, delay_s = marks.popleft()
                if stamp_s is None and (stamp_s := _stamp_s(packet)) is not None:
                    stamp_s += delay_s
                waiting.append(_Stamped(stamp_s, title, clock))
            if self._is_chained and packet.has_sidedata("strings_metadata"):
                texts = bytes(packet.get_sidedata("strings_metadata")).decode(errors="replace").split("\0")
                waiting.append(_Stamped(None, title_in(dict(zip(texts[::2], texts[1::2], strict=False))) or ""))
            yield packet

    def _on_tag(self, packet: "av.Packet[Any]") -> None:
        if (title := id3_title(bytes(packet))) is not None:
            for waiting in self._waiting.values():
                waiting.append(_Stamped(_stamp_s(packet), title))


def _stamp_s(packet: "av.Packet[Any]") -> float | None:
    return float(packet.pts * packet.time_base) if packet.pts is not None and packet.time_base else None
