"""Finds the time for which a source has no packets, which shows only as a jump in its timestamps."""

import time

from earwitness_core.audio import SAMPLE_RATE

_SLACK_S, _ROUNDING_S = 0.12, 0.002
_LONGEST_SEGMENT_S = 30.0
"""A segmented stream can lose this much without any wait."""
_RECORDED_SLACK_S, _RESTART_S = 0.25, 1.0
_MOST_FILLED_S = 6 * 3600
"""In one track of a recording, so that a few wild timestamps cannot cost days of work."""


class RecordedTimestamps:
    """Keeps a track where a player would put it."""

    def __init__(self, origin_s: float | None, stamps_every_packet: bool) -> None:
        """`origin_s` is the timestamp of position 0, if that is known before the first frame."""
        self._origin_s, self._stamps_every_packet = origin_s, stamps_every_packet
        self._following_s: float | None = None
        self._filled_s = 0.0

    def missing_before(self, stamped_s: float | None, packet_s: float, position_s: float, is_damaged: bool) -> int:
        """In samples at 16 kHz. After damage, a long jump is more likely another recording's clock."""
        if stamped_s is None:
            return 0
        # FFmpeg makes up the stamps that a container leaves out, and they drift when the rate changes.
        follows_on = self._following_s is not None and abs(stamped_s - self._following_s) < _ROUNDING_S
        self._following_s = stamped_s + packet_s
        if self._origin_s is not None and (self._stamps_every_packet or not follows_on):
            missing_s = stamped_s - self._origin_s - position_s
            if -_RESTART_S < missing_s <= _RECORDED_SLACK_S:
                return 0
            if 0 < missing_s <= (_LONGEST_SEGMENT_S if is_damaged else _MOST_FILLED_S - self._filled_s):
                self._filled_s += missing_s
                return round(missing_s * SAMPLE_RATE)
        self._origin_s = stamped_s - position_s
        return 0


class LiveTimestamps:
    def __init__(self) -> None:
        self._expected_s: float | None = None
        self._following_s = 0.0
        self._heard_at = time.monotonic()

    def missing_before(self, stamped_s: float | None, packet_s: float, frame_s: float, known_lost_samples: int) -> int:
        """In samples at 16 kHz, beyond those already known to be lost."""
        now = time.monotonic()
        waited_s, self._heard_at = now - self._heard_at, now
        if self._expected_s is None:
            if stamped_s is None:
                return 0
            start_s = stamped_s
        else:
            start_s = self._expected_s + known_lost_samples / SAMPLE_RATE
        missing_s = 0.0
        # FFmpeg makes up the stamps that a container leaves out, and after a change of rate it uses the old one.
        follows_on = stamped_s is None or abs(stamped_s - self._following_s) < _ROUNDING_S
        self._following_s = (stamped_s or 0.0) + packet_s
        if stamped_s is not None and not follows_on and abs(stamped_s - start_s) > _SLACK_S:
            if 0 < stamped_s - start_s <= waited_s + _LONGEST_SEGMENT_S:
                missing_s = stamped_s - start_s
            elif waited_s > 1:  # a new clock, as when the encoder restarts: only the wait is known to be lost
                missing_s = waited_s
            start_s = stamped_s
        self._expected_s = start_s + frame_s
        return round(missing_s * SAMPLE_RATE)
