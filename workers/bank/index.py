"""Finds the nearest real and fake exemplars, and takes their vote."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from workers.bank.comparator import Neighbourhood, neighbourhood, pulls
from workers.bank.entries import Entry
from workers.models.manifest import SynthesisEmbedding

NEIGHBOURS = 5
"""Of each label."""

Floats = NDArray[np.float64]
Whiten = Callable[[Samples], Samples]


class Neighbour(NamedTuple):
    entry: Entry
    similarity: float


class Voter(NamedTuple):
    neighbour: Neighbour
    pull: float


class ExemplarIndex:
    def __init__(self, entries: Sequence[Entry], whiten: Whiten, embedding: SynthesisEmbedding) -> None:
        """Every entry has been encoded, and all by one network."""
        encodings = [entry.encoding for entry in entries if entry.encoding]
        self.entries, self._whiten, self._embedding = entries, whiten, embedding
        self._points = whiten(np.array([encoding.embedding for encoding in encodings], np.float32))
        self._llrs = np.array([encoding.llr for encoding in encodings])
        self._groups = np.array([entry.group for entry in entries])
        self._by_label = [np.flatnonzero([entry.label == label for entry in entries]) for label in ("real", "fake")]
        # The network has learned from speech alone.
        learned = embedding.comparator if all(entry.content == "speech" for entry in entries) else []
        self._layers = [(np.array(layer.weights), np.array(layer.biases)) for layer in learned]

    def nearest(self, embedding: Samples, without: str | None = None) -> list[Neighbour]:
        rows, similarities = self._search(embedding[None], without)
        found = [
            Neighbour(self.entries[row], round(float(similarity), 3))
            for row, similarity in zip(rows.ravel().tolist(), similarities.flat, strict=True)
            if similarity > -np.inf
        ]
        return sorted(found, key=lambda neighbour: -neighbour.similarity)

    def vote(self, embeddings: Samples, llrs: Floats, without: str | None = None) -> Floats:
        """For each window, with the expert's score for it: from -1 to 1, and about 0 with no exemplar near."""
        return np.asarray(pulls(self._layers, self.around(embeddings, llrs, without)[1]).sum(axis=(1, 2)))

    def voters(self, embeddings: Samples, llrs: Floats) -> list[Voter]:
        """Their pulls add up to the windows' mean vote."""
        rows, found = self.around(embeddings, llrs)
        totals = np.bincount(rows.ravel(), pulls(self._layers, found).ravel()) / len(embeddings)
        middle = self._whiten(embeddings.mean(axis=0))
        return [
            Voter(Neighbour(self.entries[row], round(float(self._points[row] @ middle), 3)), float(totals[row]))
            for row in np.flatnonzero(totals).tolist()
        ]

    def around(
        self, embeddings: Samples, llrs: Floats, without: str | None = None
    ) -> tuple[NDArray[np.intp], Neighbourhood]:
        rows, similarities = self._search(embeddings, without)
        return rows, neighbourhood(similarities, self._llrs[rows], llrs, self._embedding)

    def _search(self, embeddings: Samples, without: str | None) -> tuple[NDArray[np.intp], Floats]:
        """Both of shape (windows, 2, NEIGHBOURS). A place that no exemplar fills has a similarity of -inf."""
        similarities = self._whiten(embeddings) @ self._points.T
        if without is not None:
            similarities[:, self._groups == without] = -np.inf
        shape = len(embeddings), len(self._by_label), NEIGHBOURS
        rows, found = np.zeros(shape, np.intp), np.full(shape, -np.inf)
        for side, members in enumerate(self._by_label):
            if count := min(NEIGHBOURS, len(members)):
                rows[:, side, :count] = members[np.argpartition(similarities[:, members], -count, axis=1)[:, -count:]]
                found[:, side, :count] = np.take_along_axis(similarities, rows[:, side, :count], axis=1)
        return rows, found
