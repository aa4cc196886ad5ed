"""What the stages say to each other. Results and alerts, which users read, are in `results`."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import AliasChoices, AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from earwitness_core.audio import CLIP_SAMPLES, LONGEST_WINDOW_S, SAMPLE_RATE
from earwitness_core.errors import MessageError, describe_invalid
from earwitness_core.results import AudioRef, EarlierIncident, Exemplar, Finding, Opinion, TraceStep, VoiceMatch
from earwitness_core.timecodes import HIGHEST_RATE, LOWEST_RATE, PATTERN
from earwitness_core.vocabulary import Content, Stem

NAME_PATTERN = r"^[A-Za-z0-9_-]{1,128}$"
"""Names become NATS subject tokens, so they hold no dots, spaces or wildcards."""

STALLED_NOTE = "no audio arrived"
"""The note of the gaps that a live source sends while its peer is connected, or awaited, but sends nothing."""
PAUSED_NOTE, SENDER_PAUSED_NOTE = "the stream was paused", "the sender paused it"

UNNAMED_MODEL = "screen-9e51cdfb7df1"
"""The bundled detector of 0.1.0 and 0.2.0, whose stored scores do not name their model."""

MAX_LEGS = 256
MOST_CLIPS = 64
"""In one escalation or voice check."""
LONGEST_TITLE = 256

_WHOLE_FLOATS = r"^([A-Za-z0-9+/]{8})*([A-Za-z0-9+/]{8}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{6}==)$"
_MOST_PCM_BYTES = 2 * (LONGEST_WINDOW_S + 1) * SAMPLE_RATE

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
SampleIndex = Annotated[int, Field(ge=0, le=2**42)]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=32)
]


def digest(*parts: object) -> str:
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()[:20]


def reaches(log_odds: float | None, bar: float | None) -> bool:
    return log_odds is not None and bar is not None and log_odds >= bar


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise MessageError(f"malformed {cls.__name__} message: {describe_invalid(error)}") from error


class Leg(Message):
    """One channel of one connection of a stream: the unit that is judged."""

    stream_id: Name
    connection_id: Name
    channel: Annotated[int, Field(ge=0, lt=MAX_LEGS)] = 0
    track: Annotated[int, Field(ge=0, lt=2**16)] | None = None
    """The source's audio track, if it has several. Channels are numbered through all the tracks that are read."""
    started_at: AwareDatetime
    metadata: Metadata = {}
    can_wait: bool = False
    """It is a recording whose source waits for the workers, so nothing of it is skipped to keep up."""

    @property
    def key(self) -> str:
        return f"{self.stream_id}.{self.connection_id}.{self.channel}"

    @model_validator(mode="after")
    def _leave_room_for_offsets(self) -> Self:
        if not 1970 <= self.started_at.year < 3000:
            raise ValueError("started_at is outside the years 1970 to 2999")
        return self


class Span(Message):
    start_sample: SampleIndex
    end_sample: SampleIndex

    @property
    def samples(self) -> int:
        return self.end_sample - self.start_sample

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.end_sample < self.start_sample:
            raise ValueError("end_sample is before start_sample")
        return self


class TimecodeStart(Message):
    """A leg's position 0 lies `offset_s` after the frame with this label begins."""

    label: Annotated[str, Field(pattern=PATTERN)]
    offset_s: Annotated[float, Field(ge=-(2**30), le=2**30)] = 0.0
    rate: Annotated[float, Field(ge=LOWEST_RATE, le=HIGHEST_RATE)] | None = None
    """None if the source does not state it."""
    is_sample_count: bool = False
    """The source counts samples since midnight, and leaves open whether frames are dropped."""


class Cue(Message):
    """All that a source says of its audio from `start_sample` on. Every clip repeats it, so none is indispensable."""

    start_sample: SampleIndex
    item_sample: SampleIndex | None = None
    """Where the programme item on air began. None until there has been a boundary."""
    title: Annotated[str, Field(max_length=LONGEST_TITLE)] | None = None
    timecode: TimecodeStart | None = None
    clock_origin: AwareDatetime | None = None
    """The leg's position 0 by the source's clock."""

    @model_validator(mode="after")
    def _leave_room_for_offsets(self) -> Self:
        if self.clock_origin and not 1900 <= self.clock_origin.year < 3000:
            raise ValueError("clock_origin is outside the years 1900 to 2999")
        return self


class Clip(Span):
    """The next part of a leg. A leg's clips tile its timeline, and the last has kind `end` and no length.

    `pcm` ends at `end_sample`. What it holds before `start_sample` is context.
    A `mirror` stands for audio that another channel carries; a `gap`, for audio that is lost.
    """

    leg: Leg
    kind: Literal["audio", "mirror", "gap", "end"] = "audio"
    note: Annotated[str, Field(max_length=512)] = ""
    cue: Cue | None = None
    """The one that holds half a second before its end."""
    reach_samples: int = CLIP_SAMPLES
    """How long its source makes `pcm`, when no gap is in the way."""
    pcm: Annotated[bytes, Field(exclude=True, repr=False)] = b""

    @property
    def own_pcm(self) -> bytes:
        return self.pcm[len(self.pcm) - 2 * self.samples :]

    @property
    def message_id(self) -> str:
        return f"{self.leg.key}.{self.start_sample}"

    def encode(self) -> bytes:
        return super().encode() + b"\n" + self.pcm

    @classmethod
    def decode(cls, data: bytes) -> Self:
        header, _, pcm = data.partition(b"\n")
        clip = super().decode(header)
        clip.pcm = pcm
        if (clip.kind == "end") != (clip.samples == 0):
            raise MessageError("malformed Clip message: only the end marker has no length")
        if clip.kind == "audio" and (len(pcm) % 2 or not 2 * clip.samples <= len(pcm) <= _MOST_PCM_BYTES):
            raise MessageError(f"malformed Clip message: {len(pcm)} bytes cannot be its samples and their context")
        return clip


class Reading(Message):
    """What a detector made of one clip with signal."""

    model: Annotated[str, Field(max_length=128)] = UNNAMED_MODEL
    content: Content
    """The foreground, whose expert gave the score."""
    present: list[Content]
    llr: Annotated[float, Field(ge=-1000, le=1000, validation_alias=AliasChoices("llr", "evidence"))]
    """The log-likelihood ratio of fake to real that a long run of such clips would justify."""
    out_of_distribution: bool = False


class Score(Span):
    leg: Leg
    kind: Literal["judged", "no_signal", "mirror", "gap", "end"]
    note: str = ""
    cue: Cue | None = None
    reading: Reading | None = None
    clip_ref: int = 0
    """Where the clip's audio can be fetched again."""

    @model_validator(mode="after")
    def _judged_has_reading(self) -> Self:
        if (self.kind == "judged") != (self.reading is not None) or (self.kind == "end") != (self.samples == 0):
            raise ValueError("the kind does not match the reading or the length")
        return self


class Voiceprint(Message):
    encoder: Annotated[str, Field(max_length=128)]
    vector: Annotated[str, Field(pattern=_WHOLE_FLOATS, max_length=8192, repr=False)]
    """Little-endian 16-bit floats, in base64."""
    speech_s: Annotated[float, Field(gt=0)]


class IncidentPrint(Message):
    """Kept as long as the incident's alerts, so that its voice is known when it calls again."""

    format_version: Literal[1] = 1
    stream_id: Name
    connection_id: Name
    started_at: AwareDatetime
    """The connection's."""
    incident_id: Name
    revision: int
    voice_id: Name
    voiceprint: Voiceprint


class VoiceCheck(Span):
    """A request to hear whose voice the next piece of an incident is. `clip_refs` begin before the piece."""

    incident_id: Name | None = None
    first_sample: SampleIndex
    """The incident's."""
    clip_refs: Annotated[list[int], Field(max_length=MOST_CLIPS)]
    llrs: Annotated[list[float], Field(max_length=MOST_CLIPS)] = []
    """Of each clip. There are none for audio that screening did not suspect, which is checked only once confirmed."""
    voiceprint: Voiceprint | None = None
    """Of the incident so far."""
    keeps_audio: bool = True


class HeardVoice(Message):
    """The answer to a voice check."""

    failure: str = ""
    voiceprint: Voiceprint | None = None
    """Of the incident, with this piece. None while there is too little speech."""
    spans: list[tuple[SampleIndex, SampleIndex]] = []
    """Where that voice was heard."""
    changes_at: SampleIndex | None = None
    """Where another synthetic voice begins."""
    match: VoiceMatch | None = None
    voice_id: Name | None = None
    seen_before: list[EarlierIncident] = []
    audio: AudioRef | None = None


class Escalation(Span):
    """A request to look closely at a stretch. `clip_refs` holds its clips and some context.

    A `survey` is of a whole brief recording that holds several things, none of them flagged.
    With `voice` for its reason, only its `check` is wanted.
    """

    escalation_id: Name
    leg: Leg
    reason: Literal["suspicious", "out_of_distribution", "survey", "voice"]
    content: Content
    clip_refs: Annotated[list[int], Field(max_length=MOST_CLIPS)]
    confirm_at: float | None = None
    """The log odds from which the answer confirms; None if its expert may confirm nothing."""
    check: VoiceCheck | None = None

    def may_alert(self, log_odds: float | None) -> bool:
        """Whether an answer with this score would reach an operator, and so needs evidence audio and its check."""
        return self.reason in ("suspicious", "voice") or reaches(log_odds, self.confirm_at)


class Investigation(Span):
    """The answer to an escalation. The span is the most synthetic part of the audio examined."""

    escalation_id: Name
    leg: Leg
    log_odds: float | None = None
    """None after a failure, or if a survey heard nothing of the content that it was asked about."""
    failure: str = ""
    stem: Stem = "mixture"
    out_of_distribution: bool = False
    facts: list[str] = []
    notes: list[str] = []
    findings: list[Finding] = []
    """Of each component of the audio examined."""
    trace: list[TraceStep] = []
    exemplars: list[Exemplar] = []
    models: list[str] = []
    evidence: list[AudioRef] = []
    allowed_voice: str | None = None
    trajectory: str | None = None
    opinion: Opinion | None = None
    heard: HeardVoice | None = None
