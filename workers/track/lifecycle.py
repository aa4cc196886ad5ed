"""The life of a leg's incidents: opened, answered, closed and settled, with an alert for each change that matters."""

from collections.abc import Callable

from earwitness_core.audio import seconds
from earwitness_core.messages import Investigation, digest, reaches
from earwitness_core.results import Alert, TraceStep
from workers.models.calibration import probability
from workers.track.incident import Incident, Pending
from workers.track.leg_state import LegState
from workers.track.runs import Layer, Stretch, layer_of

_ANNOUNCE_GROWTH_S = 30
"""A confirmed incident is announced again when it has grown this much, and when it ends."""


class Lifecycle:
    def __init__(self, state: LegState, send: Callable[[Alert], None]) -> None:
        self._state, self._send = state, send

    def current(self, layer: Layer) -> Incident | None:
        return next((one for one in self._state.incidents if one.is_open and one.layer == layer), None)

    def open(self, stretch: Stretch) -> Incident:
        state, layer = self._state, layer_of(stretch.content)
        incident = Incident(
            incident_id=digest(state.leg.key, layer, stretch.start_sample),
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
                channel=state.leg.channel,
                model=state.model,
            ),
        )
        state.incidents.append(incident)
        state.suspicious_until = max(state.suspicious_until, stretch.end_sample)
        self._alert(incident)
        return incident

    def close(self, incident: Incident) -> None:
        incident.is_open = False
        self._state.layers[incident.layer].spent_until = self._state.next_sample
        self._settle(incident)

    def answer(self, asked: Pending, answer: Investigation) -> None:
        if asked.incident_id is None:
            incident = self._incident_of_unsuspected(asked, answer)
        else:
            incident = next(one for one in self._state.incidents if one.incident_id == asked.incident_id)
        if incident is None:
            return
        was_confirmed, had_audio = incident.state == "confirmed", incident.has_audio
        incident.absorb(answer, asked)
        has_grown = seconds(incident.end_sample - incident.announced_end_sample) >= _ANNOUNCE_GROWTH_S
        if incident.state == "confirmed" and (has_grown or not was_confirmed):
            self._alert(incident)
        elif incident.is_open and incident.has_audio and not had_audio:
            self._alert(incident)  # the operator can listen now, and need not wait for the run to end
        self._settle(incident)

    def _incident_of_unsuspected(self, asked: Pending, answer: Investigation) -> Incident | None:
        """Audio that screening did not suspect gets an incident only when it is confirmed."""
        if answer.failure:
            return None
        current = self.current(layer_of(asked.content))
        if answer.log_odds is None or not reaches(answer.log_odds, asked.confirm_at):
            if current and current.origin == "router":
                self.close(current)
            return None
        if current is None and asked.start_sample >= self._state.suspicious_until:
            current = self.open(Stretch(answer.start_sample, answer.end_sample, asked.content, answer.log_odds))
            current.origin, current.screening, current.is_open = "router", None, not self._state.ended
        if current:
            current.last_sample = max(current.last_sample, answer.end_sample)
        return current

    def _settle(self, incident: Incident) -> None:
        """An incident is final once it is closed and has all its answers."""
        state = self._state
        if incident.is_open or any(asked.incident_id == incident.incident_id for asked in state.pending.values()):
            return
        state.incidents.remove(incident)
        if incident.state == "suspected" or incident.has_news:
            incident.conclude()
            self._alert(incident)
        if incident.state != "dismissed":
            outcomes = filter(None, [incident.outcome, state.strongest_past])
            state.strongest_past = max(outcomes, key=lambda outcome: outcome.rank)

    def _alert(self, incident: Incident) -> None:
        self._send(incident.next_alert(self._state.leg, self._state.model))
