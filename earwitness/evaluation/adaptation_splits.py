"""The ways in which a list is divided into recordings to adapt on and recordings to measure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from earwitness.evaluation.metrics import Truth
from workers.bank.entries import Entry

_FOLDS = 5
_GIVEN_PER_LABEL, _LEAST_PER_LABEL = 10, 15
_SITES, _SOURCES_PER_LABEL = 60, 3


class Split(NamedTuple):
    name: str
    given: Truth
    measured: Truth


def splits(recordings: Sequence[Entry]) -> Iterator[Split]:
    rng, fake = np.random.default_rng(0), np.array([one.label == "fake" for one in recordings])
    sources, generators = (np.array([getattr(one, name) for one in recordings]) for name in ("source", "generator"))
    yield from _fifths(fake, sources, generators, rng)
    yield from _sites(fake, sources, rng)


def _fifths(fake: Truth, sources: np.ndarray, generators: np.ndarray, rng: np.random.Generator) -> Iterator[Split]:
    folds, paired = rng.permutation(len(fake)) % _FOLDS, np.isin(sources, np.intersect1d(sources[fake], sources[~fake]))
    unseen = fake & np.isin(generators, rng.permutation(np.unique(generators[fake]))[::2])
    for given in (folds == fold for fold in range(_FOLDS)):
        yield Split("all", given, ~given)
        yield Split("sources with both labels", given, ~given & paired)
        yield Split("generators held out", given & ~unseen, ~given & (unseen | ~fake))


def _sites(fake: Truth, sources: np.ndarray, rng: np.random.Generator) -> Iterator[Split]:
    """A site is one source with both labels, or three of real speech and three of fakes."""

    def twenty_of(site: Truth) -> Truth:
        given = np.zeros(len(fake), bool)
        for rows in (site & fake, site & ~fake):
            given[rng.choice(np.flatnonzero(rows), _GIVEN_PER_LABEL, replace=False)] = True
        return given

    def large(rows: Truth) -> np.ndarray:
        names, counts = np.unique(sources[rows], return_counts=True)
        return np.asarray(names[counts >= _LEAST_PER_LABEL])

    for name in np.resize(paired, _SITES) if len(paired := np.intersect1d(large(fake), large(~fake))) else ():
        yield Split("20 of one source", given := twenty_of(sources == name), (sources == name) & ~given)
    if len(large(~fake)) >= _SOURCES_PER_LABEL and len(large(fake)) >= 2 * _SOURCES_PER_LABEL:
        for _ in range(_SITES):
            callers = ~fake & np.isin(sources, rng.permutation(large(~fake))[:_SOURCES_PER_LABEL])
            drawn = rng.permutation(large(fake))[: 2 * _SOURCES_PER_LABEL].reshape(2, -1)
            known, new = (fake & np.isin(sources, names) for names in drawn)
            given = twenty_of(callers | known)
            yield Split("20 of six sources", given, (callers | known) & ~given)
            yield Split("the same, against other fakes", given, (callers | new) & ~given)
