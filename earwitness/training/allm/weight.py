"""How far an opinion may move a score."""

import numpy as np
from numpy.typing import ArrayLike

from earwitness.logistic import fit_logistic
from workers.investigate.allm.iclad.record import MOST_WEIGHT

_STANDARD_ERRORS = 2.0
_PRECISION = 0.25


def proved_weight(fake: ArrayLike, said_fake: ArrayLike, known: ArrayLike) -> float:
    """The opinion's coefficient in a logistic regression beside the columns of `known`, less two standard errors.

    An opinion that is right only by luck, or only where the expert already was, therefore gets none.
    """
    truth = np.asarray(fake, float)
    if len(set(truth)) < 2:
        return 0.0
    design = np.column_stack([2 * np.asarray(said_fake, float) - 1, np.ones(len(truth)), known])
    fit = fit_logistic(design, truth, precision=_PRECISION)
    return round(float(np.clip(fit.coefficients[0] - _STANDARD_ERRORS * fit.standard_errors[0], 0, MOST_WEIGHT)), 3)
