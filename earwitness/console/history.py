"""An index of the stored incidents, in a private SQLite database that lasts as long as the process."""

import json
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from earwitness.console.filters import Filters
from earwitness.console.mutes import MuteRule, muting_rule
from earwitness.console.reviews import Review
from earwitness_core.results import Alert
from earwitness_core.vocabulary import Content, Decision, State

# Alerts have their own table, so that a search reads only small rows.
_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -48000; PRAGMA secure_delete = ON;
CREATE TABLE incidents (
    incident_id TEXT UNIQUE, revision, stream_id TEXT, channel, state, score, content, start_s, end_s, opened_at,
    issued_at, metadata_json, allowed_voice, muted_by, decision, words);
CREATE INDEX by_opening ON incidents (opened_at, incident_id);
CREATE INDEX by_stream ON incidents (stream_id, opened_at);
CREATE INDEX by_issue ON incidents (issued_at);
CREATE INDEX waiting ON incidents (state, issued_at, decision, muted_by) WHERE decision IS NULL AND muted_by IS NULL;
CREATE TABLE alerts (incident_id TEXT PRIMARY KEY, alert);
CREATE TABLE reviews (incident_id TEXT PRIMARY KEY, stream_id TEXT, decision, reviewed_at, review);
CREATE TRIGGER forget AFTER DELETE ON incidents BEGIN DELETE FROM alerts WHERE incident_id = old.incident_id; END;
"""
_WAITING = "INDEXED BY waiting WHERE state = ? AND issued_at >= ? AND decision IS NULL AND muted_by IS NULL"
_PAGE = 250


class Row(NamedTuple):
    incident_id: str
    revision: int
    stream_id: str
    channel: int
    state: State
    score: float
    content: Content | None
    start_s: float
    end_s: float
    opened_at: float
    issued_at: float
    """When its first and its latest alert were issued."""
    metadata_json: str
    allowed_voice: str | None
    muted_by: str | None
    decision: Decision | None

    @property
    def metadata(self) -> dict[str, str]:
        return dict(json.loads(self.metadata_json))

    @property
    def cursor(self) -> str:
        return f"{max(self.opened_at, 0)!r}_{self.incident_id}"


class History:
    def __init__(self) -> None:
        # Without a name, SQLite spills to a file that is already unlinked.
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)
        self.rules: dict[str, MuteRule] = {}
        self.version = 0
        """Rises with each change."""

    def close(self) -> None:
        self._db.close()

    def add(self, alert: Alert) -> bool:
        """Revisions may come twice and in any order. Returns whether this one is news."""
        known, issued_at = self.row(alert.incident_id), alert.issued_at.timestamp()
        opened_at = min(issued_at, known.opened_at) if known else issued_at
        if known and known.revision >= alert.revision:
            if opened_at < known.opened_at:
                self._write("UPDATE incidents SET opened_at = ? WHERE incident_id = ?", opened_at, alert.incident_id)
            return False
        row = (
            *(alert.incident_id, alert.revision, alert.stream_id, alert.channel, alert.state, alert.score),
            *(alert.findings[0].content if alert.findings else None, alert.start_s, alert.end_s, opened_at, issued_at),
            *(json.dumps(alert.metadata), alert.allowed_voice, self.muting_rule(alert, opened_at)),
        )
        words = " ".join([alert.stream_id, alert.incident_id, *alert.metadata.values()]).casefold()
        decision = "(SELECT decision FROM reviews WHERE incident_id = ?1)"
        self._write(f"REPLACE INTO incidents VALUES ({'?, ' * len(row)}{decision}, ?)", *row, words)
        self._write("REPLACE INTO alerts VALUES (?, ?)", alert.incident_id, alert.model_dump_json())
        return True

    def add_review(self, review: Review) -> None:
        known = self.review(review.incident_id)
        if known and known.reviewed_at > review.reviewed_at:
            return
        facts = (review.incident_id, review.stream_id, review.decision, review.reviewed_at.timestamp())
        self._write("REPLACE INTO reviews VALUES (?, ?, ?, ?, ?)", *facts, review.model_dump_json())
        self._write("UPDATE incidents SET decision = ? WHERE incident_id = ?", review.decision, review.incident_id)

    def muting_rule(self, alert: Alert, opened_at: float) -> str | None:
        return muting_rule(self.rules.values(), alert.stream_id, alert.metadata, alert.allowed_voice, opened_at)

    def apply_rules(self, rows: list[Row], changed: set[str]) -> None:
        """Brings `rows` up to date with the rules that were added or removed."""
        added = [self.rules[rule_id] for rule_id in changed & self.rules.keys()]
        for row in rows:
            rules = added if row.muted_by is None else list(self.rules.values()) if row.muted_by in changed else None
            if rules is None:
                continue
            rule_id = muting_rule(rules, row.stream_id, row.metadata, row.allowed_voice, row.opened_at)
            if rule_id != row.muted_by:
                self._write("UPDATE incidents SET muted_by = ? WHERE incident_id = ?", rule_id, row.incident_id)

    def forget(self, stream_id: str | None = None) -> None:
        """One stream, or everything."""
        for table in ("incidents", "reviews"):
            self._write(f"DELETE FROM {table} WHERE ?1 IS NULL OR stream_id = ?1", stream_id)

    def expire(self, before: float) -> None:
        self._write("DELETE FROM incidents WHERE issued_at < ?", before)
        self._write("DELETE FROM reviews WHERE reviewed_at < ?", before)

    def row(self, incident_id: str) -> Row | None:
        return next(iter(self._rows("WHERE incident_id = ?", incident_id)), None)

    def alert(self, incident_id: str) -> Alert | None:
        found = self._db.execute("SELECT alert FROM alerts WHERE incident_id = ?", [incident_id]).fetchone()
        return Alert.model_validate_json(found[0]) if found else None

    def review(self, incident_id: str) -> Review | None:
        found = self._db.execute("SELECT review FROM reviews WHERE incident_id = ?", [incident_id]).fetchone()
        return Review.model_validate_json(found[0]) if found else None

    def as_json(self, row: Row) -> str:
        """The latest alert, with `review` and `muted_by` added."""
        query = """SELECT json_set(alert, '$.review', json(review), '$.muted_by', ?)
            FROM alerts LEFT JOIN reviews USING (incident_id) WHERE incident_id = ?"""
        return str(self._db.execute(query, [row.muted_by, row.incident_id]).fetchone()[0])

    def find(self, filters: Filters, limit: int) -> list[Row]:
        """Newest first."""
        where, values = filters.as_sql()
        return self._rows(f"WHERE {where} ORDER BY opened_at DESC, incident_id DESC LIMIT ?", *values, limit)

    def pages(self, filters: Filters) -> Iterator[list[Row]]:
        """All that `find` would give, in pieces between which the index may change."""
        left = filters.limit or 2**62
        while left and (rows := self.find(filters, min(left, _PAGE))):
            filters, left = filters.model_copy(update={"before": rows[-1].cursor}), left - len(rows)
            yield rows

    def count(self, filters: Filters) -> int:
        where, values = filters.model_copy(update={"before": None}).as_sql()
        return int(self._db.execute(f"SELECT count(*) FROM incidents WHERE {where}", values).fetchone()[0])

    def waiting(self, state: State, since: float, limit: int) -> list[Row]:
        """Neither reviewed nor muted, latest first."""
        return self._rows(f"{_WAITING} ORDER BY issued_at DESC LIMIT ?", state, since, limit)

    def count_waiting(self, state: State, since: float) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM incidents {_WAITING}", [state, since]).fetchone()[0])

    def of_stream(self, stream_id: str, since: float, limit: int) -> list[Row]:
        where = "stream_id = ? AND issued_at >= ?"
        return self._rows(f"INDEXED BY by_stream WHERE {where} ORDER BY opened_at DESC LIMIT ?", stream_id, since, limit)

    def _rows(self, rest: str, *values: object) -> list[Row]:
        return list(map(Row._make, self._db.execute(f"SELECT {', '.join(Row._fields)} FROM incidents {rest}", values)))

    def _write(self, statement: str, *values: object) -> None:
        # Never committed: nothing else reads the database, and nothing of it should last.
        self.version += bool(self._db.execute(statement, values).rowcount)
