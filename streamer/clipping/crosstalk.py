"""Silences what must not pass in a call's legs: any leg's key presses, and a leg's echo of another."""

import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples, from_pcm16, seconds
from earwitness_core.messages import Clip
from earwitness_core.vocabulary import ChannelMode
from streamer.clipping.dtmf import FRAME, KeyTones
from streamer.clipping.echo import EchoFinder
from streamer.clipping.keypad import KeyLog
from streamer.media.gaps import as_gap

KEYED_OVER_NOTE = "keys were pressed over it, so it was blanked"

_SLOWEST_LEG_SAMPLES = 60 * SAMPLE_RATE
_MOST_BLANKED_S_A_MINUTE = 3
"""Of speech. Too little to hide a stretch that could raise an alert; any more counts as not analysed."""


class CrosstalkFilter:
    """It listens to all of a connection's audio, and then cleans each clip. `source` is a block's first channel."""

    def __init__(self, channels: ChannelMode, blank_keypad_tones: bool) -> None:
        self.keys = KeyLog() if blank_keypad_tones else None
        self._echoes, self._is_mixed = EchoFinder(), channels == "mix"
        self._blanked_speech: dict[int, tuple[int, float]] = {}
        """By channel: a sample, and the seconds of blanked speech that still counted there."""

    def listen(self, block: Samples, start: int, source: int) -> None:
        if self.keys:
            self.keys.forget_before(start - _SLOWEST_LEG_SAMPLES)
            self.keys.listen(block, start, source)
        # Channels that are mixed make one leg, which must not be taken for an echo of its own parts.
        for offset, audio in enumerate(block.T[: 1 if self._is_mixed else None]):
            self._echoes.listen(audio, start, source + offset)

    def clean(self, clip: Clip, source: int) -> Clip:
        """For a clip without context."""
        if clip.kind != "audio":
            return clip
        start, channel = clip.start_sample, clip.leg.channel
        if self._echoes.has_others(channel) and self._echoes.is_echo(from_pcm16(clip.pcm), start, channel):
            return clip.model_copy(update={"pcm": bytes(len(clip.pcm))})
        samples = np.frombuffer(clip.pcm, "<i2")
        blanked = self.keys.blanked(samples, start, source) if self.keys else samples
        if blanked is samples:
            return clip
        if self._hides_too_much(clip, from_pcm16((samples - blanked).tobytes())):
            return as_gap(clip, KEYED_OVER_NOTE)
        return clip.model_copy(update={"pcm": blanked.tobytes()})

    def _hides_too_much(self, clip: Clip, removed: Samples) -> bool:
        speech_s = KeyTones(np.pad(removed, FRAME)).other_sound_s()
        then, earlier_s = self._blanked_speech.get(clip.leg.channel, (0, 0.0))
        total_s = speech_s + max(0.0, earlier_s - seconds(clip.end_sample - then) * _MOST_BLANKED_S_A_MINUTE / 60)
        self._blanked_speech[clip.leg.channel] = clip.end_sample, min(total_s, _MOST_BLANKED_S_A_MINUTE)
        return total_s > _MOST_BLANKED_S_A_MINUTE
