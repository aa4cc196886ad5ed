"""The comparator: decides, from a query's nearest real and fake exemplars together, how much each has to say."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workers.models.manifest import SynthesisEmbedding

_SIMILARITY_SCALE, _LLR_SCALE = 3, 0.25
_REACH = 6.0
"""The most that the network can add to the log of an exemplar's weight, or take from it."""

Layers = Sequence[tuple[np.ndarray, np.ndarray]]


class Neighbourhood(NamedTuple):
    """Each array begins with the shape (windows, 2, neighbours): the real exemplars, then the fake ones."""

    features: np.ndarray
    closeness: np.ndarray
    """The log of an exemplar's weight by similarity alone."""
    surprise: np.ndarray
    """The log odds with which the expert gave it the wrong label."""
    side: np.ndarray
    """-1 for real, 1 for fake, and 0 for a place that no exemplar fills."""


def neighbourhood(
    similarities: np.ndarray, exemplar_llrs: np.ndarray, llrs: np.ndarray, embedding: SynthesisEmbedding
) -> Neighbourhood:
    """A similarity of -inf marks an empty place."""
    filled = similarities > -np.inf
    side, count = filled * np.array([[-1.0], [1.0]]), filled.sum(axis=2, keepdims=True)
    similarities, exemplar_llrs = np.where(filled, similarities, 0), exemplar_llrs * filled
    near, level = (values.sum(axis=2, keepdims=True) / count.clip(1) for values in (similarities, exemplar_llrs))
    fullness = count / filled.shape[2]
    columns = [
        *(_SIMILARITY_SCALE * values for values in (similarities, near, near[:, ::-1])),
        *(_LLR_SCALE * side * values for values in (exemplar_llrs, llrs[:, None, None], level[:, ::-1])),
        side,
        fullness,
        fullness[:, ::-1],
    ]
    return Neighbourhood(
        features=np.stack(np.broadcast_arrays(*columns), axis=3),
        closeness=(similarities - embedding.near) / embedding.softness,
        surprise=-side * exemplar_llrs * embedding.exemplar_saturation,
        side=side,
    )


def pulls(layers: Layers, found: Neighbourhood) -> np.ndarray:
    """Each exemplar's part in a vote from -1 to 1. None pulls against its label, and far ones abstain.

    An exemplar pulls with the expert's error on it, which adds only what the expert does not know. The network
    corrects that and its weight. It is written in operators that tensors share, so that training runs this code.
    """
    closeness, surprise = found.closeness, found.surprise
    if layers:
        hidden = found.features
        for weights, biases in layers[:-1]:
            hidden = (hidden @ weights + biases).clip(min=0)
        corrections = _REACH * (2 * _sigmoid(hidden @ layers[-1][0] + layers[-1][1]) - 1)
        closeness, surprise = closeness + corrections[..., 0], surprise + corrections[..., 1]
    weights = math.e**closeness * abs(found.side)
    shares: np.ndarray = weights / (weights.sum(-1).sum(-1)[..., None, None] + 1) * found.side * _sigmoid(surprise)
    return shares


def _sigmoid(log_odds: np.ndarray) -> np.ndarray:
    probabilities: np.ndarray = 1 / (1 + math.e ** -log_odds.clip(-30, 30))
    return probabilities
