"""Trains the comparator in episodes. Each is a made-up site of held-out sources, with exemplars and later calls."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from earwitness.training.corpus.channels import Rng
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import Samples
from workers.bank.comparator import Layers, Neighbourhood, pulls
from workers.bank.entries import Encoding, Entry
from workers.bank.index import ExemplarIndex, Floats, Whiten
from workers.models.manifest import COMPARATOR_INPUTS, Layer, Manifest, SynthesisEmbedding

_WIDTHS = (COMPARATOR_INPUTS, 24, 24, 2)
_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 128, 0.004, 0.05
_WINDOWS, _QUERIES = 4, 4
_SOURCES, _EXEMPLARS = (1, 2, 3, 5, 10), (1, 3, 10, 10, 30)
_LABELS_GIVEN = [(False, True)] * 4 + [(False,)] * 2 + [(True,)]
_PAIRED, _REVIEWED, _STRANGERS, _REPLAYED = 0.25, 0.2, 0.25, 0.05
"""The shares of sites whose labels come from one source, or that label only what scored highest; of callers from
elsewhere; and of calls that repeat an exemplar."""
_LEAST_RECORDINGS, _LEAST_SOURCES = 4, 5


class Heard(NamedTuple):
    """One recording through one channel. The arrays have a row for each window that its label is about."""

    recording: Recording
    narrow: bool
    llrs: Floats
    embeddings: Samples


class _Query(NamedTuple):
    found: Neighbourhood
    llrs: Floats
    fake: bool


class _Sites:
    def __init__(self, heard: Sequence[Heard], whiten: Whiten, embedding: SynthesisEmbedding) -> None:
        self._heard, self._whiten, self._embedding = heard, whiten, embedding
        self._entries = [_as_exemplar(place, one) for place, one in enumerate(heard)]
        pools: dict[tuple[bool, bool], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._versions: dict[Recording, list[int]] = defaultdict(list)
        for place, one in enumerate(heard):
            pools[one.narrow, one.recording.is_fake][one.recording.source].append(place)
            self._versions[one.recording].append(place)
        self._pools = {
            (narrow, fake): {name: own for name, own in pools[narrow, fake].items() if len(own) >= _LEAST_RECORDINGS}
            for narrow in (False, True)
            for fake in (False, True)
        }

    @property
    def are_enough(self) -> bool:
        return min(map(len, self._pools.values())) >= _LEAST_SOURCES

    def episode(self, rng: Rng) -> list[_Query]:
        narrow, count, size = bool(rng.integers(2)), rng.choice(_SOURCES), rng.choice(_EXEMPLARS)
        paired = sorted(self._pools[narrow, False].keys() & self._pools[narrow, True].keys())
        shared = [rng.choice(paired)] if paired and rng.random() < _PAIRED else []
        labels, is_reviewed = _LABELS_GIVEN[rng.integers(len(_LABELS_GIVEN))], rng.random() < _REVIEWED
        given, asked = list[int](), list[int]()
        for fake in (False, True):
            pool = self._pools[narrow, fake]
            names = shared or sorted(set(rng.choice(list(pool), count)))
            members = rng.permutation([place for name in names for place in pool[name]]).tolist()
            later, known = members[: min(_QUERIES, len(members) // 2)], members[min(_QUERIES, len(members) // 2) :]
            if is_reviewed:
                known = sorted(known, key=lambda place: -self._heard[place].llrs.mean())[: max(1, len(known) // 4)]
            if rng.random() < _STRANGERS:
                later = [rng.choice(pool[name]) for name in rng.choice(list(pool), _QUERIES)]
            if fake in labels:
                given += known[:size]
                if rng.random() < _REPLAYED * _QUERIES:
                    later[0] = rng.choice(self._versions[self._heard[known[0]].recording])
            asked += np.resize(later, _QUERIES).tolist()
        index = ExemplarIndex([self._entries[place] for place in given], self._whiten, self._embedding)
        return [_query(index, self._heard[place]) for place in asked]


def fit_comparator(
    heard: Sequence[Heard], whiten: Whiten, manifest: Manifest, episodes: int, steps: int = 1200
) -> list[Layer]:
    """No layers if there are too few sources of speech to learn from, so that exemplars vote by similarity alone."""
    embedding, rng = manifest.synthesis_embedding, np.random.default_rng(0)
    assert embedding is not None
    sites = _Sites([one for one in heard if one.recording.domain == "speech"], whiten, embedding)
    if not (episodes and sites.are_enough):
        return []
    found, llrs, fake = zip(*(query for _ in range(episodes) for query in sites.episode(rng)), strict=True)
    *columns, llrs_of, fake_of = (
        torch.from_numpy(np.array(column, np.float32)) for column in (*zip(*found, strict=True), llrs, fake)
    )
    torch.manual_seed(0)
    layers = [(torch.randn(*shape) / shape[0] ** 0.5, torch.zeros(shape[1])) for shape in pairwise(_WIDTHS)]
    layers[-1][0].zero_()  # so that it starts as the vote by similarity
    parameters = [part.requires_grad_() for layer in layers for part in layer]
    optimiser = torch.optim.AdamW(parameters, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    shrink = manifest.log_odds(1, _WINDOWS * manifest.hop_s)
    for rows in torch.randint(len(fake), (steps, _BATCH)):
        batch = Neighbourhood(*(cast(np.ndarray, column[rows]) for column in columns))
        votes = cast(torch.Tensor, pulls(cast(Layers, layers), batch)).sum((2, 3))
        log_odds = (llrs_of[rows] + embedding.default_vote * votes).mean(1) * shrink
        optimiser.zero_grad()
        torch.autograd.backward(binary_cross_entropy_with_logits(log_odds, fake_of[rows]))
        optimiser.step()
        schedule.step()
    rounded = ([part.detach().double().round(decimals=3).tolist() for part in layer] for layer in layers)
    return [Layer(weights=weights, biases=biases) for weights, biases in rounded]


def _as_exemplar(place: int, heard: Heard) -> Entry:
    encoding = Encoding(encoder="", embedding=heard.embeddings.mean(axis=0).tolist(), llr=heard.llrs.mean())
    return Entry(exemplar_id=str(place), label="fake" if heard.recording.is_fake else "real", encoding=encoding)


def _query(index: ExemplarIndex, heard: Heard) -> _Query:
    rows = np.arange(_WINDOWS) % len(heard.llrs)
    return _Query(index.around(heard.embeddings[rows], heard.llrs[rows])[1], heard.llrs[rows], heard.recording.is_fake)
