"""A microphone or a line input, through PortAudio."""

from collections.abc import Generator
from queue import Empty, Full, Queue
from typing import Any, NamedTuple

import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.errors import InputError
from streamer.media.gaps import Gap, Piece, Track
from streamer.media.resample import Resampler

OVERRUN_NOTE = "the input was not read in time"

_BLOCK_S = 0.2
_MOST_WAITING_S = 30
_SILENT_DEVICE_S = 5
_INSTALL_HINT = "install it with 'sudo apt-get install libportaudio2' or 'brew install portaudio'"


class Device(NamedTuple):
    number: int
    name: str
    channels: int
    rate: int
    is_default: bool


def is_microphone(source: str) -> bool:
    return source.partition(":")[0].lower() == "mic"


def input_devices() -> list[Device]:
    library = _sounddevice()
    default = library.default.device["input"]
    return [
        Device(
            number, about["name"], about["max_input_channels"], round(about["default_samplerate"]), number == default
        )
        for number, about in enumerate(library.query_devices())
        if about["max_input_channels"]
    ]


class Microphone:
    """Is read as a `Decoder` is. `mic` is the default input, in mono; `mic:2` and `mic:USB` may be stereo."""

    is_live, is_segmented, duration_s, tracks = True, False, None, (Track(),)

    def __init__(self, source: str) -> None:
        library, wanted = _sounddevice(), source.partition(":")[2].strip()
        device = _choose(input_devices(), wanted)
        self._rate, self._dropped = device.rate, 0
        self._blocks: Queue[tuple[int, Samples]] = Queue(round(_MOST_WAITING_S / _BLOCK_S))
        self.cut_short: str | None = None
        try:
            self._stream = library.InputStream(
                device=device.number,
                channels=min(2, device.channels) if wanted else 1,
                samplerate=device.rate,
                blocksize=round(_BLOCK_S * device.rate),
                dtype="float32",
                callback=self._take,
            )
        except library.PortAudioError as error:
            raise InputError(f"the input {device.name} cannot be opened: {error.args[0]}") from error

    def close(self) -> None:
        self._stream.close()

    def pieces(self) -> Generator[Piece, None, None]:
        return ((Track(), piece) for piece in self._record())

    def _record(self) -> Generator[Samples | Gap, None, None]:
        resampler, has_audio = Resampler(), False
        try:
            with self._stream:
                while True:
                    dropped, block = self._blocks.get(timeout=_SILENT_DEVICE_S)
                    if dropped and has_audio:
                        yield from resampler.flush()
                        yield Gap(max(1, dropped * SAMPLE_RATE // self._rate), OVERRUN_NOTE)
                    has_audio = True
                    yield from resampler.push_array(block, self._rate)
        except (Empty, _sounddevice().PortAudioError):
            self.cut_short = "the input stopped delivering audio; was it unplugged?"
        if not has_audio:
            raise InputError("the input delivers no audio")
        yield from resampler.flush()

    def _take(self, block: Samples, frames: int, _: object, status: Any) -> None:
        """Runs on PortAudio's thread, which must never wait."""
        try:
            self._blocks.put_nowait((self._dropped + status.input_overflow, np.array(block)))
            self._dropped = 0
        except Full:
            self._dropped += frames


def _choose(devices: list[Device], wanted: str) -> Device:
    if not devices:
        raise InputError("this machine has no audio input")
    if not wanted:
        return next((device for device in devices if device.is_default), devices[0])
    exact = [device for device in devices if wanted.lower() in (str(device.number), device.name.lower())]
    close = [] if wanted.isdecimal() else [device for device in devices if wanted.lower() in device.name.lower()]
    if len(matches := exact or close) != 1:
        problem = "several inputs match" if matches else "no input matches"
        raise InputError(f"{problem} {wanted!r}; 'earwitness devices' lists them")
    return matches[0]


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise InputError(f"a microphone needs the PortAudio library; {_INSTALL_HINT}") from error
    return sounddevice
