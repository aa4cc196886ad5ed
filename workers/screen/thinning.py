"""Under overload, skips the same share of every live stream, so that what is analysed is fresh."""

import zlib

import structlog

from earwitness_core.audio import SAMPLE_RATE, seconds
from earwitness_core.messages import Clip

log = structlog.get_logger()

SKIPPED_NOTE = "the workers were overloaded, and skipped it"

_GOLDEN_RATIO = 0.6180339887
_LEAST_SHARE = 0.02
_STEP_S = 1.0
_PATIENCE_STEPS = 3
_AHEAD_S = 30


class Thinner:
    """Steers by the queue's delay alone, so workers need not know of each other, nor of the cause."""

    def __init__(self, max_lag_s: float, block_s: float) -> None:
        """Audio is kept or skipped in blocks of `block_s`, which should be long enough to raise an alert."""
        self._max_lag_s, self._block_samples = max_lag_s, round(block_s * SAMPLE_RATE)
        self.share = 1.0
        self._last: tuple[float, float] | None = None
        self._losing_steps = 0

    def steer(self, now_s: float, lag_s: float) -> None:
        """`lag_s` is how long the live clips now being taken have waited; 0 if the queue is empty."""
        then_s, then_lag_s = self._last = self._last or (now_s, lag_s)
        if now_s - then_s < _STEP_S:
            return
        self._last = (now_s, lag_s)
        # Seconds of the queue worked off in a second. A backlog that is shrinking anyway needs no thinning.
        pace = max(0.1, 1 - (lag_s - then_lag_s) / (now_s - then_s))
        self._losing_steps = self._losing_steps + 1 if pace < 1 else 0
        was_thinning = self.share < 1
        if not was_thinning and (lag_s < self._max_lag_s or self._losing_steps < _PATIENCE_STEPS):
            return
        wanted_pace = min(4.0, 0.5 + lag_s / self._max_lag_s)  # the lag settles at half its limit
        change = min(2.0, max(0.25, pace / wanted_pace)) ** 0.5  # half a step, since the pace is noisy
        self.share = min(1.0, max(_LEAST_SHARE, self.share * change))
        if was_thinning and self.share == 1:
            log.info("no longer overloaded; all audio is analysed again")
        elif not was_thinning and self.share < 1:
            log.warning("overloaded; skipping part of every live stream", lag_s=round(lag_s, 1))

    def keeps(self, clip: Clip) -> bool:
        """A low-discrepancy sequence, offset for each stream, spreads the kept blocks evenly."""
        block = clip.start_sample // self._block_samples
        turn = (zlib.crc32(clip.leg.stream_id.encode()) / 2**32 + block * _GOLDEN_RATIO) % 1
        return clip.kind != "audio" or turn < self.share


def runs_ahead(clip: Clip, stored_at_s: float) -> bool:
    """A recording that is sent faster than it plays. It is slowed down and never thinned."""
    age_s = stored_at_s - clip.leg.started_at.timestamp()
    return seconds(clip.start_sample) - age_s > min(_AHEAD_S, age_s)
