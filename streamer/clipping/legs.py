"""Decides, a second at a time, which channels are separate voices and which repeat the first."""

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.vocabulary import ChannelMode
from streamer.media.downmix import downmix, in_phase

# Energy of the difference of two channels over that of their sum: 0.05 is a correlation of 0.9 at equal levels.
_NEAR_IDENTICAL = 0.05
_SIMILAR = 0.25
_MEMORY = 0.95


class LegSplitter:
    """Decides again each second, since a call may open with the same ringing on both legs."""

    def __init__(self, mode: ChannelMode) -> None:
        self._mode = mode
        self._history: dict[int, tuple[float, float]] = {}

    def split(self, window: Samples) -> list[Samples | None]:
        """The audio of each leg, or None for a channel that was folded into the first."""
        if self._mode == "mix":
            return [downmix(window)]
        channels = list(np.ascontiguousarray(window.T))
        if self._mode == "split" or len(channels) == 1:
            return [*channels]
        aligned = list(np.ascontiguousarray(in_phase(window).T))
        mirrors = [index for index in range(1, len(channels)) if self._mirrors(aligned, index)]
        if mirrors:
            channels[0] = np.mean([aligned[index] for index in (0, *mirrors)], axis=0)
        return [None if index in mirrors else audio for index, audio in enumerate(channels)]

    def _mirrors(self, channels: list[Samples], index: int) -> bool:
        first, other = channels[0].astype(np.float64), channels[index]
        side, mid = float(np.square(first - other).sum()), float(np.square(first + other).sum())
        if not np.isfinite(side + mid):
            return False
        past_side, past_mid = self._history.get(index, (0.0, 0.0))
        past_side, past_mid = self._history[index] = _MEMORY * past_side + side, _MEMORY * past_mid + mid
        # A programme that has been near-mono stays one leg through a slightly wider second.
        return side <= mid * (_SIMILAR if past_side <= _NEAR_IDENTICAL * past_mid else _NEAR_IDENTICAL)
