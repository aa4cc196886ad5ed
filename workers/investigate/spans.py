"""Finds the synthetic run in a track of frames' log-likelihood ratios."""

import numpy as np
from numpy.typing import NDArray

from workers.models.manifest import Spans

Floats = NDArray[np.float64]

_ROUNDS = 4
_PRIOR_FRAMES = 6.0
"""Of typical real audio, added to the rest so that it has a mean even when the run is all there is."""


def strongest_run(llrs: Floats, weights: Floats, limits: Spans) -> tuple[int, int] | None:
    """The frames that best differ from the rest. Frames count by `weights`, so that a pause takes no side.

    The dividing level settles halfway between the run's mean and the rest's. The rest is taken to be real,
    so a stretch that is fake throughout is found whole, and not cut where it happens to score lower.
    """
    level, run = 0.0, None
    for _ in range(_ROUNDS):
        totals = np.concatenate([[0.0], np.cumsum((llrs - level) * weights - 1e-3)])
        end = int(np.argmax(totals - np.minimum.accumulate(totals)))
        if not end:
            break
        start = int(np.argmin(totals[:end]))
        run, outside = (start, end), weights.copy()
        outside[start:end] = 0
        rest = (llrs @ outside + limits.typical_real_llr * _PRIOR_FRAMES) / (outside.sum() + _PRIOR_FRAMES)
        inside = np.average(llrs[start:end], weights=weights[start:end])
        level = min((inside + min(rest, 0.0)) / 2, limits.highest_divide_llr)
    return run
