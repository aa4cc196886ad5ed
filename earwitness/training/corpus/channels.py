"""What happens to audio between a mouth and the monitor: rooms, noise, codecs and lost packets."""

import io
from collections.abc import Callable
from fractions import Fraction

import av
import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy import fft, signal

from earwitness_core.audio import SAMPLE_RATE, Samples, rms

Rng = np.random.Generator
TELEPHONE_RATE = 8_000
_PACKET, _BLEND, _SHORTEST_PERIOD = SAMPLE_RATE // 50, 64, 40


def through_codec(audio: Samples, codec: str, rate: int = SAMPLE_RATE, bit_rate: int = 0, **options: str) -> Samples:
    """Encodes and decodes at `rate`; the result has the input's rate and length, delayed by the codec."""
    encoder = av.AudioCodecContext.create(codec, "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.time_base = rate, "mono", Fraction(1, rate)
    encoder.format = (encoder.codec.audio_formats or [])[0]
    encoder.bit_rate = bit_rate
    encoder.options = dict(options)
    encoder.open()
    decoder = av.AudioCodecContext.create({"libmp3lame": "mp3float"}.get(codec, codec), "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout, decoder.extradata = rate, "mono", encoder.extradata
    frame = av.AudioFrame.from_ndarray(audio.clip(-1, 1).astype(np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    decoded = av.AudioFifo()
    for packet in [*encoder.encode(frame), *encoder.encode(None)]:
        for piece in decoder.decode(packet):
            piece.pts = None
            decoded.write(piece)
    back = av.AudioResampler("flt", "mono", SAMPLE_RATE, threads=1)
    pieces = [*back.resample(decoded.read()), *back.resample(None)]
    return _fit(np.concatenate([piece.to_ndarray()[0] for piece in pieces]), len(audio))


def g711(audio: Samples) -> Samples:
    return through_codec(audio, "pcm_mulaw", TELEPHONE_RATE)


def gsm(audio: Samples) -> Samples:
    """PyAV's wheels have no GSM encoder; libsndfile has."""
    coded = io.BytesIO()
    soundfile.write(coded, signal.resample_poly(audio, 1, 2).clip(-1, 1), TELEPHONE_RATE, "GSM610", format="WAV")
    coded.seek(0)
    return _fit(signal.resample_poly(soundfile.read(coded, dtype="float32")[0], 2, 1), len(audio))


def opus(audio: Samples, bit_rate: int, application: str, rate: int = SAMPLE_RATE) -> Samples:
    # Long packets hold the same 20 ms frames for a third of the calls.
    effort = "2" if application == "voip" else "5"
    options = {"application": application, "frame_duration": "60", "compression_level": effort}
    return through_codec(audio, "libopus", rate, bit_rate, **options)


def handset(audio: Samples, rng: Rng) -> Samples:
    """The 300 to 3400 Hz band of an analogue line, with edges that vary."""
    edges = [rng.uniform(100, 350), rng.uniform(3200, 3900)]
    return _as_samples(signal.sosfilt(signal.butter(3, edges, "bandpass", fs=SAMPLE_RATE, output="sos"), audio))


def lost_packets(length: int, rng: Rng, share: float) -> NDArray[np.bool_]:
    """Which 20 ms packets of that many samples are lost, singly or in bursts."""
    count, burst = length // _PACKET + 1, int(rng.choice([1, 1, 2, 3]))
    return np.asarray(np.convolve(rng.random(count) < share / burst, np.ones(burst))[:count] > 0)


def lose_packets(audio: Samples, rng: Rng, share: float) -> Samples:
    """Each lost packet is muted, or concealed by repeating the packet or the pitch period before it."""
    out, concealment = audio.copy(), rng.choice(["mute", "packet", "period", "period"])
    for start in np.flatnonzero(lost_packets(len(audio), rng, share)) * _PACKET:
        if start < 2 * _PACKET or start + _PACKET + _BLEND > len(audio):
            continue
        before, end = out[start - 2 * _PACKET : start], start + _PACKET
        if concealment == "period":
            likeness = np.correlate(before[:-_SHORTEST_PERIOD], before[-_PACKET:])[::-1]
            filler = np.resize(before[-_SHORTEST_PERIOD - int(likeness.argmax()) :], _PACKET + _BLEND)
            filler *= np.linspace(1, 0.8, len(filler), dtype=np.float32)
            out[start:end] = filler[:_PACKET]
            out[end : end + _BLEND] += (filler[_PACKET:] - out[end : end + _BLEND]) * np.linspace(1, 0, _BLEND)
        else:
            out[start:end] = 0.8 * before[_PACKET:] if concealment == "packet" else 0
    return out


def reverberate(audio: Samples, rng: Rng) -> Samples:
    length = int(rng.uniform(0.1, 0.6) * SAMPLE_RATE)
    tail = coloured_noise(length, rng) * np.exp(np.linspace(0, -6.9, length, dtype=np.float32))
    tail[: rng.integers(30, 200)] = 0
    response = tail * np.float32(10 ** (rng.uniform(-18, 0) / 20) / np.linalg.norm(tail))
    response[0] = 1
    return _as_samples(signal.fftconvolve(audio, response)[: len(audio)])


def equalise(audio: Samples, rng: Rng) -> Samples:
    """A random microphone: two peaks or dips, and a tilt."""
    sections = [[1, rng.uniform(-0.6, 0.6), 0, 1, 0, 0]]
    for centre in np.exp(rng.uniform(np.log(80), np.log(7000), 2)):
        gain, angle = 10 ** (rng.uniform(-9, 9) / 40), 2 * np.pi * centre / SAMPLE_RATE
        width, middle = np.sin(angle) / (2 * rng.uniform(0.5, 2)), -2 * np.cos(angle)
        section = np.array([1 + width * gain, middle, 1 - width * gain, 1 + width / gain, middle, 1 - width / gain])
        sections.append(list(section / section[3]))
    return _as_samples(signal.sosfilt(np.array(sections), audio))


def low_pass(audio: Samples, rng: Rng) -> Samples:
    return _as_samples(signal.sosfilt(signal.cheby1(8, 0.5, rng.uniform(0.6, 0.97), output="sos"), audio))


def compress(audio: Samples, rng: Rng) -> Samples:
    """Loudness normalisation as a broadcast leveller or a phone's gain control does it."""
    smoothing = 1 / (rng.uniform(0.03, 0.4) * SAMPLE_RATE)
    envelope = signal.filtfilt([smoothing], [1, smoothing - 1], np.square(audio), padlen=0) + 0.01 * rms(audio) ** 2
    return _as_samples(audio * (envelope + 1e-12) ** -rng.uniform(0.1, 0.35))


def coloured_noise(length: int, rng: Rng) -> Samples:
    size = fft.next_fast_len(length, real=True)
    spectrum = fft.rfft(rng.standard_normal(size, np.float32))
    spectrum *= (np.linspace(0.01, 1, len(spectrum), dtype=np.float32)) ** np.float32(-rng.uniform(0, 1))
    return _as_samples(fft.irfft(spectrum, size)[:length])


def mix(audio: Samples, background: Samples, snr_db: float) -> Samples:
    """`background`, looped or cut to length, `snr_db` below `audio`."""
    background = np.resize(background, len(audio))
    return _as_samples(audio + background * (rms(audio) / (rms(background) + 1e-9) * 10 ** (-snr_db / 20)))


def set_level(audio: Samples, level_db: float) -> Samples:
    gain = min(10 ** (level_db / 20) / (rms(audio) + 1e-9), 0.99 / (float(np.abs(audio).max()) + 1e-9))
    return _as_samples(audio * gain)


Codec = Callable[[Samples, Rng], Samples]

# Name, share of training examples, and the codec. The shares add up to one.
CODECS: list[tuple[str, float, Codec]] = [
    ("none", 0.20, lambda audio, rng: audio),
    ("opus", 0.33, lambda audio, rng: opus(audio, int(rng.integers(24_000, 48_000)), "lowdelay")),
    ("opus-voip", 0.04, lambda audio, rng: opus(audio, int(rng.integers(14_000, 32_000)), "voip")),
    ("mp3", 0.06, lambda audio, rng: through_codec(audio, "libmp3lame", bit_rate=int(rng.choice([32, 48, 64])) * 1000)),
    ("aac", 0.03, lambda audio, rng: through_codec(audio, "aac", bit_rate=40_000, aac_coder="fast")),
    ("g722", 0.04, lambda audio, rng: through_codec(audio, "g722")),
    ("g711", 0.10, lambda audio, rng: g711(audio)),
    ("opus+g711", 0.08, lambda audio, rng: g711(opus(audio, int(rng.integers(24_000, 48_000)), "lowdelay"))),
    ("line", 0.06, lambda audio, rng: through_codec(handset(audio, rng), "pcm_alaw", TELEPHONE_RATE)),
    ("gsm", 0.03, lambda audio, rng: gsm(audio)),
    ("opus-narrow", 0.03, lambda audio, rng: opus(audio, int(rng.integers(9_000, 20_000)), "voip", TELEPHONE_RATE)),
]


def random_channel(audio: Samples, rng: Rng) -> Samples:
    """One draw from the channels used in training. It never sees the label, so it cannot encode it."""
    if rng.random() < 0.12:
        audio = reverberate(audio, rng)
    if rng.random() < 0.3:
        audio = mix(audio, coloured_noise(len(audio), rng), rng.uniform(12, 45))
    if rng.random() < 0.5:
        audio = equalise(audio, rng)
    if rng.random() < 0.1:
        audio = low_pass(audio, rng)
    if rng.random() < 0.1:
        audio = compress(audio, rng)
    audio = set_level(audio * rng.choice([-1, 1]), rng.uniform(-38, -16))
    codec = CODECS[rng.choice(len(CODECS), p=[share for _, share, _ in CODECS])][2]
    audio = codec(audio, rng)
    return lose_packets(audio, rng, rng.uniform(0.01, 0.08)) if rng.random() < 0.06 else audio


def _fit(audio: np.ndarray, length: int) -> Samples:
    return _as_samples(np.pad(audio[:length], (0, max(0, length - len(audio)))))


def _as_samples(audio: np.ndarray) -> Samples:
    return audio.astype(np.float32, copy=False)
