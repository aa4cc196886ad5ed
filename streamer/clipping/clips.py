"""A decoded source as a sequence of clips."""

import threading
import time
from collections.abc import Iterable, Iterator

from earwitness_core.audio import CLIP_SAMPLES, SAMPLE_RATE, seconds
from earwitness_core.errors import InputError
from earwitness_core.messages import Clip, Leg
from earwitness_core.vocabulary import ChannelMode
from streamer.clipping.track_cutter import TrackCutter
from streamer.media.decode import Decoder
from streamer.media.gaps import STOPPED_NOTE, gaps_as_nan
from streamer.media.microphone import Microphone, is_microphone

Reader = Decoder | Microphone


def check_length(samples: int, problems: Iterable[str] = ()) -> None:
    if samples < CLIP_SAMPLES:
        raise InputError(
            "; ".join([f"it is too short to judge: {seconds(samples):.2f} s, and 1 s is needed", *problems])
        )


def open_source(source: str, track: str | None = None, is_feed: bool = False) -> Reader:
    """A file, a URL, standard input or a microphone."""
    return Microphone(source) if is_microphone(source) else Decoder(source, track, is_feed=is_feed)


def read_clips(
    decoder: Reader,
    connection: Leg,
    channels: ChannelMode,
    paced: bool = False,
    stop: threading.Event | None = None,
    blank_keypad_tones: bool = False,
) -> Iterator[Clip]:
    """When `paced`, no clip comes before its time, as if the source were playing. `stop` ends the stream early."""
    stop, began = stop or threading.Event(), time.monotonic()
    cutter = TrackCutter(decoder.tracks, connection, channels, blank_keypad_tones)
    for track, block, note in gaps_as_nan(decoder.pieces()):
        for clip in cutter.push(track, block, note):
            if paced:
                stop.wait(max(0.0, began + clip.end_sample / SAMPLE_RATE - time.monotonic()))
            yield clip
        if stop.is_set():
            # A microphone has no other end. The rest of any other source goes unheard.
            yield from cutter.finish(None if isinstance(decoder, Microphone) else STOPPED_NOTE)
            return
    yield from cutter.finish(decoder.cut_short)
