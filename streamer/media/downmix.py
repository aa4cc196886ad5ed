"""Mixes channels to one without letting them cancel."""

import numpy as np

from earwitness_core.audio import Samples

_INVERTED = 1 / 3
"""Two channels with this much negative correlation have twice the energy in their difference as in their sum."""


def in_phase(block: Samples) -> Samples:
    """`block`, of shape (samples, channels), with each channel negated that is wired against the loudest."""
    if block.shape[1] == 1:
        return block
    with np.errstate(all="ignore"):  # damaged audio is NaN
        products = block.T @ block
        energies = products.diagonal()
        loudest = energies.argmax()
        is_inverted = products[loudest] < -_INVERTED * (energies + energies[loudest]) / 2
    if not is_inverted.any():
        return block
    # The first channel keeps its sign, so that the mix does not flip as the loudest changes.
    return block * np.where(is_inverted == is_inverted[0], 1, -1).astype(np.float32)


def downmix(block: Samples) -> Samples:
    return np.asarray(in_phase(block).mean(axis=1))
