"""The kNN router: how far a clip is from what the experts were trained on."""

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
PERCENTILE = 95
_WHITENING_FLOOR = 1e-4


class Router:
    """For a detector without a synthesis embedding, it finds nothing out of distribution."""

    def __init__(self, model_dir: Path, embedding: SynthesisEmbedding | None) -> None:
        self._index: faiss.Index | None = None
        if embedding is None:
            return
        self._whitening_power = embedding.whitening_power
        try:
            with np.load(model_dir / REFERENCE_FILE) as stored:
                self._reference, self._threshold = stored["embeddings"].astype(np.float32), float(stored["threshold"])
        except (OSError, KeyError, ValueError, BadZipFile) as error:
            raise ModelError(f"{model_dir / REFERENCE_FILE} cannot be loaded: {error}") from error
        self._index = _index_of(self._reference)

    def out_of_distribution(self, embeddings: Samples) -> NDArray[np.bool_]:
        if self._index is None:
            return np.zeros(len(embeddings), bool)
        return _distances(self._index, embeddings) > self._threshold

    def whiten(self, embeddings: Samples) -> Samples:
        """Unit vectors for comparing with exemplars. Raw embeddings vary mostly with the expert's own opinion."""
        mean, transform = self._whitening
        points = (embeddings - mean) @ transform
        return np.asarray(points / (np.linalg.norm(points, axis=-1, keepdims=True) + 1e-9), np.float32)

    @cached_property
    def _whitening(self) -> tuple[Samples, Samples]:
        variances, axes = np.linalg.eigh(np.cov(self._reference.T))
        scales = (variances.clip(0) + _WHITENING_FLOOR) ** -self._whitening_power
        return self._reference.mean(axis=0), (axes * scales).astype(np.float32)


def write_reference(model_dir: Path, embeddings: Samples, unseen: Samples) -> None:
    """`unseen` must come from sources outside the reference: clips of one source are far closer to each other."""
    stored = embeddings.astype(np.float16)
    threshold = np.percentile(_distances(_index_of(stored), unseen), PERCENTILE)
    np.savez_compressed(model_dir / REFERENCE_FILE, embeddings=stored, threshold=threshold)


def _index_of(embeddings: np.ndarray) -> faiss.Index:
    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatIP(embeddings.shape[1])
    index.add(embeddings.astype(np.float32))
    return index


def _distances(index: faiss.Index, embeddings: Samples) -> Samples:
    """Cosine distance to the k-th neighbour; embeddings have unit length."""
    return np.asarray(1 - index.search(embeddings, NEIGHBOURS)[0][:, -1])
