"""Conversion of decoded frames and arrays to 16 kHz float blocks of shape (samples, channels)."""

from collections.abc import Iterator

import av
import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.errors import InputError

MAX_CHANNELS = 16
MIN_RATE, MAX_RATE = 4_000, 768_000


class Resampler:
    """Keeps the first frame's channels unless given a number, and follows later changes of rate, layout or format."""

    def __init__(self, batch_s: float = 0.0, channels: int | None = None) -> None:
        """Gathering `batch_s` of frames before converting them adds that much delay, and halves the cost."""
        self._batch_s, self._channels = batch_s, channels
        self._gathered = av.AudioFifo()
        self._layout: av.AudioLayout | None = None
        self._signature: tuple[int, str, str] | None = None
        self._converter: av.AudioResampler | None = None

    def push(self, frame: av.AudioFrame) -> Iterator[Samples]:
        # PyAV's resampler locks onto its first frame, and may pass different later ones through unconverted.
        signature = (frame.sample_rate, frame.layout.name, frame.format.name)
        if signature != self._signature:
            check_format(frame.sample_rate, frame.layout.nb_channels)
            yield from self.flush()
            self._signature = signature
            if self._layout is None:
                fits = self._channels in (None, frame.layout.nb_channels)
                self._layout = frame.layout if fits else av.AudioLayout(f"{self._channels}c")
            # By default each one starts idle threads, which last until the garbage collector finds it.
            self._converter = av.AudioResampler("flt", self._layout, SAMPLE_RATE, threads=1)
        frame.pts = None
        if not self._batch_s:
            yield from self._convert(frame)
            return
        self._gathered.write(frame)
        if self._gathered.samples > self._batch_s * frame.sample_rate:
            yield from self._convert(self._gathered.read())

    def push_array(self, block: Samples, rate: int) -> Iterator[Samples]:
        channels = block.shape[1]
        check_format(rate, channels)
        if len(block):
            interleaved = np.ascontiguousarray(block, np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", f"{channels} channels")
            frame.sample_rate = rate
            yield from self.push(frame)

    def flush(self) -> Iterator[Samples]:
        if self._gathered.samples:
            yield from self._convert(self._gathered.read())
        yield from self._convert(None)
        self._signature = self._converter = None
        self._gathered = av.AudioFifo()

    def _convert(self, frame: av.AudioFrame | None) -> Iterator[Samples]:
        if self._converter is not None:
            for converted in self._converter.resample(frame):
                yield np.asarray(converted.to_ndarray(), np.float32).reshape(converted.samples, -1)


def check_format(rate: int, channels: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"a sample rate of {rate} Hz is outside the supported {MIN_RATE} to {MAX_RATE} Hz")
    if not 1 <= channels <= MAX_CHANNELS:
        raise InputError(f"{channels} channels is outside the supported 1 to {MAX_CHANNELS}")
