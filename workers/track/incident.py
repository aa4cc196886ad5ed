"""One run of suspicious audio, from suspicion to a final state."""

from typing import Literal

from pydantic import BaseModel

from earwitness_core.messages import Investigation, digest, reaches
from earwitness_core.results import TraceStep, VoiceMatch
from earwitness_core.vocabulary import Content, State
from workers.models.calibration import confirmed_score, unconfirmed_score
from workers.track.listening import Listening
from workers.track.runs import Layer
from workers.track.verdict import IncidentOutcome


class Pending(BaseModel):
    """An escalation that awaits its answer, with the bars that the answer is held to."""

    incident_id: str | None
    content: Content
    start_sample: int
    until_sample: int
    """How far the audio that it examines reaches."""
    confirm_at: float | None
    dismiss_below: float
    covers_start: bool
    is_survey: bool = False
    clip_refs: list[int] = []
    checks_until: int | None = None
    """How far its voice check reaches, if it has one."""
    is_only_check: bool = False


class Incident(BaseModel):
    incident_id: str
    layer: Layer
    content: Content
    origin: Literal["screening", "router"] = "screening"
    state: State = "suspected"
    revision: int = 0
    is_open: bool = True
    """Whether the run may still grow. A confirmed run can; the other final states come after it ends."""
    first_sample: int
    last_sample: int
    """The run as screening saw it. `start_sample` and `end_sample` are the span that alerts report."""
    start_sample: int
    end_sample: int
    log_odds: float
    passed_bar: float | None = None
    """The bar of the answer that set `log_odds`, if it confirmed."""
    screening: TraceStep | None = None
    escalated_log_odds: float = 0.0
    escalated_at_sample: int = 0
    escalated_above_bar: bool = False
    cleared: bool = False
    """Whether the latest investigation examined the whole run and found it real."""
    investigation: Investigation | None = None
    scored_until: int = 0
    investigated_until: int = 0
    start_investigated_until: int = 0
    """The last sample examined by the answer that set the score, the span's end, and the span's start."""
    failure: str = ""
    failed: Investigation | None = None
    announced_end_sample: int = 0
    announced_standing: str = ""
    has_news: bool = False
    listening: Listening | None = None
    """None where voices are not followed."""
    follows: str | None = None
    has_given_way: bool = False
    barred_exemplar: str | None = None
    """The allowed exemplar that the voice before it repeats, and which this one therefore cannot."""

    @property
    def has_audio(self) -> bool:
        return bool(self.investigation and self.investigation.evidence)

    @property
    def score(self) -> float:
        if self.passed_bar is None:
            return unconfirmed_score(self.log_odds)
        return confirmed_score(self.log_odds, self.passed_bar)

    @property
    def voice(self) -> VoiceMatch | None:
        return self.listening.voice if self.listening else None

    @property
    def voice_id(self) -> str:
        return (self.listening and self.listening.voice_id) or digest("voice", self.incident_id)

    @property
    def is_allowed(self) -> bool:
        return self.voice is not None and self.voice.kind == "allowed"

    @property
    def is_fraud(self) -> bool:
        return self.voice is not None and self.voice.kind == "fraud"

    @property
    def allowed_spans(self) -> list[tuple[int, int]]:
        return self.listening.spans if self.listening and self.is_allowed else []

    @property
    def has_holes(self) -> bool:
        return self.listening is not None and self.listening.has_holes

    @property
    def is_being_checked(self) -> bool:
        listening = self.listening
        return listening is not None and (listening.heard_until < self.last_sample or bool(listening.waiting))

    @property
    def standing(self) -> str:
        """What decides whether it is muted. A change is announced at once."""
        if self.has_holes:
            return "unchecked" if self.listening and self.listening.voiceprint else ""
        return f"{self.voice.kind} {self.voice.name}" if self.voice else ""

    @property
    def repeated_exemplar(self) -> str | None:
        repeated = self.investigation.allowed_voice if self.investigation else None
        return None if self.has_holes or self.is_fraud or repeated == self.barred_exemplar else repeated

    @property
    def outcome(self) -> IncidentOutcome | None:
        """None for an allowed voice. What of it has yet to be checked may be another, so that leaves a doubt."""
        if not self.is_allowed:
            return IncidentOutcome(confirmed=self.state == "confirmed", score=self.score)
        is_doubtful = self.listening is not None and self.listening.heard_until < self.last_sample
        return IncidentOutcome(confirmed=False, score=unconfirmed_score(self.log_odds)) if is_doubtful else None

    def give_way(self, end_sample: int) -> None:
        """To another voice."""
        self.is_open, self.has_given_way, self.last_sample, self.end_sample = False, True, end_sample, end_sample
        self.start_sample = min(self.start_sample, end_sample)

    def absorb(self, answer: Investigation, asked: Pending) -> None:
        """Answers may come in any order: a confirmation always stands, and the latest audio sets the span."""
        self.has_news = True
        if answer.failure or answer.log_odds is None:
            self.failure, self.failed = answer.failure, answer
            return
        confirms, latest = reaches(answer.log_odds, asked.confirm_at), asked.until_sample >= self.investigated_until
        if (confirms, asked.until_sample) >= (self.state == "confirmed", self.scored_until):
            self.scored_until, self.investigation = asked.until_sample, answer
            self.log_odds, self.content = answer.log_odds, asked.content
            self.passed_bar = asked.confirm_at if confirms else None
        if confirms:
            self.state = "confirmed"
        if latest:
            self.investigated_until, self.end_sample = asked.until_sample, answer.end_sample
            is_real = answer.log_odds < asked.dismiss_below and not answer.out_of_distribution
            self.cleared = asked.covers_start and is_real
        if asked.covers_start and asked.until_sample >= self.start_investigated_until:
            self.start_investigated_until, self.start_sample = asked.until_sample, answer.start_sample
        if self.has_given_way:
            self.end_sample = self.last_sample
        if self.follows:
            self.start_sample = self.first_sample
        self.start_sample = min(self.start_sample, self.end_sample)

    def conclude(self) -> None:
        """A voice that is enrolled as fraud is left to an operator, however real it sounds."""
        if self.state == "suspected":
            self.state = "dismissed" if self.cleared and not self.failure and not self.is_fraud else "inconclusive"
