"""Finds the nearest real and fake exemplars, and takes their vote."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from workers.bank.entries import Entry
from workers.models.manifest import SynthesisEmbedding

NEIGHBOURS = 5
"""Of each label."""

Whiten = Callable[[Samples], Samples]


class Neighbour(NamedTuple):
    entry: Entry
    similarity: float


class ExemplarIndex:
    def __init__(self, entries: Sequence[Entry], whiten: Whiten, embedding: SynthesisEmbedding) -> None:
        """Every entry has been encoded, and all by one network."""
        encodings = [entry.encoding for entry in entries if entry.encoding]
        self.entries, self._whiten, self._embedding = entries, whiten, embedding
        self._points = whiten(np.array([encoding.embedding for encoding in encodings], np.float32))
        self._fake = np.array([entry.label == "fake" for entry in entries])
        self._groups = np.array([entry.group for entry in entries])
        log_odds = np.array([one.llr for one in encodings]) * embedding.exemplar_saturation
        self._errors = self._fake - (0.5 + 0.5 * np.tanh(log_odds / 2))

    def nearest(self, embedding: Samples, without: str | None = None) -> list[Neighbour]:
        rows, similarities = self._search(embedding[None], without)
        found = [
            Neighbour(self.entries[row], round(float(similarity), 3))
            for row, similarity in zip(rows[0], similarities[0], strict=True)
            if similarity > -np.inf
        ]
        return sorted(found, key=lambda neighbour: -neighbour.similarity)

    def vote(self, embeddings: Samples, without: str | None = None) -> NDArray[np.float64]:
        """From -1 to 1: how far the expert fell short on the neighbours. With none near, it is about 0.

        Voting on the expert's errors, not on labels, adds only what the expert does not know, and needs no fakes.
        """
        rows, similarities = self._search(embeddings, without)
        weights = np.exp((similarities.astype(np.float64) - self._embedding.near) / self._embedding.softness)
        return np.asarray((weights * self._errors[rows]).sum(axis=1) / (weights.sum(axis=1) + 1))

    def _search(self, embeddings: Samples, without: str | None) -> tuple[NDArray[np.intp], Samples]:
        similarities = self._whiten(embeddings) @ self._points.T
        if without is not None:
            similarities[:, self._groups == without] = -np.inf
        found = []
        for members in (np.flatnonzero(~self._fake), np.flatnonzero(self._fake)):
            if count := min(NEIGHBOURS, len(members)):
                found.append(members[np.argpartition(similarities[:, members], -count, axis=1)[:, -count:]])
        rows = np.concatenate(found, axis=1)
        return rows, np.take_along_axis(similarities, rows, axis=1)
