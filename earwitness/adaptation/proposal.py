"""Weighs an expert against a site's exemplars, and measures the result on audio held out of both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BaseModel

from earwitness.adaptation.examples import Example
from earwitness.evaluation import metrics
from earwitness.logistic import fit_logistic
from earwitness_core.vocabulary import Content
from workers.bank.entries import Entry, Weights
from workers.bank.exemplars import ExemplarBank, PieceScores
from workers.bank.index import ExemplarIndex, Floats
from workers.models.calibration import saturation

T = TypeVar("T")

LEAST_GROUPS = 5
_MOST_MEASURED = 2000
_STAND_INS = 300
_FOLDS = 5
_STAND_IN_S = 3
# Of the prior around the default expert weight, vote weight and bias.
_PRECISION = np.array([20.0, 0.5, 4.0])


class Accuracy(BaseModel):
    real_right: float | None
    fake_right: float | None
    """The shares on the right side of 0.5; None for a label that the site did not give."""
    stand_ins_right: float | None
    """The same for the audio from elsewhere that stands in for that label: what adapting costs on the other side."""
    eer: float | None
    log_loss_bits: float
    """With stand-ins for a missing label, so that calling everything real is no gain."""


class Proposal(BaseModel):
    content: Content
    real: int
    fake: int
    before: Accuracy
    after: Accuracy
    weights: Weights

    @property
    def is_better(self) -> bool:
        ranks_worse = None not in (self.before.eer, self.after.eer) and (self.after.eer or 0) > (self.before.eer or 0)
        return self.after.log_loss_bits <= self.before.log_loss_bits and not ranks_worse


class _Probe(NamedTuple):
    entry: Entry
    scores: PieceScores
    is_stand_in: bool


@dataclass(frozen=True)
class Measured:
    """One row for each piece of audio."""

    llrs: Floats
    votes: Floats
    shrink: Floats

    @classmethod
    def of(cls, pieces: Sequence[PieceScores], votes: Sequence[float], half_weight_s: float) -> Self:
        shrink = [saturation(scores.duration_s, half_weight_s) for scores in pieces]
        return cls(np.array([scores.llrs.mean() for scores in pieces]), np.array(votes), np.array(shrink))

    def log_odds(self, weights: Weights) -> Floats:
        return weights.combine(self.llrs, self.votes) * self.shrink


def propose(bank: ExemplarBank, content: Content, examples: Sequence[Example], half_weight_s: float) -> Proposal:
    """Each recording, or speaker if known, is scored without its own exemplars, by weights fitted on others."""
    new = [example.entry for example in examples]
    replaced = {entry.audio_digest for entry in new}
    earlier = [entry for entry in bank.site_entries if not entry.bundled]
    probes = [_Probe(*example, False) for example in sample(examples, _MOST_MEASURED)]
    for label in {"real", "fake"} - {entry.label for entry in new}:
        probes += _stand_ins(bank, content, label)
    fake, own = np.array([[probe.entry.label == "fake", not probe.is_stand_in] for probe in probes]).T

    def measure(entries: list[Entry]) -> Measured:
        index = bank.index(entries, content)
        return Measured.of([probe.scores for probe in probes], [_vote(index, probe) for probe in probes], half_weight_s)

    before = measure(earlier).log_odds(bank.site_weights(content))
    measured = measure([entry for entry in earlier if entry.audio_digest not in replaced] + new)
    folds = np.unique([probe.entry.group for probe in probes], return_inverse=True)[1] % _FOLDS
    after, bias_only = np.zeros(len(probes)), not own.all()
    for fold in range(_FOLDS):
        weights = fit_weights(measured, fake, folds != fold, bank.default_weights, bias_only)
        after[folds == fold] = measured.log_odds(weights)[folds == fold]
    return Proposal(
        content=content,
        real=sum(entry.label == "real" for entry in new),
        fake=sum(entry.label == "fake" for entry in new),
        before=_accuracy(before, fake, own),
        after=_accuracy(after, fake, own),
        weights=fit_weights(measured, fake, np.ones(len(fake), bool), bank.default_weights, bias_only),
    )


def fit_weights(
    measured: Measured, fake: metrics.Truth, rows: metrics.Truth, default: Weights, bias_only: bool
) -> Weights:
    """Logistic regression at even odds.

    Stand-ins come from elsewhere, so the vote would seem to tell them from the site's audio: they fit the bias alone,
    and never upwards, which would add false alarms.
    """
    design = (np.column_stack([measured.llrs, measured.votes, np.ones(len(fake))]) * measured.shrink[:, None])[rows]
    fake = fake[rows]
    counts = np.bincount(fake, minlength=2)
    shares = counts.min() / counts[fake.astype(int)]
    precision = _PRECISION * [1e6, 1e6, 1] if bias_only else _PRECISION
    fit = fit_logistic(design, fake, shares, precision, (default.expert, default.vote, default.bias))
    expert, vote, bias = fit.coefficients.round(3).tolist()
    return Weights(expert=max(0, expert), vote=max(0, vote), bias=min(0, bias) if bias_only else bias)


def _vote(index: ExemplarIndex | None, probe: _Probe) -> float:
    scores = probe.scores
    return float(index.vote(scores.embeddings, scores.llrs, without=probe.entry.group).mean()) if index else 0.0


def _stand_ins(bank: ExemplarBank, content: Content, label: str) -> list[_Probe]:
    index = bank.index(
        [entry for entry in (*bank.site_entries, *bank.bundled_entries) if entry.label == label], content
    )
    return [
        _Probe(
            entry,
            PieceScores(np.array([one.llr]), np.array([one.embedding], np.float32), _STAND_IN_S, _STAND_IN_S),
            True,
        )
        for entry in sample(index.entries if index else [], _STAND_INS)
        if (one := entry.encoding)
    ]


def sample(items: Sequence[T], most: int) -> list[T]:
    return [items[place] for place in np.random.default_rng(0).permutation(len(items))[:most]]


def _accuracy(log_odds: Floats, fake: metrics.Truth, own: metrics.Truth) -> Accuracy:
    right = (log_odds > 0) == fake
    real_right, fake_right, stand_ins_right = (
        float(right[rows].mean()) if rows.any() else None for rows in (own & ~fake, own & fake, ~own)
    )
    losses = np.logaddexp(0, np.where(fake, -log_odds, log_odds)) / np.log(2)
    return Accuracy(
        real_right=real_right,
        fake_right=fake_right,
        stand_ins_right=stand_ins_right,
        eer=None if None in (real_right, fake_right) else metrics.equal_error_rate(fake, log_odds),
        log_loss_bits=float(np.mean([losses[rows].mean() for rows in (fake, ~fake) if rows.any()])),
    )
