"""A bank on disk, as one SQLite file in a folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from earwitness_core.errors import MessageError, ModelError
from earwitness_core.places import state_folder
from earwitness_core.settings import BankSettings
from workers.bank.entries import Entry, History
from workers.models.files import BUNDLED_MODEL_DIR

_FILE = "bank.sqlite"
_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS exemplars (id TEXT PRIMARY KEY, header BLOB NOT NULL, pcm BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS history (id INTEGER PRIMARY KEY CHECK (id = 1), value BLOB NOT NULL);
"""


class BankFolder:
    """Reading a bank that does not exist finds nothing, and creates nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def entries(self, with_audio: bool = True) -> list[Entry]:
        return self._entries(f"SELECT header, {'pcm' if with_audio else 'zeroblob(0)'} FROM exemplars ORDER BY rowid")

    def get(self, exemplar_id: str) -> Entry | None:
        return next(iter(self._entries("SELECT header, pcm FROM exemplars WHERE id = ?", exemplar_id)), None)

    def history(self) -> History:
        with self._connection() as database:
            row = database.execute("SELECT value FROM history").fetchone()
            return History.decode(row[0]) if row else History()

    def put(self, *entries: Entry) -> None:
        rows = ((entry.exemplar_id, entry.model_dump_json().encode(), entry.pcm) for entry in entries)
        with self._connection(write=True) as database:
            database.executemany("INSERT OR REPLACE INTO exemplars VALUES (?, ?, ?)", rows)

    def delete(self, *exemplar_ids: str) -> None:
        with self._connection(write=True) as database:
            database.executemany("DELETE FROM exemplars WHERE id = ?", zip(exemplar_ids))

    def save_history(self, history: History) -> None:
        with self._connection(write=True) as database:
            database.execute("INSERT OR REPLACE INTO history VALUES (1, ?)", [history.encode()])

    def erase(self) -> None:
        (self.path / _FILE).unlink(missing_ok=True)

    def modified_ns(self) -> int:
        return (self.path / _FILE).stat().st_mtime_ns if (self.path / _FILE).exists() else 0

    def _entries(self, query: str, *values: str) -> list[Entry]:
        with self._connection() as database:
            return [Entry.decode(header + b"\n" + pcm) for header, pcm in database.execute(query, values)]

    @contextmanager
    def _connection(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        file = self.path / _FILE
        try:
            if write:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since it holds callers' audio
            stored = file.exists() and file.stat().st_size > 0
            address = f"{file.resolve().as_uri()}?mode={'rwc' if write else 'ro'}" if write or stored else ":memory:"
            with closing(sqlite3.connect(address, timeout=30, uri=True)) as database, database:
                if write or not stored:
                    database.executescript(_SCHEMA)
                yield database
        except (sqlite3.Error, OSError, MessageError) as error:
            raise ModelError(f"the exemplar bank {file} cannot be {'written' if write else 'read'}: {error}") from error


def bundled_folder() -> BankFolder:
    return BankFolder(BUNDLED_MODEL_DIR)


def site_folder(settings: BankSettings) -> BankFolder:
    return BankFolder(settings.dir or state_folder() / "bank")
