"""The single-precision transform."""

import numpy as np
import pytest

from earwitness_core.fourier import rfft


@pytest.mark.parametrize(("shape", "padded_to"), [((400,), None), ((3, 5, 392), None), ((5, 1600), 3200)])
def test_it_is_numpys_to_rounding(shape, padded_to):
    frames = np.random.default_rng(0).standard_normal(shape, np.float32)
    spectrum = rfft(frames, padded_to)
    assert spectrum.dtype == np.complex64
    np.testing.assert_allclose(spectrum, np.fft.rfft(frames.astype(float), padded_to), rtol=0, atol=1e-4)
