"""What users read: alerts and scan results. Within a schema version, fields are only ever added."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from earwitness_core.provenance import Provenance
from earwitness_core.vocabulary import Content, Decision, Label, LegChoice, State, Stem, Verdict, VoiceKind

CONFIRMED_SCORE = 0.95
"""What is confirmed scores this or more, and nothing else does."""
MOST_SEEN_BEFORE = 10

Clock = Literal["monitor", "source"]
"""Whose clock gave a time: this machine's when the audio arrived, or the one that the source states."""


class _Part(BaseModel):
    # NaN would be written as null, and the alert or checkpoint that held it could not be read again.
    model_config = ConfigDict(allow_inf_nan=False)


class VoiceMatch(_Part):
    """An enrolled voice that was recognised."""

    name: str
    kind: VoiceKind
    similarity: float


class EarlierIncident(_Part):
    """It says nothing of the other call, since that may be erased while this alert is kept."""

    incident_id: str
    similarity: float


class Finding(_Part):
    start_s: float
    end_s: float
    channel: int
    content: Content
    verdict: Verdict
    score: float
    stem: Stem = "mixture"
    track: int = 0
    """The source's own audio track."""
    voice: VoiceMatch | None = None
    timecode: str | None = None
    """The source's own, at `start_s`. Null if it has none."""
    end_timecode: str | None = None
    started_at: AwareDatetime | None = None
    """By the source's clock. Null if it states none."""
    programme: str | None = None
    """The title of the item that it lies in."""


class TraceStep(_Part):
    tool: str
    start_s: float
    end_s: float
    score: float
    """0.5, which is no evidence either way, for the separator and for a tool that failed."""
    channel: int
    model: str
    stem: Stem = "mixture"
    error: str | None = None

    @property
    def is_measurement(self) -> bool:
        return self.error is None and self.tool != "source_separator"


class Exemplar(_Part):
    label: Label
    content: Content
    generator: str
    similarity: float
    exemplar_id: str | None = None
    playable: bool = False
    pull: float | None = None
    """What it added to the log-likelihood ratio, if it is one of those that moved it most."""


class AudioRef(_Part):
    """A WAV file in the evidence object store."""

    stem: Stem
    object_name: str
    start_s: float
    end_s: float
    sha256: str


class Opinion(_Part):
    """What a language model made of the nearest exemplars. It is not a measurement."""

    model: str
    label: Label
    for_real: str
    for_fake: str
    reconciliation: str
    log_odds: float
    """How far it moved the score."""


class Alert(BaseModel):
    """One revision of an incident. The highest revision is the current one."""

    schema_version: Literal[1] = 1
    incident_id: str
    revision: int
    stream_id: str
    channel: int
    state: State
    start_s: float
    end_s: float
    started_at: AwareDatetime
    ended_at: AwareDatetime
    issued_at: AwareDatetime
    metadata: dict[str, str]
    models: list[str]
    verdict: Verdict
    score: float
    findings: list[Finding]
    trace: list[TraceStep]
    exemplars: list[Exemplar]
    explanation: str
    evidence: list[AudioRef] = []
    allowed_voice: str | None = None
    """The id of the exemplar, reviewed as synthetic but allowed, that this audio repeats."""
    trajectory: str | None = None
    """The language model's own words and calls, when one directed the investigation."""
    opinion: Opinion | None = None
    connection_id: str | None = None
    """As in the stream's events. Null in the alerts of 0.2.0 and earlier."""
    bar: float | None = None
    """The score from which it is confirmed. Null in the alerts of 0.2.0 and earlier."""
    voice: VoiceMatch | None = None
    seen_before: list[EarlierIncident] = []
    """The latest incidents of other calls with this voice."""
    voice_id: str | None = None
    """Shared by the incidents of one voice. Null until the voice is known, and if any of the audio was not checked."""
    follows: str | None = None
    """The incident whose voice gave way to this one."""
    whole_audio: list[AudioRef] = []
    """The span's audio, in pieces. `evidence` holds only the part that was investigated."""
    clock: Clock = "monitor"
    """Of `started_at` and `ended_at`."""
    timecode: str | None = None
    end_timecode: str | None = None
    frame_rate: float | None = None
    programme: str | None = None

    @property
    def is_allowed(self) -> bool:
        return self.voice is not None and self.voice.kind == "allowed"


class ContentSpan(BaseModel):
    start_s: float
    end_s: float
    channel: int
    present: list[Content]


class Programme(_Part):
    """One item of one channel: the audio between two boundaries."""

    title: str | None
    channel: int
    track: int
    start_s: float
    end_s: float
    timecode: str | None = None
    end_timecode: str | None = None
    verdict: Verdict | None = None
    """Null while it is on air."""
    score: float | None = None
    synthetic_s: float = 0
    """How much was confirmed as synthetic, allowed voices included."""
    synthetic_share: float = 0
    not_analysed_s: float = 0


class ProgrammeEvent(Programme):
    """Revision 1 says that an item has begun, and has no length. Revision 2 gives its end and its verdict."""

    schema_version: Literal[1] = 1
    programme_id: str
    revision: int
    stream_id: str
    connection_id: str
    started_at: AwareDatetime
    ended_at: AwareDatetime
    clock: Clock
    frame_rate: float | None = None
    issued_at: AwareDatetime
    metadata: dict[str, str]
    incident_ids: list[str] = []
    """The last 64 that were not dismissed."""


class ScanResult(BaseModel):
    schema_version: Literal[1] = 1
    source: str
    duration_s: float
    not_analysed_s: float
    verdict: Verdict
    score: float | None
    content: Content | None
    """What most of the audio is."""
    explanation: str
    problems: list[str]
    """Why part of the input was not analysed."""
    findings: list[Finding]
    trace: list[TraceStep]
    exemplars: list[Exemplar]
    contents: list[ContentSpan]
    models: list[str]
    trajectory: str | None = None
    opinion: Opinion | None = None
    bar: float | None = None
    """The score from which it is fake. Null if no expert that heard it may confirm anything."""
    leg: LegChoice = "all"
    """The side of a call that was judged. The result says nothing of the other."""
    provenance: Provenance | None = None
    """Null if the file says nothing of its origin, and for a live stream."""
    timecode: str | None = None
    """The source's own, where its audio begins."""
    frame_rate: float | None = None
    started_at: AwareDatetime | None = None
    """By the source's clock. Null if it states none."""
    programmes: list[Programme] = []
    """Empty unless the source has titles, or boundaries were marked."""


class StreamEvent(BaseModel):
    """Something that happened to one leg of a stream. `end` is its last event, and carries its summary."""

    schema_version: Literal[1] = 1
    event: Literal["start", "gap", "dead_air", "stall", "not_investigated", "end"]
    stream_id: str
    connection_id: str
    channel: int
    start_s: float
    end_s: float
    issued_at: AwareDatetime
    metadata: dict[str, str]
    note: str = ""
    verdict: Verdict | None = None
    score: float | None = None
    analysed_s: float
    not_analysed_s: float
    speech_s: float | None = None
    """How much of the analysed audio was speech. Null, like `started_at`, in 0.2.0 and earlier."""
    started_at: AwareDatetime | None = None
    """When the connection began."""


class ReviewEvent(BaseModel):
    """One thing that an operator did about an incident."""

    schema_version: Literal[1] = 1
    kind: Literal["review"] = "review"
    entry_id: str
    number: int
    """Its place among the incident's reviews, from 1. The highest is the latest."""
    action: Literal["decision", "note", "undo"]
    decision: Decision | None
    """The one that stands after it."""
    note: str
    reviewer: str
    reviewed_at: AwareDatetime
    incident_id: str
    revision: int
    stream_id: str
    connection_id: str | None
    metadata: dict[str, str]


class ScanFailure(BaseModel):
    source: str
    error: str
