"""Noise suppressors without weights. Each takes the voice and the noise apart, though only the oracle looks."""

import ctypes
from collections.abc import Callable
from fractions import Fraction

import av
import av.filter
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pywebrtc_audio import NoiseSuppressor
from scipy import fft, ndimage, signal, special

from earwitness.training.chain.assets import library, new_state
from earwitness.training.chain.speech_codecs import in_frames
from earwitness.training.corpus.channels import Rng
from earwitness_core.audio import SAMPLE_RATE, Samples, rms

Suppressor = Callable[[Samples, Samples, Rng], Samples]

_SPEEX_SET_NOISE_SUPPRESS = 18
_TINY = np.float32(1e-12)


def analyse(audio: Samples, size: int, taper: float = 0.5) -> np.ndarray:
    """Half-overlapping frames under a Hann window raised to `taper`."""
    padded = np.pad(audio, (size // 2, size))
    return np.asarray(fft.rfft(sliding_window_view(padded, size)[:: size // 2] * _hann(size) ** taper))


def synthesise(spectrum: np.ndarray, length: int, taper: float = 0.5) -> Samples:
    frames = fft.irfft(spectrum)
    window, half = _hann(frames.shape[1]) ** taper, frames.shape[1] // 2
    frames *= window
    overlapped = (frames[:-1, half:] + frames[1:, :half]) / (window[half:] ** 2 + window[:half] ** 2)
    return np.asarray(overlapped.ravel()[:length], np.float32)


def _hann(size: int) -> Samples:
    return np.asarray(signal.get_window("hann", size), np.float32)


def oracle_mask(voice: Samples, noise: Samples, rng: Rng) -> Samples:
    """The ideal mask, blurred and mistaken at random: an endless family of stand-ins for trained suppressors."""
    size = int(rng.choice([256, 320, 512, 640]))
    clean, unwanted = analyse(voice, size), analyse(noise, size)
    wanted, rest = np.abs(clean) ** 2, np.abs(unwanted) ** 2
    # A trained suppressor also takes away the recording's own noise floor.
    own_floor = np.minimum(wanted, np.quantile(wanted[::3], 0.15, axis=0) * np.float32(rng.uniform(0, 6)))
    wanted, rest = wanted - own_floor, rest + own_floor
    if rng.random() < 0.5:
        bands = _bands(wanted.shape[1], int(rng.integers(14, 64)))
        wanted, rest = wanted @ bands @ bands.T, rest @ bands @ bands.T
    blur = rng.uniform(0, 1.2, 2)
    wanted, rest = ndimage.gaussian_filter(wanted, blur / 2), ndimage.gaussian_filter(rest, 2 * blur)
    mistakes = ndimage.gaussian_filter(rng.standard_normal(wanted.shape, np.float32), rng.uniform(0.7, 4, 2))
    rest = rest * np.exp(mistakes * np.float32(rng.uniform(0, 1.5) / mistakes.std()) + rng.uniform(-0.5, 1.5))
    gain = (wanted / (wanted + rest + _TINY)) ** rng.uniform(0.5, 1.5)
    release = rng.uniform(0, 0.7)
    gain = np.maximum(gain, signal.lfilter([1 - release], [1, -release], gain, axis=0)).astype(np.float32)
    # One that predicts a complex mask restores some of the phase too.
    left = np.float32(rng.uniform(0.3, 1) if rng.random() < 0.3 else 1)
    return synthesise((clean + left * unwanted) * np.maximum(gain, 10 ** rng.uniform(-3, -0.7)), len(voice))


def _bands(bins: int, count: int) -> Samples:
    """Shape (bins, count): triangles that widen with frequency."""
    places = np.log1p(np.linspace(0, 12, bins)) * ((count - 1) / np.log1p(12))
    return np.asarray(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(count))), np.float32)


def statistical(voice: Samples, noise: Samples, rng: Rng) -> Samples:
    """Spectral subtraction, or a Wiener or log-MMSE gain on the decision-directed estimate of the SNR."""
    spectrum = analyse(voice + noise, int(rng.choice([256, 320, 512])))
    power = np.abs(spectrum) ** 2
    floor = np.quantile(ndimage.uniform_filter(power, (5, 3))[::3], 0.15, axis=0) * rng.uniform(1.2, 3)
    posterior = (power / (floor + _TINY)).astype(np.float32) + np.float32(1e-6)
    rule, memory = rng.choice(["subtraction", "wiener", "log-mmse"]), rng.uniform(0.85, 0.98)
    if rule == "subtraction":
        gain = np.sqrt(np.maximum(0, 1 - rng.uniform(1, 2.5) / posterior))
    else:
        gain, measured = np.empty_like(posterior), (1 - memory) * np.maximum(posterior - 1, 0) + 1e-3
        previous = np.zeros_like(posterior[0])
        for number, frame in enumerate(posterior):
            prior = memory * previous + measured[number]
            gain[number] = prior / (1 + prior)
            previous = gain[number] ** 2 * frame
        if rule == "log-mmse":
            gain = np.minimum(1, gain * np.exp(0.5 * special.exp1(gain * posterior)))
    return synthesise(spectrum * np.maximum(gain, 10 ** rng.uniform(-1.8, -0.5)), len(voice))


def webrtc(voice: Samples, noise: Samples, rng: Rng) -> Samples:
    suppressor = NoiseSuppressor(SAMPLE_RATE, level=int(rng.integers(1, 4)))
    return np.asarray(suppressor.process(_with_lead_in(voice, noise))[-len(voice) :])


def speex(voice: Samples, noise: Samples, rng: Rng) -> Samples:
    dsp, size = library("speexdsp"), int(rng.choice([160, 320]))
    state = new_state(dsp.speex_preprocess_state_init, size, SAMPLE_RATE)
    dsp.speex_preprocess_ctl(state, _SPEEX_SET_NOISE_SUPPRESS, ctypes.byref(ctypes.c_int(-int(rng.integers(12, 40)))))
    audio = in_frames(
        _with_lead_in(voice, noise), SAMPLE_RATE, size, lambda _, frame: dsp.speex_preprocess_run(state, frame)
    )
    dsp.speex_preprocess_state_destroy(state)
    return audio[-len(voice) :]


def _with_lead_in(voice: Samples, noise: Samples) -> Samples:
    """An adaptive suppressor has heard the noise before the speaker starts."""
    return np.concatenate([noise[-2 * SAMPLE_RATE :], voice + noise])


def afftdn(voice: Samples, noise: Samples, rng: Rng) -> Samples:
    floor_db = np.clip(20 * np.log10(rms(noise) + 1e-9) + rng.uniform(0, 12), -80, -20)
    return _filtered(voice + noise, "afftdn", f"nr={rng.uniform(10, 35):.1f}:nf={floor_db:.1f}")


def anlmdn(voice: Samples, noise: Samples, rng: Rng) -> Samples:
    strength = np.clip(rms(noise) * 10 ** rng.uniform(1.5, 2.5), 1e-4, 10)
    return _filtered(voice + noise, "anlmdn", f"s={strength:.4f}:r=0.003")


def _filtered(audio: Samples, name: str, arguments: str) -> Samples:
    graph = av.filter.Graph()
    source = graph.add_abuffer(
        sample_rate=SAMPLE_RATE, format="fltp", layout="mono", time_base=Fraction(1, SAMPLE_RATE)
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("abuffersink")).configure()
    # The padding pushes the end of the audio out of the filter.
    frame = av.AudioFrame.from_ndarray(np.pad(audio, (0, SAMPLE_RATE // 10))[None], "fltp", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    graph.push(frame)
    pieces, length = [], 0
    while length < len(audio):
        pulled = graph.pull()
        assert isinstance(pulled, av.AudioFrame)
        pieces.append(pulled.to_ndarray()[0])
        length += pulled.samples
    return np.asarray(np.nan_to_num(np.concatenate(pieces)[: len(audio)]), np.float32)


def gate(audio: Samples, rng: Rng) -> Samples:
    """Turns the pauses down or off, as a noise gate or a voice activity detector does."""
    step = SAMPLE_RATE // 100
    power = np.square(np.pad(audio, (0, -len(audio) % step))).reshape(-1, step).mean(axis=1)
    hold = 2 * int(rng.integers(1, 10)) + 1
    is_open = ndimage.maximum_filter1d(power > power.mean() * 10 ** rng.uniform(-2.5, -1), hold, origin=hold // 2 - 1)
    gain = np.where(is_open, 1, rng.choice([0, 10 ** rng.uniform(-2, -0.5)])).astype(np.float32).repeat(step)
    return np.asarray(audio * ndimage.uniform_filter1d(gain, int(rng.integers(16, 480)))[: len(audio)])
