"""A decoded source as a sequence of clips."""

import threading
import time
from collections.abc import Iterable, Iterator

from earwitness_core.audio import CLIP_SAMPLES, SAMPLE_RATE, seconds
from earwitness_core.errors import InputError
from earwitness_core.messages import Clip, Leg
from earwitness_core.vocabulary import ChannelMode
from streamer.clipping.windowing import Windower
from streamer.media.decode import Decoder
from streamer.media.microphone import Microphone, is_microphone

Reader = Decoder | Microphone


def check_length(samples: int, problems: Iterable[str] = ()) -> None:
    if samples < CLIP_SAMPLES:
        raise InputError(
            "; ".join([f"it is too short to judge: {seconds(samples):.2f} s, and 1 s is needed", *problems])
        )


def open_source(source: str, track: str | None = None) -> Reader:
    """A file, a URL, standard input or a microphone."""
    return Microphone(source) if is_microphone(source) else Decoder(source, track)


def read_clips(
    decoder: Reader,
    connection: Leg,
    channels: ChannelMode,
    paced: bool = False,
    stop: threading.Event | None = None,
    blank_keypad_tones: bool = False,
) -> Iterator[Clip]:
    """When `paced`, no clip comes before its time, as if the source were playing. `stop` ends the stream cleanly."""
    windower, stop = Windower(connection, channels, blank_keypad_tones), stop or threading.Event()
    began = time.monotonic()
    for block in decoder:
        windower.damage = decoder.damage
        for clip in windower.push(block):
            if paced:
                stop.wait(max(0.0, began + clip.end_sample / SAMPLE_RATE - time.monotonic()))
            yield clip
        if stop.is_set():
            break
    yield from windower.finish(decoder.cut_short)
