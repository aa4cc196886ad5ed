"""An operator's review of an incident. It stands beside the machine's `state` and never changes it."""

from typing import Annotated, Literal

from nats.js import JetStreamContext
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from earwitness.console import names
from earwitness.console.records import Records
from earwitness_core.messages import digest
from earwitness_core.nats import subjects
from earwitness_core.settings import NatsSettings
from earwitness_core.vocabulary import Decision


class ReviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    decision: Decision
    note: Annotated[str, Field(max_length=1000)] = ""
    reviewer: Annotated[str, Field(max_length=64)] = ""
    """Counts only where the token or the session names nobody."""


class Review(BaseModel):
    format_version: Literal[1] = 1
    incident_id: str
    stream_id: str
    revision: int
    """The one that the operator had before them."""
    decision: Decision
    reviewer: str
    reviewed_at: AwareDatetime
    note: str = ""
    exemplar_id: str | None = None
    """Null if the bank holds none of the incident's audio."""
    awaits_audio: bool = False
    """The review came before the investigation's answer."""

    @property
    def key(self) -> str:
        return f"{digest(self.stream_id)}.{digest(self.incident_id)}"


def keys_of_stream(stream_id: str) -> str:
    return f"{digest(stream_id)}.*"


async def alert_retention_s(js: JetStreamContext) -> float:
    """From the server, since the workers' settings decide it. Zero is for ever."""
    return (await js.stream_info(subjects.ALERTS)).config.max_age or 0


async def open_reviews(js: JetStreamContext, settings: NatsSettings) -> Records:
    """Reviews are kept as long as alerts."""
    return await Records.open(js, names.REVIEWS, settings, await alert_retention_s(js))
