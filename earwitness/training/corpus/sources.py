"""The public repositories that the corpus comes from, and the rules that label their files."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from earwitness_core.errors import InputError, describe_invalid
from earwitness_core.vocabulary import Content
from streamer.media.files import AUDIO_SUFFIXES

BUNDLED_SOURCES = Path(__file__).with_name("sources.jsonl")


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    match: re.Pattern[str]
    label: Literal["real", "fake", "skip"]
    domain: Content = "speech"
    kind: str = "recording"
    generator: str = ""
    channel: int | None = Field(None, exclude_if=lambda channel: channel is None)
    """The one channel to take, where the others hold something else."""


class PublicSource(BaseModel):
    source: Annotated[str, Field(pattern=r"^\w[\w-]*/[\w.-]+$")]
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    split: Literal["train", "dev", "test"]
    licence: str
    speaker: re.Pattern[str] | None = None
    """Its groups, found in a path, name one speaker or synthetic voice."""
    rules: list[Rule]

    @property
    def folder_name(self) -> str:
        return self.source.replace("/", "+")

    def rule_for(self, path: str) -> Rule | None:
        """The first rule that matches, with groups such as `\\1` filled into its generator's name."""
        for rule in self.rules:
            if found := rule.match.search(path):
                generator = found.expand(rule.generator).lower()
                return None if rule.label == "skip" else rule.model_copy(update={"generator": generator})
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

    def audio_blobs(self) -> dict[str, str]:
        """Object id by file path."""
        listing = _git(self.path, "ls-tree", "-r", "-z", self.commit).decode(errors="replace")
        entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry)
        return {
            name: details.split()[2]
            for details, name in entries
            if PurePosixPath(name).suffix.lower() in AUDIO_SUFFIXES
        }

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
