"""The kNN router: whether the expert is likely to be wrong about some audio."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import faiss
import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from workers.models.manifest import SynthesisEmbedding

REFERENCE_FILE = "reference.npz"
NEIGHBOURS = 5
"""Distance is measured to the last of these."""
_JURORS, _DISSENT = 15, 0.6
_FAR_PERCENTILE = 99
_WHITENING_FLOOR = 1e-4


class Router:
    """Audio is out of distribution if most held-out recordings like it have the label that the expert denies it,
    or if none is like it. For a detector without a synthesis embedding, nothing is.
    """

    def __init__(self, model_dir: Path, embedding: SynthesisEmbedding | None) -> None:
        self._index: faiss.Index | None = None
        if embedding is None:
            return
        self._whitening_power = embedding.whitening_power
        try:
            with np.load(model_dir / REFERENCE_FILE) as stored:
                self._reference, self._threshold = stored["embeddings"].astype(np.float32), float(stored["threshold"])
                # A reference without labels judges by distance alone.
                self._fake, self._sources = stored.get("fake"), stored.get("sources", np.array([], str))
        except (OSError, KeyError, ValueError, BadZipFile) as error:
            raise ModelError(f"{model_dir / REFERENCE_FILE} cannot be loaded: {error}") from error
        self._index = _index_of(self._reference)

    def out_of_distribution(
        self, embeddings: Samples, llrs: NDArray[np.float64], without: str | None = None
    ) -> NDArray[np.bool_]:
        """Of each window, with the expert's score for it. The source `without` has no say."""
        if self._index is None:
            return np.zeros(len(embeddings), bool)
        distances, rows = _search(self._index, embeddings, None if without is None else self._sources == without)
        flags: NDArray[np.bool_] = distances > self._threshold
        if self._fake is not None:
            dissenters = (self._fake[rows] != (llrs > 0)[:, None]) & (rows >= 0)
            flags |= dissenters.sum(axis=1) >= _DISSENT * _JURORS
        return flags

    def span_out_of_distribution(self, embeddings: Samples, llrs: NDArray[np.float64]) -> bool:
        """Of the windows together, which is surer than any one of them."""
        return bool(self.out_of_distribution(_centre(embeddings)[None], llrs.mean(keepdims=True))[0])

    def whiten(self, embeddings: Samples) -> Samples:
        """Unit vectors for comparing with exemplars. Raw embeddings vary mostly with the expert's own opinion."""
        mean, transform = self._whitening
        return _unit((embeddings - mean) @ transform)

    @cached_property
    def _whitening(self) -> tuple[Samples, Samples]:
        variances, axes = np.linalg.eigh(np.cov(self._reference.T))
        scales = (variances.clip(0) + _WHITENING_FLOOR) ** -self._whitening_power
        return self._reference.mean(axis=0), (axes * scales).astype(np.float32)


def _centre(embeddings: Samples) -> Samples:
    return _unit(embeddings.mean(axis=0))


def write_reference(model_dir: Path, windows: Sequence[Samples], fake: Sequence[bool], sources: Sequence[str]) -> None:
    """`windows` has the embeddings of each recording. The network must not have been trained on any of them."""
    stored, names = np.array([_centre(one) for one in windows], np.float16), np.array(sources)
    index = _index_of(stored)
    # Recordings of one source are far closer to each other than new audio will be.
    distances = [_search(index, own, names == source)[0] for own, source in zip(windows, sources, strict=True)]
    threshold = np.percentile(np.concatenate(distances), _FAR_PERCENTILE)
    np.savez_compressed(model_dir / REFERENCE_FILE, embeddings=stored, threshold=threshold, fake=fake, sources=names)


def _unit(points: Samples) -> Samples:
    return np.asarray(points / (np.linalg.norm(points, axis=-1, keepdims=True) + 1e-9), np.float32)


def _index_of(embeddings: np.ndarray) -> faiss.Index:
    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatIP(embeddings.shape[1])
    index.add(embeddings.astype(np.float32))
    return index


def _search(
    index: faiss.Index, embeddings: Samples, left_out: NDArray[np.bool_] | None
) -> tuple[Samples, NDArray[np.int64]]:
    """The cosine distance of each unit vector, and its jurors' rows, which are -1 where there are too few."""
    options = None
    if left_out is not None:
        others = faiss.IDSelectorNot(faiss.IDSelectorBatch(np.flatnonzero(left_out)))
        options = faiss.SearchParameters(sel=others)  # type: ignore[call-arg]
    similarities, rows = index.search(embeddings, _JURORS, params=options)
    return 1 - similarities[:, NEIGHBOURS - 1].clip(-1), rows
