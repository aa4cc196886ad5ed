"""What adapting on a fifth of a list does to the error on the rest. Nothing is stored."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel

from earwitness.adaptation.examples import Example
from earwitness.adaptation.proposal import Measured, propose
from earwitness.evaluation import metrics
from earwitness.stages import Stages
from earwitness_core.errors import InputError
from earwitness_core.vocabulary import Content
from workers.bank.entries import Entry
from workers.bank.exemplars import Floats

_FOLDS = 5


class AdaptationReport(BaseModel):
    content: Content
    recordings: int
    eer: dict[str, dict[str, float]]
    """By the audio measured, then by system; the mean over the five choices of the fifth."""


def measure_adaptation(stages: Stages, content: Content, recordings: Sequence[list[Example]]) -> AdaptationReport:
    rng = np.random.default_rng(0)
    examples = [example for pieces in recordings for example in pieces]
    folds = np.repeat(rng.permutation(len(recordings)) % _FOLDS, [len(pieces) for pieces in recordings])
    fake = np.array([entry.label == "fake" for entry, _ in examples])
    sources, generators = (
        np.array([getattr(entry, name) for entry, _ in examples]) for name in ("source", "generator")
    )
    paired = np.isin(sources, np.intersect1d(sources[fake], sources[~fake]))
    unseen = fake & np.isin(generators, rng.permutation(np.unique(generators[fake]))[::2])
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def record(name: str, scores: dict[str, Floats], rows: metrics.Truth) -> None:
        if 0 < fake[rows].sum() < rows.sum():
            for system, log_odds in scores.items():
                rates[name][system].append(metrics.equal_error_rate(fake[rows], log_odds[rows]))

    for fold in range(_FOLDS):
        given = folds == fold
        if 0 < fake[given].sum() < given.sum():
            scores = _systems(stages, content, examples, given)
            record("all", scores, ~given)
            record("sources with both labels", scores, ~given & paired)
        if (given & fake & ~unseen).any() and (given & ~fake).any():
            record(
                "generators held out", _systems(stages, content, examples, given & ~unseen), ~given & (unseen | ~fake)
            )
    if not rates:
        raise InputError(f"measuring adaptation needs more real and fake {content}")
    means = {name: {system: float(np.mean(five)) for system, five in row.items()} for name, row in rates.items()}
    return AdaptationReport(content=content, recordings=len(recordings), eer=means)


def _systems(stages: Stages, content: Content, examples: Sequence[Example], given: metrics.Truth) -> dict[str, Floats]:
    half_weight_s, pieces = stages.manifest.half_weight_s, [scores for _, scores in examples]
    chosen = [example for example, is_given in zip(examples, given, strict=True) if is_given]
    real = [example for example in chosen if example.entry.label == "real"]

    def measure(entries: Sequence[Entry], counts: Callable[[np.ndarray], np.ndarray | bool]) -> Measured:
        index = stages.bank.index(entries, content)
        assert index is not None
        votes = [float((index.vote(one.embeddings) * counts(one.embeddings)).mean()) for one in pieces]
        return Measured.of(pieces, votes, half_weight_s)

    def adapted(own: Sequence[Example]) -> Floats:
        proposal, measured = (
            propose(stages.bank, content, own, half_weight_s),
            measure([one.entry for one in own], _all),
        )
        return measured.log_odds(proposal.weights) if proposal.is_better else measured.llrs * measured.shrink

    routed = measure([one.entry for one in chosen], stages.router.out_of_distribution)
    return {
        "expert alone": routed.llrs * routed.shrink,
        "exemplars alone": measure([_without_opinion(one.entry) for one in chosen], _all).votes,
        "routed": routed.log_odds(stages.bank.default_weights),
        "adapted": adapted(chosen),
        "adapted on real only": adapted(real),
    }


def _all(_: np.ndarray) -> bool:
    return True


def _without_opinion(entry: Entry) -> Entry:
    """An exemplar votes on the expert's error, which is its label when the expert is silent."""
    return entry.model_copy(update={"encoding": entry.encoding and entry.encoding.model_copy(update={"llr": 0})})
