"""Spectral combs, on noise with tones added and on the output of a transposed convolution."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from earwitness.training.comb_priors import SPACINGS_HZ, fit_combs
from earwitness.training.corpus import channels
from earwitness.training.examples import CROP, Examples
from earwitness_core.audio import to_pcm16
from earwitness_core.vocabulary import CONTENTS
from workers.models.combs import CombExpert, CombMeter, Combs

METER = CombMeter(SPACINGS_HZ)
DECODER_HZ, HUM_HZ, BUFFER_HZ = 44_100 / 1024, 60, 100


def bursts(rng, seconds=1):
    """Noise in syllables, with pauses 40 dB down."""
    loud = np.sin(2 * np.pi * 3 * np.arange(seconds * 16_000) / 16_000 + rng.uniform(0, 7)) > 0
    return (0.05 * rng.standard_normal(len(loud)) * np.where(loud, 1, 0.01)).astype(np.float32)


def with_comb(audio, spacing_hz, rng):
    """In all, it is 45 dB under the syllables."""
    hz = np.arange(spacing_hz, 7800, spacing_hz)
    tones = np.sin(2 * np.pi * np.outer(np.arange(len(audio)) / 16_000, hz) + rng.uniform(0, 7, len(hz))).sum(axis=1)
    return (audio + tones / tones.std() * 0.05 * 10 ** (-45 / 20)).astype(np.float32)


def strongest(audio):
    strengths = METER.strengths(audio.reshape(-1, 16_000)).mean(axis=0).max(axis=0)
    return SPACINGS_HZ[strengths.argmax()], strengths.max()


def test_strengths_in_noise_are_standard_deviations():
    strengths = METER.strengths(bursts(np.random.default_rng(0), 60).reshape(-1, 16_000))
    assert (strengths.mean(), strengths.std()) == pytest.approx((0, 1), abs=0.1)
    assert np.abs(strengths.mean(axis=0)).max() < 0.6  # no spacing matches the meter's own framing


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([hz for hz in SPACINGS_HZ if hz > 40]), st.floats(0.1, 10))
def test_a_faint_comb_is_found_at_its_own_spacing_at_any_level(spacing_hz, gain):
    rng = np.random.default_rng(0)
    found_hz, strength = strongest(with_comb(bursts(rng, 3), spacing_hz, rng) * np.float32(gain))
    assert (found_hz, strength > 5) == (spacing_hz, True)


@pytest.mark.parametrize(
    "codec", [lambda audio: audio, channels.g711, lambda audio: channels.through_codec(audio, "aac", 48_000, 64_000)]
)
def test_an_upsampling_network_leaves_its_frame_rate(codec):
    torch.manual_seed(0)
    layers = [torch.nn.ConvTranspose1d(8, 8, 16, 8), torch.nn.ReLU(), torch.nn.ConvTranspose1d(8, 1, 64, 32)]
    wave = torch.nn.Sequential(*layers)(torch.randn(8, 400)).detach().numpy()[0]
    audio = channels.set_level(signal.resample_poly(wave - wave.mean(), 320, 441)[:64_000], -24)
    found_hz, strength = strongest(codec(audio))
    assert found_hz / (22_050 / 256) in (pytest.approx(1), pytest.approx(8))
    assert strength > 5


@pytest.mark.parametrize("level", [0, 0.001, 1])
def test_a_constant_has_no_comb(level):
    assert strongest(np.full(16_000, level, np.float32))[1] < 4


def test_fitted_priors_tell_a_decoders_comb_from_hum_and_from_none(tmp_path):
    rng = np.random.default_rng(0)
    kinds = [(True, DECODER_HZ), (False, HUM_HZ), (False, None), (False, None), (True, DECODER_HZ), (True, None)] * 20
    kinds += [(True, BUFFER_HZ)] * 2

    def draw(spacing_hz, seconds):
        return with_comb(bursts(rng, seconds), spacing_hz, rng) if spacing_hz else bursts(rng, seconds)

    crops = np.zeros(len(kinds), CROP)
    crops["start"], crops["fake"], crops["weight"] = np.arange(len(kinds)) * 32_000, [fake for fake, _ in kinds], 1
    crops["end"] = crops["start"] + 32_000
    np.save(tmp_path / "0.npy", crops)
    (tmp_path / "0.pcm").write_bytes(b"".join(to_pcm16(draw(spacing_hz, 2)) for _, spacing_hz in kinds))
    combs = Combs.model_validate_json(fit_combs(Examples([tmp_path / "0.npy"]), 240).model_dump_json())
    windows = np.stack([draw(spacing_hz, 1) for spacing_hz in (DECODER_HZ, HUM_HZ, None)])
    decoder, hum, plain = CombExpert(combs).llrs(windows)[:, CONTENTS.index("speech")]
    assert decoder > plain + 2 and hum < plain
    # No real clip here has a sound card's buzz, but real calls do.
    assert np.exp(combs.priors["speech"].real[SPACINGS_HZ.index(BUFFER_HZ)]) == pytest.approx(0.01, abs=0.002)


def test_priors_of_the_wrong_length_are_refused():
    priors = {content: {"fake": [0, 0], "real": [0]} for content in CONTENTS}
    with pytest.raises(ValueError, match="a value for every spacing"):
        Combs(spacings_hz=[25, 50], sharpness=0.5, priors=priors)
