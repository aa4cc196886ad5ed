"""Which incidents a history page, an export or an API call asks for."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from earwitness.time_parsing import parse_moment
from earwitness_core.vocabulary import Content, Decision, State

Moment = Annotated[datetime, BeforeValidator(parse_moment)]


class Filters(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    q: Annotated[str, Field(max_length=200)] = ""
    """Words that must all occur in the stream id, the incident id or the metadata."""
    stream_id: str | None = None
    state: State | None = None
    content: Content | None = None
    review: Decision | Literal["none"] | None = None
    muted: bool | None = None
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    since: Moment | None = None
    until: Moment | None = None
    before: Annotated[str, Field(pattern=r"^-?[0-9]+(\.[0-9]+)?(e-[0-9]+)?_")] | None = None
    """The cursor of the previous page's last incident. Unlike an offset, it holds while new ones arrive."""
    limit: Annotated[int, Field(ge=1, le=10_000)] | None = None

    def as_sql(self) -> tuple[str, list[object]]:
        conditions: list[tuple[str, object]] = [
            *(("instr(words, ?)", word) for word in self.q.casefold().split()),
            ("stream_id = ?", self.stream_id),
            ("state = ?", self.state),
            ("content = ?", self.content),
            ("coalesce(decision, 'none') = ?", self.review),
            ("(muted_by IS NOT NULL) = ?", self.muted),
            ("score >= ?", self.min_score),
            ("opened_at >= ?", self.since and self.since.timestamp()),
            ("opened_at < ?", self.until and self.until.timestamp()),
        ]
        clauses = [clause for clause, value in conditions if value is not None]
        values = [value for _, value in conditions if value is not None]
        if self.before:
            opened_at, _, incident_id = self.before.partition("_")
            clauses.append("(opened_at, incident_id) < (?, ?)")
            values += [float(opened_at), incident_id]
        return " AND ".join(clauses) or "1", values
