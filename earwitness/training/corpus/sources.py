"""The public repositories that the corpus comes from, and the rules that label their files."""

import hashlib
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from earwitness_core.errors import InputError, describe_invalid
from earwitness_core.vocabulary import Content

BUNDLED_SOURCES = Path(__file__).with_name("sources.jsonl")


class Tags(BaseModel):
    """Manifest columns that describe a file. Each may hold groups of its rule's pattern, such as `\\1`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    channel: Literal["", "call", "voip", "meeting", "radio", "enhanced", "studio"] = ""
    language: str = ""
    sex: str = ""
    age: str = ""


class Quota(BaseModel):
    """The most that a source gives for each content and label."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    clips: NonNegativeInt = 0
    streams: NonNegativeInt = 0
    stream_s: int = Field(40, ge=20)


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    match: re.Pattern[str]
    label: Literal["real", "fake", "skip"]
    domain: Content = "speech"
    kind: str = "recording"
    generator: str = ""
    channel: int | None = Field(None, exclude_if=lambda channel: channel is None)
    """The one channel to take, where the others hold something else."""
    tags: Tags = Tags()


class PublicSource(BaseModel):
    source: Annotated[str, Field(pattern=r"^\w[\w-]*/[\w.-]+$")]
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    split: Literal["train", "dev", "test"]
    licence: str
    speaker: re.Pattern[str] | None = None
    """Its groups, found in a path, name one speaker or synthetic voice."""
    speaker_tables: re.Pattern[str] | None = Field(None, exclude_if=lambda tables: tables is None)
    """Finds the tables, in Common Voice's format, that give each file's speaker. Files they omit are left out."""
    quota: Quota | None = Field(None, exclude_if=lambda quota: quota is None)
    shorten_pauses: bool = Field(False, exclude_if=lambda shorten: not shorten)
    """For one leg of a call, which is silent while the other party speaks."""
    basis: str = ""
    """What in the repository supports the labels."""
    rules: list[Rule]

    @property
    def folder_name(self) -> str:
        return self.source.replace("/", "+")

    @property
    def digest(self) -> str:
        """Changes with whatever decides the audio or its labels, so that stale ones are never reused."""
        decisive = self.model_dump_json(exclude={"basis": True, "rules": {"__all__": {"tags"}}})
        return hashlib.sha256(decisive.encode()).hexdigest()[:8]

    def rule_for(self, path: str) -> Rule | None:
        """The first rule that matches, with groups such as `\\1` filled into its generator's name."""
        for rule in self.rules:
            if found := rule.match.search(path):
                generator = found.expand(rule.generator).lower()
                tags = rule.tags.model_copy(update={name: found.expand(tag).lower() for name, tag in rule.tags})
                return None if rule.label == "skip" else rule.model_copy(update={"generator": generator, "tags": tags})
        return None

    def speaker_of(self, path: str) -> str | None:
        found = self.speaker.search(path) if self.speaker else None
        return "-".join(group or "" for group in found.groups()) if found else None


def read_sources(path: Path = BUNDLED_SOURCES) -> list[PublicSource]:
    sources = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            sources += [PublicSource.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {describe_invalid(error)}") from error
    return sources


@dataclass(frozen=True)
class Repository:
    """One commit, read straight from git's objects: nothing in it is checked out or run."""

    path: Path
    commit: str

    def blobs(self) -> dict[str, str]:
        """Object id by file path."""
        listing = _git(self.path, "ls-tree", "-r", "-z", self.commit).decode(errors="replace")
        entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry)
        return {name: details.split()[2] for details, name in entries}

    def read(self, blob: str) -> bytes:
        return _git(self.path, "cat-file", "blob", blob)


@contextmanager
def open_repository(source: PublicSource, clones: Path | None) -> Iterator[Repository]:
    """From `clones`/owner+name when a folder of clones is given, and from GitHub otherwise."""
    if clones is not None:
        if not (clones / source.folder_name).is_dir():
            raise InputError(f"there is no clone at {clones / source.folder_name}")
        yield Repository(clones / source.folder_name, source.commit)
        return
    with TemporaryDirectory() as folder:
        _git(Path(folder), "init", "--bare")
        _git(Path(folder), "fetch", "--depth=1", f"https://github.com/{source.source}.git", source.commit)
        yield Repository(Path(folder), source.commit)


def _git(folder: Path, *arguments: str) -> bytes:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise InputError(f"git {arguments[0]} failed: {reason}")
    return done.stdout
