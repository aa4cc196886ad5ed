"""What a source delivers: its tracks' audio, and the time for which there is none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.messages import Clip

DAMAGED_NOTE = "it holds NaN, infinite or undecodable samples"
STOPPED_NOTE = "Earwitness was stopped"
LOSS_NOTE = "packets were lost"


class Gap(NamedTuple):
    """Time for which there is no audio, and why."""

    samples: int
    note: str


class Track(NamedTuple):
    """One of a source's audio tracks. Channels are numbered through all the tracks that are read."""

    number: int | None = None
    """None if the source has no other."""
    first_channel: int = 0


Piece = tuple[Track, Samples | Gap]
"""A track's next 16 kHz block of shape (samples, channels), or a gap. A track never begins with a gap."""


def as_gap(clip: Clip, note: str) -> Clip:
    return clip.model_copy(update={"kind": "gap", "note": note, "pcm": b""})


def gaps_as_nan(pieces: Iterable[Piece]) -> Iterator[tuple[Track, Samples, str]]:
    """Each block, with its gap's note if it stands for one."""
    channels: dict[Track, int] = {}
    for track, piece in pieces:
        if isinstance(piece, Gap):
            yield track, np.full((piece.samples, channels[track]), np.nan, np.float32), piece.note
        else:
            channels[track] = piece.shape[1]
            yield track, piece, ""
