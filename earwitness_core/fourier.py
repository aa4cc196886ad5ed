"""The Fourier transform of audio, in single precision."""

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples


def rfft(frames: Samples, padded_to: int | None = None) -> NDArray[np.complex64]:
    """As NumPy's. Without a norm that works in double precision, even on float32, and is several times slower."""
    if padded_to:  # NumPy transforms several rows at once only if it need not pad them itself
        frames = np.concatenate(
            [frames, np.zeros((*frames.shape[:-1], padded_to - frames.shape[-1]), frames.dtype)], -1
        )
    spectrum = np.fft.rfft(frames, norm="forward")
    spectrum *= frames.shape[-1]
    return spectrum.astype(np.complex64, copy=False)
