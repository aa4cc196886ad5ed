"""What a bank stores: exemplars, and the adaptations that a site has made."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime, ConfigDict, Field

from earwitness_core.messages import Message, Name, Span
from earwitness_core.settings import BankSettings
from earwitness_core.vocabulary import Content, Decision, Label
from workers.bank.site_bars import SiteBars

MAX_ENTRIES = 50_000

_STORED_AS_EVIDENCE = Field(alias="evidence")
_WITH_STORED_KEYS = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class ExemplarRationale(Message):
    """A language model's comparison of the case for real with the case for fake."""

    for_real: str
    for_fake: str
    reconciliation: str
    model: str


class Encoding(Message):
    """What one screening network made of the audio. Another network computes its own from the audio."""

    model_config = _WITH_STORED_KEYS

    encoder: str
    embedding: list[float]
    llr: Annotated[float, _STORED_AS_EVIDENCE]


class Heard(Span):
    """A part of a reviewed incident, by which a replay of it is known."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    fingerprint: Annotated[bytes, Field(repr=False)]


class Entry(Message):
    model_config = _WITH_STORED_KEYS

    format_version: Literal[1, 2] = 1
    """2 if it has `heard`."""
    exemplar_id: Name
    label: Label
    content: Content = "speech"
    generator: str = ""
    source: str = ""
    group: str = ""
    """Entries of one recording or speaker share a group, and are held out together."""
    bundled: bool = False
    batch: str = ""
    """The adaptation that added it. It counts only while that adaptation stands."""
    stream_id: str | None = None
    incident_id: str | None = None
    callers: list[str] = []
    """By which it can be erased once its alerts have expired."""
    decision: Decision | None = None
    added_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    audio_digest: str = ""
    playable: bool = False
    encoding: Encoding | None = None
    rationale: Annotated[ExemplarRationale | None, _STORED_AS_EVIDENCE] = None
    heard: list[Heard] = []
    pcm: Annotated[bytes, Field(exclude=True, repr=False)] = b""

    def encode(self) -> bytes:
        return self.model_dump_json().encode() + b"\n" + self.pcm

    @classmethod
    def decode(cls, data: bytes) -> Self:
        header, _, pcm = data.partition(b"\n")
        return super().decode(header).model_copy(update={"pcm": pcm})

    def has_expired(self, settings: BankSettings) -> bool:
        days = settings.review_retention_days if self.decision else settings.adapt_retention_days
        return not self.bundled and days is not None and datetime.now(UTC) - self.added_at > timedelta(days=days)


class Weights(Message):
    expert: float = 1.0
    vote: float
    bias: float = 0.0

    def combine(self, llrs: NDArray[np.float64], votes: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.expert * llrs + self.vote * votes + self.bias


class Adaptation(Message):
    batch: str
    encoder: str
    weights: dict[Content, Weights]


class History(Message):
    """The last adaptation is in force. Writing this is what commits, or undoes, an adaptation's entries."""

    format_version: Literal[1] = 1
    adaptations: list[Adaptation] = []
    bars: list[SiteBars] = []
    """Likewise the last of these. They are kept here so that one write changes the scores and their bars."""

    @property
    def batch(self) -> str:
        return self.adaptations[-1].batch if self.adaptations else ""

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    def weights(self, encoder: str) -> dict[Content, Weights]:
        latest = self.adaptations[-1] if self.adaptations else None
        return latest.weights if latest and latest.encoder == encoder else {}

    def in_force(self, entries: list[Entry]) -> list[Entry]:
        """Without undone batches; and of two labels for the same audio, the later."""
        batches = {"", *(adaptation.batch for adaptation in self.adaptations)}
        kept = sorted((entry for entry in entries if entry.batch in batches), key=lambda entry: entry.added_at)
        return list({entry.audio_digest or entry.exemplar_id: entry for entry in kept}.values())
