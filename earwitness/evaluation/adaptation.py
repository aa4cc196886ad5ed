"""What adapting on some of a list does to the error on the rest, and what the router flags. Nothing is stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from pydantic import BaseModel

from earwitness.adaptation.examples import Example
from earwitness.adaptation.proposal import Measured, propose
from earwitness.evaluation import metrics
from earwitness.evaluation.adaptation_splits import Split, splits
from earwitness.stages import Stages
from earwitness_core.errors import InputError
from earwitness_core.vocabulary import Content
from workers.bank.entries import Entry
from workers.bank.index import Floats


class RouterReport(BaseModel):
    flagged: float
    error_on_flagged: float | None
    error_on_others: float | None
    """The shares on the wrong side of a score of 0.5."""


class AdaptationReport(BaseModel):
    content: Content
    recordings: int
    eer: dict[str, dict[str, float]]
    """By the audio given and measured, then by system; the mean over the draws."""
    router: RouterReport


def measure_adaptation(stages: Stages, content: Content, recordings: Sequence[list[Example]]) -> AdaptationReport:
    examples = [example for pieces in recordings for example in pieces]
    owners = np.repeat(np.arange(len(recordings)), [len(pieces) for pieces in recordings])
    fake = np.array([entry.label == "fake" for entry, _ in examples])
    flagged = np.array([stages.router.span_out_of_distribution(one.embeddings, one.llrs) for _, one in examples])
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for split in splits([pieces[0].entry for pieces in recordings]):
        split = Split(split.name, split.given[owners], split.measured[owners])
        if all(0 < fake[rows].sum() < rows.sum() for rows in (split.given, split.measured)):
            for system, log_odds in _systems(stages, content, examples, flagged, split):
                rates[split.name][system].append(metrics.equal_error_rate(fake[split.measured], log_odds))
    if not rates:
        raise InputError(f"measuring adaptation needs more real and fake {content}")
    wrong = np.array([scores.llrs.mean() > 0 for _, scores in examples]) != fake
    on_flagged, on_others = (float(wrong[rows].mean()) if rows.any() else None for rows in (flagged, ~flagged))
    return AdaptationReport(
        content=content,
        recordings=len(recordings),
        eer={name: {system: float(np.mean(draws)) for system, draws in row.items()} for name, row in rates.items()},
        router=RouterReport(flagged=flagged.mean(), error_on_flagged=on_flagged, error_on_others=on_others),
    )


def _systems(
    stages: Stages, content: Content, examples: Sequence[Example], flagged: metrics.Truth, split: Split
) -> Iterator[tuple[str, Floats]]:
    half_weight_s, bank = stages.manifest.half_weight_s, stages.bank
    chosen = list(compress(examples, split.given))
    pieces = [scores for _, scores in compress(examples, split.measured)]
    ends = np.cumsum([len(one.llrs) for one in pieces])[:-1]
    embeddings, llrs = np.concatenate([one.embeddings for one in pieces]), np.concatenate([one.llrs for one in pieces])

    def measure(entries: Sequence[Entry], opinions: Floats = llrs) -> Measured:
        index = bank.index(entries, content)
        assert index is not None
        votes = [float(own.mean()) for own in np.split(index.vote(embeddings, opinions), ends)]
        return Measured.of(pieces, votes, half_weight_s)

    measured = measure([one.entry for one in chosen])
    alone = measured.llrs * measured.shrink
    yield "expert alone", alone
    yield "exemplars alone", measure([_without_opinion(one.entry) for one in chosen], 0 * llrs).votes
    yield "routed", np.where(flagged[split.measured], measured.log_odds(bank.default_weights), alone)
    for name, own in (
        ("adapted", chosen),
        ("adapted on real only", [one for one in chosen if one.entry.label == "real"]),
    ):
        proposal = propose(bank, content, own, half_weight_s)
        yield name, measure([one.entry for one in own]).log_odds(proposal.weights) if proposal.is_better else alone


def _without_opinion(entry: Entry) -> Entry:
    """An exemplar votes on the expert's error, which is its label when the expert is silent."""
    return entry.model_copy(update={"encoding": entry.encoding and entry.encoding.model_copy(update={"llr": 0})})
