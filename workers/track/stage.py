"""The track stage: follows one leg's scores in order, opens and closes incidents, and asks for investigations.

All its state is in `LegState`, which can be stored and resumed. It has no clock: time is the leg's samples.
"""

from earwitness_core.audio import SAMPLE_RATE, seconds
from earwitness_core.messages import Escalation, Investigation, Score, digest
from earwitness_core.results import Alert, TraceStep
from earwitness_core.settings import TrackSettings
from earwitness_core.vocabulary import Verdict
from workers.models.calibration import BRIEF_S, Calibration, probability
from workers.track.incident import Incident, Pending
from workers.track.leg_state import LegState
from workers.track.runs import LONGEST_STRETCH, Evidence, Layer, Point, Stretch, layer_of, weigh
from workers.track.verdict import Standing, Tally, judge

__all__ = ["Event", "LegState", "Tracker"]

Event = Alert | Escalation

_CALM_CLIPS = 6
"""A run ends when this many clips, together, lean real."""
_QUIET_S = 60
"""A run also ends when its layer has been absent this long."""
_RISE = 0.75
"""Log odds that a run must gain before it is investigated again."""
_REVISIT_S = 60
_NEWSWORTHY_S = 30
"""A confirmed incident is announced again when it has grown this much, and when it ends."""
_UNFAMILIAR_CLIPS = 4
_OUT_OF_REACH = 1e9
_SURVEY_CLIPS = 22
_STANDS_OUT = 3.0
"""Evidence of one clip that makes a brief recording worth searching for a few synthetic words."""


class Tracker:
    def __init__(self, state: LegState, calibration: Calibration, settings: TrackSettings) -> None:
        self.state, self._calibration, self._settings = state, calibration, settings
        self._events: list[Event] = []

    def on_score(self, score: Score) -> list[Event]:
        """A score that lies behind the leg is ignored; one that lies ahead leaves a gap."""
        state = self.state
        if state.ended or score.start_sample < state.next_sample:
            return []
        state.not_analysed_samples += (
            score.start_sample - state.next_sample + (score.samples if score.kind == "gap" else 0)
        )
        self._earn_tokens(score.end_sample - state.next_sample)
        state.next_sample, state.ended = score.end_sample, score.kind == "end"
        state.cut_short = state.ended and bool(score.note)
        for layer, evidence in state.layers.items():
            if state.ended and evidence.judged_s <= BRIEF_S:
                self._follow(layer)  # now that it is known to be brief, a lower bar applies
        for incident in list(state.incidents):
            quiet_s = seconds(state.next_sample - self._heard_until(incident))
            if state.ended or quiet_s > (_QUIET_S if incident.origin == "screening" else 3 * _QUIET_S):
                self._close(incident)
        if reading := score.reading:
            layer = layer_of(reading.content)
            point = Point(score.start_sample, score.end_sample, reading.content, reading.llr, score.clip_ref)
            state.layers.setdefault(layer, Evidence()).add(point)
            state.tallies.setdefault(layer, Tally()).add(point, self._calibration)
            state.is_layered |= len(reading.present) > 1
            state.unfamiliar_run = state.unfamiliar_run + 1 if reading.out_of_distribution else 0
            self._follow(layer)
        if state.ended and not state.suspicious_until:
            self._survey()
        return self._drain()

    def verdict(self) -> tuple[Verdict, float | None]:
        """Of the leg so far, with its score."""
        state = self.state
        standing = [*map(_standing, state.incidents), *([state.strongest_past] if state.strongest_past else [])]
        heard = state.heard(self._calibration)
        verdict, score, _ = judge(heard, standing, self._calibration, self._settings.suspicion_budget)
        return verdict if verdict == "fake" or state.is_whole else "uncertain", score

    def on_investigation(self, answer: Investigation) -> list[Event]:
        if answer.escalation_id not in self.state.pending:
            return []
        asked, asked_until = self.state.pending.pop(answer.escalation_id)
        if asked.is_survey:
            self.state.survey = answer
        incident = self._incident_for(asked, answer)
        if incident is not None:
            was_confirmed, had_audio = incident.state == "confirmed", incident.has_audio
            incident.absorb(answer, asked, asked_until)
            has_grown = seconds(incident.end_sample - incident.announced_end_sample) >= _NEWSWORTHY_S
            if incident.state == "confirmed" and (has_grown or not was_confirmed):
                self._alert(incident)
            elif incident.is_open and incident.has_audio and not had_audio:
                self._alert(incident)  # the operator can listen now, and need not wait for the run to end
            self._settle(incident)
        return self._drain()

    def on_failure(self, escalation_id: str, reason: str) -> list[Event]:
        answer = Investigation(
            escalation_id=escalation_id, leg=self.state.leg, start_sample=0, end_sample=0, failure=reason
        )
        return self.on_investigation(answer)

    def on_stall(self) -> list[Event]:
        """The source has gone quiet without ending, so its runs end here. The leg itself may resume."""
        for incident in list(self.state.incidents):
            self._close(incident)
        return self._drain()

    def _follow(self, layer: Layer) -> None:
        evidence, incident = self.state.layers[layer], self._open_incident(layer)
        stretch = evidence.strongest(self._calibration, self.state.ended)
        if stretch is None:
            return
        budget = max(self._settings.suspicion_budget, self._settings.false_alarm_budget)
        suspicious = stretch.log_odds >= self._bar(stretch, budget)
        if incident is None and suspicious:
            incident = self._open(stretch)
            self._escalate(stretch, incident)
        elif incident is not None and (suspicious or incident.origin == "screening"):
            incident.origin = "screening"
            self._extend(incident, stretch)
        elif self.state.unfamiliar_run >= _UNFAMILIAR_CLIPS and self._spend_token(reserve=True):
            self.state.unfamiliar_run = 0
            self._escalate(weigh(evidence.points[-_UNFAMILIAR_CLIPS:], self._calibration), None)

    def _open(self, stretch: Stretch) -> Incident:
        leg, layer = self.state.leg, layer_of(stretch.content)
        incident = Incident(
            incident_id=digest(leg.key, layer, stretch.start_sample),
            layer=layer,
            content=stretch.content,
            first_sample=stretch.start_sample,
            last_sample=stretch.end_sample,
            start_sample=stretch.start_sample,
            end_sample=stretch.end_sample,
            log_odds=stretch.log_odds,
            screening=TraceStep(
                tool="screen",
                start_s=seconds(stretch.start_sample),
                end_s=seconds(stretch.end_sample),
                score=probability(stretch.log_odds),
                channel=leg.channel,
                model=self._calibration.model,
            ),
        )
        self.state.incidents.append(incident)
        self.state.suspicious_until = max(self.state.suspicious_until, stretch.end_sample)
        self._alert(incident)
        return incident

    def _extend(self, incident: Incident, stretch: Stretch) -> None:
        points = self.state.layers[incident.layer].points
        self.state.suspicious_until = stretch.end_sample
        if points[-1].llr > 0 and weigh(points[-3:], self._calibration).log_odds > 0:
            incident.last_sample = stretch.end_sample
        recent = points[-_CALM_CLIPS:]
        if (
            recent[0].start_sample >= incident.first_sample
            and len(recent) == _CALM_CLIPS
            and weigh(recent, self._calibration).log_odds < 0
        ):
            self._close(incident)
            return
        # The first crossing of the bar is never rationed: it is the answer that the operator is waiting for.
        crossed = stretch.log_odds >= self._bar(stretch) and (self.state.ended or not incident.escalated_above_bar)
        risen = stretch.log_odds >= incident.escalated_log_odds + _RISE
        stale = seconds(incident.last_sample - incident.escalated_at_sample) >= _REVISIT_S
        if crossed or ((risen or stale) and self._spend_token(reserve=False)):
            self._escalate(stretch, incident)

    def _close(self, incident: Incident) -> None:
        if not incident.is_open:
            return
        incident.is_open = False
        evidence = self.state.layers[incident.layer]
        evidence.spent_until = self.state.next_sample
        run = evidence.between(incident.first_sample, incident.last_sample)[-LONGEST_STRETCH:]
        if run and incident.origin == "screening" and evidence.points[-1].end_sample > incident.escalated_at_sample:
            self._escalate(weigh(run, self._calibration), incident)
        self._settle(incident)

    def _escalate(self, stretch: Stretch, incident: Incident | None) -> None:
        evidence, leg = self.state.layers[layer_of(stretch.content)], self.state.leg
        until = evidence.points[-1].end_sample
        reach = max(0, len(evidence.between(0, stretch.start_sample)) - 2) if incident else -_UNFAMILIAR_CLIPS
        clips = evidence.points[reach:]
        if incident:
            incident.escalated_log_odds, incident.escalated_at_sample = (
                max(stretch.log_odds, incident.escalated_log_odds),
                until,
            )
            incident.escalated_above_bar |= stretch.log_odds >= self._bar(stretch)
        escalation = Escalation(
            escalation_id=digest(leg.key, "escalation", until, bool(incident), self.state.ended),
            leg=leg,
            reason="suspicious" if incident else "out_of_distribution",
            content=stretch.content,
            start_sample=stretch.start_sample,
            end_sample=stretch.end_sample,
            clip_refs=[point.clip_ref for point in clips],
        )
        self._ask(escalation, stretch, incident, until)

    def _survey(self) -> None:
        """Screening judges only the foreground, so a brief recording with more in it is examined whole."""
        state = self.state
        points = sorted(point for evidence in state.layers.values() for point in evidence.points)
        judged_s = sum(evidence.judged_s for evidence in state.layers.values())
        if not points or len(points) > _SURVEY_CLIPS or sum(point.duration_s for point in points) < judged_s - 0.5:
            return
        stands_out = any(point.content == "speech" and point.llr >= _STANDS_OUT for point in points)
        if state.is_layered or stands_out or len({point.content for point in points}) > 1:
            whole = Stretch(points[0].start_sample, points[-1].end_sample, "speech", 0.0)
            escalation = Escalation(
                escalation_id=digest(state.leg.key, "survey"),
                leg=state.leg,
                reason="survey",
                content=whole.content,
                start_sample=whole.start_sample,
                end_sample=whole.end_sample,
                clip_refs=[point.clip_ref for point in points],
            )
            self._ask(escalation, whole, None, whole.end_sample)

    def _ask(self, escalation: Escalation, stretch: Stretch, incident: Incident | None, until: int) -> None:
        asked = Pending(
            incident_id=incident.incident_id if incident else None,
            content=stretch.content,
            start_sample=stretch.start_sample,
            confirm_at=self._bar(stretch),
            dismiss_below=self._calibration.experts[stretch.content].real_below,
            covers_start=incident is not None and stretch.start_sample <= incident.first_sample,
            is_survey=escalation.reason == "survey",
        )
        escalation.keep_audio_from = -_OUT_OF_REACH if incident else asked.confirm_at
        self.state.pending[escalation.escalation_id] = (asked, until)
        self._events.append(escalation)

    def _incident_for(self, asked: Pending, answer: Investigation) -> Incident | None:
        """The incident that an answer belongs to. Unfamiliar audio gets one only when it proves fake."""
        if asked.incident_id is not None:
            return next(incident for incident in self.state.incidents if incident.incident_id == asked.incident_id)
        current = self._open_incident(layer_of(asked.content))
        if answer.failure or answer.log_odds < asked.confirm_at:
            if current and current.origin == "router" and not answer.failure:
                self._close(current)
            return None
        if current is None and asked.start_sample >= self.state.suspicious_until:
            current = self._open(Stretch(answer.start_sample, answer.end_sample, asked.content, answer.log_odds))
            current.origin, current.screening, current.is_open = "router", None, not self.state.ended
        if current:
            current.last_sample = max(current.last_sample, answer.end_sample)
        return current

    def _settle(self, incident: Incident) -> None:
        if incident.is_open or any(
            asked.incident_id == incident.incident_id for asked, _ in self.state.pending.values()
        ):
            return
        self.state.incidents.remove(incident)
        if incident.state == "suspected" or incident.has_news:
            incident.conclude()
            self._alert(incident)
        if incident.state != "dismissed":
            past = [_standing(incident), *([self.state.strongest_past] if self.state.strongest_past else [])]
            self.state.strongest_past = max(past, key=lambda standing: standing.rank)

    def _bar(self, stretch: Stretch, budget: float | None = None) -> float:
        expert = self._calibration.experts[stretch.content]
        judged_s = self.state.layers.get(layer_of(stretch.content), Evidence()).judged_s
        bar = expert.threshold(budget or self._settings.false_alarm_budget, judged_s, self.state.ended)
        return bar if expert.keeps_budget else _OUT_OF_REACH

    def _earn_tokens(self, samples: int) -> None:
        rate = self._settings.escalations_per_minute
        capacity, held = max(1.0, rate), self.state.escalation_tokens
        self.state.escalation_tokens = (
            capacity if held is None else min(capacity, held + rate * samples / SAMPLE_RATE / 60)
        )

    def _spend_token(self, reserve: bool) -> bool:
        """Unfamiliar audio spends only from a full bucket, and pays triple, so suspicious audio finds tokens left."""
        held = self.state.escalation_tokens or 0.0
        if held < (max(1.0, self._settings.escalations_per_minute) if reserve else 1):
            return False
        self.state.escalation_tokens = held - (3 if reserve else 1)
        return True

    def _heard_until(self, incident: Incident) -> int:
        points = self.state.layers[incident.layer].points
        return points[-1].end_sample if incident.origin == "screening" else incident.last_sample

    def _open_incident(self, layer: Layer) -> Incident | None:
        return next(
            (incident for incident in self.state.incidents if incident.is_open and incident.layer == layer), None
        )

    def _alert(self, incident: Incident) -> None:
        self._events.append(incident.next_alert(self.state.leg, self._calibration.model))

    def _drain(self) -> list[Event]:
        events, self._events = self._events, []
        return events


def _standing(incident: Incident) -> Standing:
    return Standing(confirmed=incident.state == "confirmed", score=probability(incident.log_odds))
