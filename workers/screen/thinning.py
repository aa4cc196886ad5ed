"""Under overload, skips the same share of every live stream, so that what is analysed is fresh. Suspects go last."""

from statistics import fmean

import structlog

from earwitness_core.audio import seconds
from earwitness_core.messages import Clip, Score
from workers.models.manifest import Manifest
from workers.screen.leg_share import FAVOUR, LegShare

log = structlog.get_logger()

SKIPPED_NOTE = "the workers were overloaded, and skipped it"

_LEAST_SHARE = 0.02 / FAVOUR
_FORGOTTEN_S = 60
_STEP_S = 1.0
_PATIENCE_STEPS = 3
_AHEAD_S = 30


class Thinner:
    """Steers by the queue's delay alone, so workers need not know of each other, nor of the cause."""

    def __init__(self, max_lag_s: float, manifest: Manifest) -> None:
        self._max_lag_s, self._manifest = max_lag_s, manifest
        self.share = 1.0
        """Of a leg that is not suspicious."""
        self._legs: dict[str, LegShare] = {}
        self._in_force: list[float] = []
        self._last: tuple[float, float] | None = None
        self._losing_steps = 0

    def steer(self, now_s: float, lag_s: float) -> None:
        """`lag_s` is how long the live clips now being taken have waited; 0 if the queue is empty."""
        then_s, then_lag_s = self._last = self._last or (now_s, lag_s)
        if now_s - then_s < _STEP_S:
            return
        self._last = (now_s, lag_s)
        self._legs = {key: leg for key, leg in self._legs.items() if now_s - leg.seen_at_s < _FORGOTTEN_S}
        # A block keeps the share that it began with, so the pace comes from earlier shares than the latest.
        in_force, self._in_force = fmean(self._in_force or [self.share]), []
        # Seconds of the queue worked off in a second. A backlog that is shrinking anyway needs no thinning.
        pace = max(0.1, 1 - (lag_s - then_lag_s) / (now_s - then_s))
        self._losing_steps = self._losing_steps + 1 if pace < 1 else 0
        was_thinning = self.share < 1
        if not was_thinning and (lag_s < self._max_lag_s or self._losing_steps < _PATIENCE_STEPS):
            return
        wanted_pace = min(4.0, 0.5 + lag_s / self._max_lag_s)  # the lag settles at half its limit
        wanted = in_force * min(2.0, max(0.25, pace / wanted_pace))
        self.share = min(1.0, max(_LEAST_SHARE, (self.share * wanted) ** 0.5))  # half a step, since the pace is noisy
        if was_thinning and self.share == 1:
            log.info("no longer overloaded; all audio is analysed again")
        elif not was_thinning and self.share < 1:
            log.warning("overloaded; skipping part of every live stream", lag_s=round(lag_s, 1))

    def keeps(self, clip: Clip) -> bool:
        """Call it once for each live clip, as they come."""
        if (leg := self._legs.get(key := clip.leg.key)) is None:
            leg = self._legs[key] = LegShare(clip.leg.stream_id, self._manifest)
        leg.seen_at_s = self._last[0] if self._last else 0.0
        is_kept = leg.keeps(clip, self.share)
        self._in_force.append(leg.share_in_force)
        return is_kept or clip.kind != "audio"

    def note(self, score: Score) -> None:
        if score.reading and (leg := self._legs.get(score.leg.key)):
            leg.note(score.reading, seconds(score.samples))


def runs_ahead(clip: Clip, stored_at_s: float) -> bool:
    """A recording that is sent faster than it plays. It is slowed down and never thinned."""
    age_s = stored_at_s - clip.leg.started_at.timestamp()
    return seconds(clip.start_sample) - age_s > min(_AHEAD_S, age_s)
