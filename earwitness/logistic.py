"""Logistic regression with a Gaussian prior, by Newton's method, since the base install has no library for it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_MOST_STEPS, _TOLERANCE = 100, 1e-9


class LogisticFit(NamedTuple):
    coefficients: Floats
    standard_errors: Floats


def balanced_weights(fake: ArrayLike) -> Floats:
    """With a mean of 1, and the same total for both labels, so that a fit gives log odds at even prior odds."""
    labels = np.asarray(fake, int)
    return np.asarray(len(labels) / 2 / np.bincount(labels)[labels])


def fit_logistic(
    design: ArrayLike,
    fake: ArrayLike,
    weights: ArrayLike = 1.0,
    precision: ArrayLike = 1.0,
    prior: ArrayLike = 0.0,
    non_negative: ArrayLike = False,
) -> LogisticFit:
    """`design` has a column for each coefficient, the bias included. The last three are for each or for all.

    A `non_negative` coefficient that would be negative is fixed at 0, and the others are fitted again.
    """
    columns, truth = np.asarray(design, float), np.asarray(fake, float)
    size = columns.shape[1]
    row_weights = np.broadcast_to(np.asarray(weights, float), len(truth))
    precisions, means = (np.broadcast_to(np.asarray(one, float), size) for one in (precision, prior))
    fit, free = LogisticFit(np.zeros(size), np.zeros(size)), np.ones(size, bool)
    while free.any():
        found = _newton(columns[:, free], truth, row_weights, precisions[free], means[free])
        fit.coefficients[free], fit.standard_errors[free] = found
        violations = np.where(non_negative, fit.coefficients, 0)
        if violations.min() >= 0:
            break
        worst = violations.argmin()
        free[worst], fit.coefficients[worst], fit.standard_errors[worst] = False, 0, 0
    return fit


def _newton(design: Floats, truth: Floats, weights: Floats, precision: Floats, prior: Floats) -> LogisticFit:
    def loss(values: Floats) -> float:
        misfit = weights @ np.logaddexp(0, design @ values * (1 - 2 * truth))
        return float(misfit + precision @ np.square(values - prior) / 2)

    values = prior.copy()
    for _ in range(_MOST_STEPS):
        believed = 0.5 + 0.5 * np.tanh(design @ values / 2)
        curvature = design.T @ (design * (weights * believed * (1 - believed))[:, None]) + np.diag(precision)
        covariance = np.linalg.pinv(curvature, hermitian=True)
        step = covariance @ (design.T @ (weights * (believed - truth)) + precision * (values - prior))
        while np.abs(step).max() > _TOLERANCE and loss(values - step) > loss(values):
            step /= 2
        if np.abs(step).max() <= _TOLERANCE:
            break
        values -= step
    return LogisticFit(values, np.sqrt(np.diag(covariance)))
