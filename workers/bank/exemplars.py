"""The bank as the stages use it: the bundled exemplars, the site's folder and those shared through NATS."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earwitness_core.audio import Samples, from_pcm16
from earwitness_core.errors import ModelError
from earwitness_core.settings import BankSettings
from earwitness_core.vocabulary import CONTENTS, Content
from workers.bank.entries import Adaptation, Encoding, Entry, History, Weights
from workers.bank.folder import BankFolder, bundled_folder, site_folder
from workers.bank.index import ExemplarIndex, Floats, Neighbour, Voter
from workers.bank.replays import Piece, Replays, with_pieces
from workers.models.experts import Experts
from workers.models.router import Router


class PieceScores(NamedTuple):
    """A piece of audio, judged as one content. The arrays have a row for each window with signal."""

    llrs: Floats
    """The expert's, before any adaptation."""
    embeddings: Samples
    duration_s: float
    foreground_s: float
    """How much of that the content was the foreground."""


@dataclass(frozen=True)
class _Site:
    entries: list[Entry]
    indexes: dict[Content, ExemplarIndex]
    weights: dict[Content, Weights]


class ExemplarBank:
    """Readers need no lock, since an update replaces the site's state whole."""

    def __init__(
        self, experts: Experts, router: Router, model_dir: Path, settings: BankSettings, keep_audio: bool = False
    ) -> None:
        self._experts, self._router, self._settings, self._keep_audio = experts, router, settings, keep_audio
        self.encoder, self.folder, self._model_dir = experts.manifest.id, site_folder(settings), model_dir
        self._embedding = experts.manifest.synthesis_embedding
        self.default_weights = Weights(vote=self._embedding.default_vote if self._embedding else 0)
        self._own, self._own_history, self._own_modified_ns = list[Entry](), History(), -1
        self._shared, self._shared_history = list[Entry](), History()
        self._site, self.version, self._held_out = _Site([], {}, {}), 0, set[str]()
        self.replays = Replays([], experts.manifest.spans.typical_real_llr)
        self._searches: dict[tuple[Content, bool], tuple[_Site, ExemplarIndex | None]] = {}
        self.refresh()

    @property
    def site_entries(self) -> list[Entry]:
        return self._site.entries

    @property
    def is_stale(self) -> bool:
        return self.folder.modified_ns() != self._own_modified_ns

    def site_weights(self, content: Content) -> Weights:
        return self._site.weights.get(content, self.default_weights)

    @cached_property
    def bundled_entries(self) -> list[Entry]:
        return self._load(self._bundled_folder, store=False)

    def refresh(self) -> None:
        """Takes up changes to the site's folder, and erases what has outlived its retention."""
        if expired := [entry.exemplar_id for entry in self._own if entry.has_expired(self._settings)]:
            self.folder.delete(*expired)
        if (modified_ns := self.folder.modified_ns()) != self._own_modified_ns:
            self._own_modified_ns, self._own_history = modified_ns, self.folder.history()
            self._own = self._load(self.folder, store=True)
            self._rebuild()
            if any(entry.has_expired(self._settings) for entry in self._own):
                self.refresh()

    def share(self, entries: list[Entry], history: History) -> None:
        """Replaces the shared part. Each entry has been through `prepare`."""
        self._shared, self._shared_history = entries, history
        self._rebuild()

    def preview(self, entries: list[Entry], adaptation: Adaptation) -> None:
        """Scores from now on as if that adaptation had been stored."""
        self.share([*self._shared, *entries], History(adaptations=[*self._shared_history.adaptations, adaptation]))

    def hold_out(self, groups: set[str]) -> None:
        """The site's exemplars of these groups have no vote, until this is called again."""
        if groups != self._held_out:
            self._held_out = groups
            self._rebuild()

    def prepare(self, entry: Entry) -> Entry:
        entry = self.encode(entry)
        if entry.decision and not entry.heard:  # version 1
            entry = entry.model_copy(update={"heard": with_pieces([], [Piece(0, entry.pcm)])})
        return entry if self._keep_audio else entry.model_copy(update={"pcm": b""})

    def encode(self, entry: Entry) -> Entry:
        """An entry of another network's is embedded again from its audio. One without audio is left as it is."""
        if self._is_encoded(entry) or not entry.pcm or not self._embedding:
            return entry
        scores = self.score(from_pcm16(entry.pcm), entry.content)
        return entry.model_copy(update={"encoding": self.encoding(scores)}) if scores else entry

    def encoding(self, scores: PieceScores) -> Encoding:
        return Encoding(
            encoder=self.encoder,
            embedding=np.round(scores.embeddings.mean(axis=0).astype(np.float64), 4).tolist(),
            llr=round(float(scores.llrs.mean()), 3),
        )

    def score(self, audio: Samples, content: Content) -> PieceScores | None:
        """None for silence or tones."""
        if (scores := self._experts.score_recording(audio)) is None:
            return None
        column, hop_s = CONTENTS.index(content), self._experts.manifest.hop_s
        foreground_s = hop_s * int((scores.foreground == column).sum())
        return PieceScores(scores.llrs[:, column], scores.synthesis_embeddings, hop_s * len(scores.llrs), foreground_s)

    def index(self, entries: Sequence[Entry], content: Content) -> ExemplarIndex | None:
        members = [entry for entry in entries if entry.content == content and self._is_encoded(entry)]
        return ExemplarIndex(members, self._router.whiten, self._embedding) if members and self._embedding else None

    def adjust(self, llrs: Floats, embeddings: Samples) -> Floats:
        """The experts' scores, with the site's calibration and the vote of its exemplars."""
        site, adjusted = self._site, llrs.copy()
        for content, index in site.indexes.items():
            weights, column = site.weights.get(content, self.default_weights), CONTENTS.index(content)
            adjusted[:, column] = weights.combine(llrs[:, column], index.vote(embeddings, llrs[:, column]))
        return adjusted

    def site_voters(self, embeddings: Samples, llrs: Floats, content: Content) -> list[Voter]:
        """With what each added to the windows' mean score in `adjust`."""
        return _weighted(self._site.indexes.get(content), self.site_weights(content), embeddings, llrs)

    def bundled_voters(self, embeddings: Samples, llrs: Floats, content: Content) -> list[Voter]:
        """Their pulls are weighted by how they did on out-of-distribution audio of other sources."""
        return _weighted(self._bundled_indexes[content], self._bundled_weights.get(content), embeddings, llrs)

    def nearest(self, embedding: Samples, content: Content, playable: bool = False) -> list[Neighbour]:
        site, cached = self._site, self._searches.get((content, playable))
        if cached is None or cached[0] is not site:
            entries = {entry.exemplar_id: entry for entry in (*self.bundled_entries, *site.entries)}.values()
            cached = site, self.index([entry for entry in entries if entry.playable or not playable], content)
            self._searches[content, playable] = cached
        return cached[1].nearest(embedding) if cached[1] else []

    def allowed_voice(self, neighbours: Sequence[Neighbour]) -> str | None:
        """Only the very nearest counts, so that a closer exemplar of fraud outranks an allowed one."""
        if not neighbours or not self._embedding:
            return None
        entry, similarity = neighbours[0]
        is_allowed = entry.decision == "allowed" and similarity >= self._embedding.same_recording
        return entry.exemplar_id if is_allowed else None

    @cached_property
    def _bundled_folder(self) -> BankFolder:
        own = BankFolder(self._model_dir)
        return own if own.modified_ns() else bundled_folder()

    @cached_property
    def _bundled_indexes(self) -> dict[Content, ExemplarIndex | None]:
        return {content: self.index(self.bundled_entries, content) for content in CONTENTS}

    @cached_property
    def _bundled_weights(self) -> dict[Content, Weights]:
        return self._bundled_folder.history().weights(self.encoder)

    def _load(self, folder: BankFolder, store: bool) -> list[Entry]:
        entries = folder.entries(with_audio=self._keep_audio)
        stale = [place for place, entry in enumerate(entries) if entry.playable and not self._is_encoded(entry)]
        for place in stale:
            encoded = self.encode(folder.get(entries[place].exemplar_id) or entries[place])
            if store and self._is_encoded(encoded):
                with suppress(ModelError):  # a read-only bank is embedded again at each start
                    folder.put(encoded)
            entries[place] = self.prepare(encoded)
        return entries

    def _rebuild(self) -> None:
        entries = self._own_history.in_force(self._own) + self._shared_history.in_force(self._shared)
        voters = [entry for entry in entries if not entry.bundled and entry.group not in self._held_out]
        indexes = {content: index for content in CONTENTS if (index := self.index(voters, content))}
        weights = self._own_history.weights(self.encoder) | self._shared_history.weights(self.encoder)
        self._site = _Site(entries, indexes, weights)
        self.replays = Replays(entries, self._experts.manifest.spans.typical_real_llr, self.replays)
        self._searches.clear()  # or they would keep erased exemplars
        self.version += 1

    def _is_encoded(self, entry: Entry) -> bool:
        return entry.encoding is not None and entry.encoding.encoder == self.encoder


def _weighted(index: ExemplarIndex | None, weights: Weights | None, embeddings: Samples, llrs: Floats) -> list[Voter]:
    if not (index and weights and weights.vote):
        return []
    return [Voter(neighbour, weights.vote * pull) for neighbour, pull in index.voters(embeddings, llrs)]
