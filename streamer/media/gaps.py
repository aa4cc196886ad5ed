"""Time in a source for which there is no audio."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.messages import Clip

DAMAGED_NOTE = "it holds NaN, infinite or undecodable samples"
LOSS_NOTE = "packets were lost"


class Gap(NamedTuple):
    """Time for which there is no audio, and why."""

    samples: int
    note: str


def as_gap(clip: Clip, note: str) -> Clip:
    return clip.model_copy(update={"kind": "gap", "note": note, "pcm": b""})


def gaps_as_nan(pieces: Iterable[Samples | Gap]) -> Iterator[tuple[Samples, str]]:
    """Each block, with its gap's note if it stands for one."""
    channels = 1
    for piece in pieces:
        if isinstance(piece, Gap):
            yield np.full((piece.samples, channels), np.nan, np.float32), piece.note
        else:
            channels = piece.shape[1]
            yield piece, ""
