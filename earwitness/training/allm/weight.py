"""How far an opinion may move a score."""

import numpy as np
from numpy.typing import ArrayLike

from workers.investigate.allm.iclad.record import MOST_WEIGHT

_STANDARD_ERRORS = 2.0
_PULL = 0.25
_NEWTON_STEPS = 25


def proved_weight(fake: ArrayLike, said_fake: ArrayLike, known: ArrayLike) -> float:
    """The opinion's coefficient in a logistic regression beside the columns of `known`, less two standard errors.

    An opinion that is right only by luck, or only where the expert already was, therefore gets none.
    """
    truth = np.asarray(fake, float)
    if len(set(truth)) < 2:
        return 0.0
    design = np.column_stack([2 * np.asarray(said_fake, float) - 1, np.ones(len(truth)), known])
    values, pull = np.zeros(design.shape[1]), _PULL * np.eye(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        believed = 0.5 + 0.5 * np.tanh(design @ values / 2)
        covariance = np.linalg.inv(design.T @ (design * (believed * (1 - believed))[:, None]) + pull)
        values -= covariance @ (design.T @ (believed - truth) + pull @ values)
    return round(float(np.clip(values[0] - _STANDARD_ERRORS * np.sqrt(covariance[0, 0]), 0, MOST_WEIGHT)), 3)
