"""What a source says of its audio as it goes: a title, a timecode, or the time by its own clock."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from earwitness_core.messages import LONGEST_TITLE, TimecodeStart

MOST_WAITING = 256
"""Of notices and marks. The oldest go, since not every reader of audio takes them."""


class Notice(NamedTuple):
    """None is no news. The times are those of position 0."""

    position_s: float
    title: str | None = None
    """Empty for an item without one."""
    timecode: TimecodeStart | None = None
    clock_origin: datetime | None = None

    def then(self, later: "Notice") -> "Notice":
        """The times that hold after both."""
        if not (later.timecode or later.clock_origin):
            return self
        return Notice(later.position_s, None, later.timecode or self.timecode, later.clock_origin or self.clock_origin)

    def shifted(self, by_s: float) -> Self:
        """For a timeline on which the same audio comes `by_s` later."""
        timecode, origin = self.timecode, self.clock_origin
        return self._replace(
            position_s=self.position_s + by_s,
            timecode=timecode and timecode.model_copy(update={"offset_s": timecode.offset_s - by_s}),
            clock_origin=origin and origin - timedelta(seconds=by_s),
        )


class ByteMark(NamedTuple):
    """About the audio from this offset on, among the bytes that FFmpeg demuxes."""

    offset: int
    title: str | None = None
    clock: datetime | None = None
    stamp_s: float | None = None
    """Set if the mark names its own moment among the audio's timestamps."""
    delay_s: float = 0.0
    """Otherwise, how far into that audio it begins to hold."""


def new_marks() -> deque[ByteMark]:
    return deque(maxlen=MOST_WAITING)


def tidy_title(text: str) -> str:
    """One line of valid text."""
    valid = text[: 4 * LONGEST_TITLE].encode(errors="replace").decode()
    return " ".join(valid.replace("\0", " ").split())[:LONGEST_TITLE]


def title_in(tags: Mapping[str, str]) -> str | None:
    """As ICY would give it: the artist, then the title."""
    named = {key.lower(): value for key, value in tags.items()}
    return tidy_title(" - ".join(filter(None, [named.get("artist"), named["title"]]))) if "title" in named else None
