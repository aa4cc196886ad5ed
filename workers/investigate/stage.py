"""The investigate stage: lets an orchestrator drive the tools, and decides from what the tools measured."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from earwitness_core.audio import SAMPLE_RATE, Samples, seconds
from earwitness_core.errors import ModelError, OrchestratorError
from earwitness_core.messages import Clip, Escalation, Investigation
from earwitness_core.results import Exemplar, Finding, TraceStep
from earwitness_core.vocabulary import MUSICAL, Stem
from workers.bank.index import Neighbour, Voter
from workers.investigate import explanation
from workers.investigate.components import Component
from workers.investigate.excerpt import Excerpt
from workers.investigate.listener import Listener
from workers.investigate.orchestrator import Direction, Orchestrator
from workers.investigate.planner import Planner, follow, is_overlapped, search_turns
from workers.investigate.tools import Detection, NoSignalError, Toolbox, Toolkit
from workers.models.calibration import probability, unconfirmed_score
from workers.models.outside_expert import OutsideExpert

_DECIDERS, _LEAST_PULL = 3, 0.25
_LEAST_TRIMMED_S = 0.1


class Examined(NamedTuple):
    answer: Investigation
    audio: dict[Stem, Samples]
    """What a person may listen to, on the leg's timeline from `start_sample`."""
    start_sample: int = 0
    piece: tuple[Samples, int] | None = None
    """What the voice check adds to the incident's whole audio, and where that starts."""


class Investigator:
    def __init__(
        self,
        kit: Toolkit,
        orchestrator: Orchestrator,
        outside: OutsideExpert | None = None,
        listener: Listener | None = None,
    ) -> None:
        self._kit, self._orchestrator, self._outside, self.listener = kit, orchestrator, outside, listener

    def answer(
        self,
        escalation: Escalation,
        clips: Sequence[Clip],
        checked: Sequence[Clip],
        hurry: str = "",
        recalls: bool = True,
    ) -> Examined:
        """The investigation, and then the voice check, whose clips are `checked`. Only an incident's voice is heard."""
        if escalation.reason == "voice":
            examined = Examined(blank_answer(escalation), {})
            examined.answer.models = [self._kit.manifest.id]
        else:
            examined = self.investigate(escalation, clips, hurry)
        if not (self.listener and escalation.check and escalation.may_alert(examined.answer.log_odds)):
            return examined
        examined.answer.heard, audio, start = self.listener.listen(escalation, examined.answer, checked, recalls)
        return examined if audio is None else examined._replace(piece=(audio, start))

    def investigate(self, escalation: Escalation, clips: Sequence[Clip], hurry: str = "") -> Examined:
        """`clips` are those of the escalation that could still be fetched, in order.

        `hurry` is a reason to use the planner, whatever the orchestrator.
        """
        answer = blank_answer(escalation)
        if len(clips) < len(escalation.clip_refs) or not any(
            escalation.start_sample <= clip.start_sample < escalation.end_sample for clip in clips
        ):
            answer.failure = "the audio had expired"
            return Examined(answer, {})
        excerpt = Excerpt(clips)
        tools = self._kit.open(excerpt.audio, escalation.leg.key)
        try:
            if escalation.content in MUSICAL:
                self._decide(_score_flagged(escalation, excerpt, tools), escalation, excerpt, tools, answer)
            elif not self._clears_quickly(escalation, excerpt, tools, answer, hurry):
                self._examine(escalation, excerpt, tools, answer, self._direct(tools, answer, hurry))
        except ModelError as error:
            answer.failure = str(error)
        answer.trace = [_on_leg(step, excerpt, escalation) for step in tools.trace]
        used = [name for step in tools.trace for name in step.model.split("+")]
        answer.models = list(dict.fromkeys([self._kit.scene_model.name, *answer.models, self._kit.manifest.id, *used]))
        heard: dict[Stem, Samples] = {"mixture": excerpt.audio}
        if tools.stems:
            heard |= {"voice": tools.stems.voice, "background": tools.stems.background}
        return Examined(answer, {stem: excerpt.on_timeline(one) for stem, one in heard.items()}, excerpt.start_sample)

    def _clears_quickly(
        self, escalation: Escalation, excerpt: Excerpt, tools: Toolbox, answer: Investigation, hurry: str
    ) -> bool:
        """Unfamiliar audio that scores below the bar needs no full examination, unless another model may raise it."""
        has_other_judge = self._outside or (self._orchestrator.name != Planner.name and not hurry)
        if escalation.reason != "out_of_distribution" or has_other_judge:
            return False
        log_odds = _score_flagged(escalation, excerpt, tools).log_odds
        if not escalation.may_alert(log_odds):
            answer.log_odds = log_odds
            return True
        tools.detections.clear()
        tools.trace[:] = [step for step in tools.trace if not step.is_measurement]
        return False

    def _examine(
        self, escalation: Escalation, excerpt: Excerpt, tools: Toolbox, answer: Investigation, direction: Direction
    ) -> None:
        scene = tools.components()
        # Every component is scored, even if the orchestrator left it out or words in the audio misled it.
        follow(tools, [part for part in scene if not _is_examined(part, tools.detections)], scene)
        parts = list(tools.detections)
        if escalation.reason == "survey":
            parts += [found for found in search_turns(tools) if found.net_log_odds > 0]
            candidates = [found for found in parts if found.component.content == escalation.content]
            deciding = max(candidates, key=lambda found: found.net_log_odds, default=None)
        else:
            deciding = _score_flagged(escalation, excerpt, tools)
        answer.findings = [self._finding(found, excerpt, escalation) for found in parts]
        answer.trajectory, answer.opinion, answer.notes = direction.trajectory, direction.opinion, direction.notes
        if deciding:
            self._decide(deciding, escalation, excerpt, tools, answer)
        answer.facts += explanation.about_others(answer.findings, escalation.content)

    def _direct(self, tools: Toolbox, answer: Investigation, hurry: str) -> Direction:
        if hurry and self._orchestrator.name != Planner.name:
            note = f"The planner did this, because {hurry}."
        else:
            try:
                direction = self._orchestrator.direct(tools)
            except OrchestratorError as error:
                note = f"The planner finished this, because {self._orchestrator.name} failed: {error}."
            else:
                answer.models.append(self._orchestrator.name)
                return direction
        tools.detections.clear()
        answer.models.append(Planner.name)
        return replace(Planner().direct(tools), notes=[note])

    def _decide(
        self, deciding: Detection, escalation: Escalation, excerpt: Excerpt, tools: Toolbox, answer: Investigation
    ) -> None:
        span, on_stem = deciding.component, deciding.stem != "mixture"
        if deciding.log_odds > 0 and not deciding.searched:
            # A flagged stretch has the tracker's coarse edges, so its run may reach into the context.
            searched = span if escalation.reason == "survey" else Component(span.content, 0, tools.duration_s)
            run = tools.locate(searched, on_stem)
            if run and run.overlap_s(span):
                if escalation.reason == "suspicious" and span.content == "speech":
                    deciding = self._undiluted(deciding, run, tools)
                span = run
        log_odds, answer.stem = deciding.net_log_odds, deciding.stem
        answer.start_sample, answer.end_sample = excerpt.leg_span(span.start_s, span.end_s)
        neighbours = tools.neighbours(span)
        answer.allowed_voice = self._kit.scorer.bank.allowed_voice(neighbours)
        deciders = [voter for voter in tools.voters(deciding.component)[:_DECIDERS] if abs(voter.pull) >= _LEAST_PULL]
        answer.exemplars = _as_exemplars(neighbours, deciders)
        answer.facts = explanation.about(deciding, tools, excerpt, answer.exemplars, deciders)
        answer.out_of_distribution = tools.out_of_distribution(deciding.component)
        judge = self._outside if self._outside and span.content in self._outside.contents else None
        if judge and not self._kit.scorer.bank.replays.is_mostly_replay(tools.heard(span)):
            log_odds = self._second_opinion(judge, deciding, tools, answer)
        answer.log_odds = log_odds + (answer.opinion.log_odds if answer.opinion else 0.0)
        if escalation.confirm_at is not None and answer.log_odds > 0:
            answer.facts.insert(1, explanation.about_bar(answer.log_odds, escalation.confirm_at))

    def _undiluted(self, flagged: Detection, run: Component, tools: Toolbox) -> Detection:
        """Screening flags whole clips, so real speech at their edges drags down a few synthetic words."""
        tracking = self._kit.manifest.tracking
        is_brief = tracking.shortest_recording_s <= run.duration_s <= tracking.shortest_stretch_s + 1
        is_tighter = run.overlap_s(flagged.component) <= flagged.component.duration_s - _LEAST_TRIMMED_S
        if not (tracking.words_s and is_brief and is_tighter):
            return flagged
        with suppress(NoSignalError):
            words = tools.detect(run, flagged.stem != "mixture")
            words = words._replace(allowance=max(0.0, math.log(tracking.words_s / run.duration_s)))
            return max(flagged, words, key=lambda found: found.net_log_odds)
        return flagged

    @staticmethod
    def _second_opinion(expert: OutsideExpert, deciding: Detection, tools: Toolbox, answer: Investigation) -> float:
        """An operator configures an outside expert because it is the stronger one, so its score decides."""
        content, start_s, end_s = deciding.component
        audio = getattr(tools.stems, deciding.stem, tools.audio)
        with tools.traced(f"{content}_deepfake_detector", start_s, end_s, expert.name, deciding.stem) as step:
            log_odds = expert.log_odds(audio[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)])
            step.score = probability(log_odds)
        answer.facts.append(
            f"The detector {expert.name} decides, with {step.score:.2f}; the built-in one gives {deciding.score:.2f}."
        )
        return log_odds - deciding.allowance

    def _finding(self, found: Detection, excerpt: Excerpt, escalation: Escalation) -> Finding:
        """Only the tracker calls anything fake, since it keeps the false-alarm budget."""
        content, log_odds = found.component.content, found.net_log_odds
        start, end = excerpt.leg_span(found.component.start_s, found.component.end_s)
        return Finding(
            start_s=seconds(start),
            end_s=seconds(end),
            channel=escalation.leg.channel,
            track=escalation.leg.track or 0,
            content=content,
            verdict="real" if log_odds < self._kit.manifest.experts[content].real_below else "uncertain",
            score=unconfirmed_score(log_odds),
            stem=found.stem,
        )


def blank_answer(escalation: Escalation, failure: str = "") -> Investigation:
    return Investigation(
        escalation_id=escalation.escalation_id,
        leg=escalation.leg,
        start_sample=escalation.start_sample,
        end_sample=escalation.end_sample,
        failure=failure,
    )


def _as_exemplars(nearest: Sequence[Neighbour], deciders: Sequence[Voter]) -> list[Exemplar]:
    """The nearest first. One that decided is listed even if others are nearer, so that it can be played."""
    pulls = {neighbour.entry.exemplar_id: round(pull, 2) for neighbour, pull in deciders}
    listed = {one.entry.exemplar_id: one for one in (*(voter.neighbour for voter in deciders), *nearest)}
    fields = set(Exemplar.model_fields)
    return [
        Exemplar(similarity=similarity, pull=pulls.get(entry.exemplar_id), **entry.model_dump(include=fields))
        for entry, similarity in sorted(listed.values(), key=lambda one: -one.similarity)
    ]


def _score_flagged(escalation: Escalation, excerpt: Excerpt, tools: Toolbox) -> Detection:
    flagged = Component(escalation.content, *map(excerpt.local_s, (escalation.start_sample, escalation.end_sample)))
    if flagged.content in MUSICAL:
        return tools.detect_song(flagged)
    return tools.detect(flagged, is_overlapped(flagged, tools.components()))


def _is_examined(part: Component, detections: Sequence[Detection]) -> bool:
    covered_s = sum(
        part.overlap_s(found.component) for found in detections if found.component.is_voice == part.is_voice
    )
    return covered_s >= part.duration_s / 2


def _on_leg(step: TraceStep, excerpt: Excerpt, escalation: Escalation) -> TraceStep:
    start, end = excerpt.leg_span(step.start_s, step.end_s)
    return step.model_copy(update={"start_s": seconds(start), "end_s": seconds(end), "channel": escalation.leg.channel})
