"""One connection followed in one process: the stages that the workers run, chained without NATS."""

from collections import deque
from collections.abc import Sequence

from earwitness.stages import Stages
from earwitness.summary import Summary
from earwitness_core.messages import Clip, Score
from earwitness_core.results import Alert
from workers.track.runs import MAX_AGE_S
from workers.track.stage import LegState, Tracker

_KEPT_CLIPS = 2 * MAX_AGE_S


class Session:
    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._trackers: dict[int, Tracker] = {}
        self._recent: dict[int, deque[Clip]] = {}
        self._legs: list[LegState] = []
        self.summary = Summary(stages.experts.calibration, stages.settings.track, self._legs)

    def screen(self, clips: Sequence[Clip]) -> list[tuple[Clip, Score]]:
        """Safe to call from several threads at once."""
        return list(zip(clips, self._stages.screener.screen(clips, [clip.start_sample for clip in clips]), strict=True))

    def track(self, clip: Clip, score: Score) -> list[Alert]:
        """Call in order. Investigations run at once, before the next clip."""
        channel = clip.leg.channel
        if channel not in self._trackers:
            self._legs.append(LegState(leg=clip.leg))
            self._trackers[channel] = Tracker(
                self._legs[-1], self._stages.experts.calibration, self._stages.settings.track
            )
            self._recent[channel] = deque(maxlen=_KEPT_CLIPS)
        tracker, recent = self._trackers[channel], self._recent[channel]
        if score.reading:
            recent.append(clip)
        alerts, events = [], deque(tracker.on_score(score))
        while events:
            event = events.popleft()
            if isinstance(event, Alert):
                alerts.append(event)
            else:
                clips = [kept for kept in recent if kept.start_sample in event.clip_refs]
                events += tracker.on_investigation(self._stages.investigator.investigate(event, clips).answer)
        self.summary.add(score, alerts)
        return alerts
