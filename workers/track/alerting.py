"""An incident as its next alert tells it."""

from datetime import UTC, datetime

from earwitness_core.audio import seconds
from earwitness_core.callers import side_of
from earwitness_core.messages import Investigation
from earwitness_core.results import CONFIRMED_SCORE, Alert, Finding
from earwitness_core.vocabulary import State, Verdict
from workers.track.incident import Incident
from workers.track.leg_state import LegState
from workers.track.listening import Listening
from workers.track.verdict import subject_of

_VERDICTS: dict[State, Verdict] = {
    "suspected": "uncertain",
    "confirmed": "fake",
    "dismissed": "real",
    "inconclusive": "uncertain",
}


def next_alert(incident: Incident, state: LegState) -> Alert:
    leg, model, item = state.leg, state.model, state.item_at(incident.first_sample)
    incident.revision += 1
    incident.announced_end_sample, incident.announced_standing, incident.has_news = (
        incident.end_sample,
        incident.standing,
        False,
    )
    listening = incident.listening or Listening(heard_until=0)
    has_print = listening.voiceprint is not None and incident.state != "dismissed"
    seen_before = listening.seen_before if has_print else []
    start_s, end_s = (seconds(item.clamp(at) if item else at) for at in (incident.start_sample, incident.end_sample))
    verdict, score, title = _VERDICTS[incident.state], incident.score, item.title if item else None
    found = (
        incident.investigation
        or incident.failed
        or Investigation(escalation_id="none", leg=leg, start_sample=0, end_sample=0)
    )
    subject = f"{subject_of(incident.content, side_of(leg.metadata), leg.track)} from {start_s:.1f} s to {end_s:.1f} s"
    broken = (
        [step for step in incident.failed.trace if step.error] if incident.failed and incident.investigation else []
    )
    own = Finding(
        start_s=start_s,
        end_s=end_s,
        channel=leg.channel,
        track=leg.track or 0,
        content=incident.content,
        verdict=verdict,
        score=score,
        stem=found.stem,
        voice=incident.voice,
    )
    findings = [own, *(finding for finding in found.findings if finding.content != incident.content)]
    return Alert(
        incident_id=incident.incident_id,
        revision=incident.revision,
        stream_id=leg.stream_id,
        connection_id=leg.connection_id,
        channel=leg.channel,
        state=incident.state,
        start_s=start_s,
        end_s=end_s,
        **state.sheet.times(leg, start_s, end_s)._asdict(),
        programme=title,
        issued_at=datetime.now(UTC),
        metadata=leg.metadata,
        models=list(dict.fromkeys([incident.screening.model if incident.screening else model, *found.models])),
        verdict=verdict,
        score=score,
        bar=CONFIRMED_SCORE,
        findings=[state.sheet.stamp(finding, leg).model_copy(update={"programme": title}) for finding in findings],
        trace=[*([incident.screening] if incident.screening else []), *found.trace, *broken],
        exemplars=found.exemplars,
        evidence=found.evidence,
        allowed_voice=incident.repeated_exemplar,
        trajectory=found.trajectory,
        opinion=found.opinion,
        explanation=_explain(incident, subject, len(seen_before)),
        voice=incident.voice,
        seen_before=seen_before,
        voice_id=incident.voice_id if has_print and not incident.has_holes else None,
        follows=incident.follows,
        whole_audio=list(listening.audio),
    )


def _explain(incident: Incident, subject: str, earlier: int) -> str:
    headline = {
        "suspected": f"{subject} may be synthetic, and is being investigated.",
        "confirmed": f"{subject} is likely synthetic.",
        "dismissed": f"{subject} was suspected, but is likely real on closer examination.",
        "inconclusive": f"{subject} is suspicious, but could not be confirmed.",
    }[incident.state]
    failure = [f"An investigation failed: {incident.failure}."] if incident.failure else []
    found = incident.investigation
    facts = [*found.facts, *found.notes] if found else []
    return " ".join([headline, *_about_voice(incident, earlier), *failure, *facts])


def _about_voice(incident: Incident, earlier: int) -> list[str]:
    said = (
        [f"It is the voice “{incident.voice.name}”, which is enrolled as {incident.voice.kind}."]
        if incident.voice
        else []
    )
    if earlier:
        said.append(f"The voice resembles that of {'an earlier incident' if earlier == 1 else 'earlier incidents'}.")
    if incident.follows:
        said.append("A different voice spoke just before it.")
    if incident.has_holes and incident.investigation:
        said.append("Not all of it could be checked for a change of voice.")
    return said
