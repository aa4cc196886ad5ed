"""Finds the synthetic run in a track of evidence."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_ROUNDS = 4
_LEAST_OUTSIDE = 6.0
_HIGHEST_REAL = 0.0
_TYPICAL_REAL = -2.5
_HIGHEST_LEVEL = 1.5
"""However blatant the run, audio that leans this far synthetic is not cut from it."""


def strongest_run(llr: Floats, weights: Floats) -> tuple[int, int] | None:
    """The frames that best differ from the rest. Frames count by `weights`, so that a pause takes no side.

    The dividing level settles halfway between the run's mean and the rest's. The rest is taken to be real,
    so a stretch that is fake throughout is found whole, and not cut where it happens to score lower.
    """
    level, run = 0.0, None
    for _ in range(_ROUNDS):
        totals = np.concatenate([[0.0], np.cumsum((llr - level) * weights - 1e-3)])
        end = int(np.argmax(totals - np.minimum.accumulate(totals)))
        if not end:
            break
        start = int(np.argmin(totals[:end]))
        run, outside = (start, end), weights.copy()
        outside[start:end] = 0
        rest = (llr @ outside + _TYPICAL_REAL * _LEAST_OUTSIDE) / (outside.sum() + _LEAST_OUTSIDE)
        inside = np.average(llr[start:end], weights=weights[start:end])
        level = min((inside + min(rest, _HIGHEST_REAL)) / 2, _HIGHEST_LEVEL)
    return run
