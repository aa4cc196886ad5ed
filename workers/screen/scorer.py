"""Scores windows: the experts, then the router and the site's exemplars."""

from typing import NamedTuple

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.vocabulary import CONTENTS, Content
from workers.bank.exemplars import ExemplarBank
from workers.models.experts import Experts
from workers.models.router import Router


class Scored(NamedTuple):
    """One window. The first three follow CONTENTS."""

    llrs: np.ndarray
    presence: np.ndarray
    present: np.ndarray
    foreground: Content
    synthesis_embedding: Samples
    narrow: bool
    out_of_distribution: bool
    expert_llrs: np.ndarray
    """Before the site's calibration and exemplars."""


class Scorer:
    def __init__(self, experts: Experts, router: Router, bank: ExemplarBank) -> None:
        self.experts, self.bank, self.router = experts, bank, router

    def score(self, windows: Samples, gated_samples: int | None = None) -> list[Scored | None]:
        """None for a window of silence or tones."""
        results: list[Scored | None] = [None] * len(windows)
        if scores := self.experts.score(windows, gated_samples):
            llrs = self.bank.adjust(scores.llrs, scores.synthesis_embeddings)
            own_llrs = scores.llrs[np.arange(len(llrs)), scores.foreground]
            columns = zip(
                self.bank.replays.adjust(llrs, scores.foreground, windows, scores.places),
                scores.presence,
                scores.present,
                [CONTENTS[index] for index in scores.foreground],
                scores.synthesis_embeddings,
                scores.narrow.tolist(),
                self.router.out_of_distribution(scores.synthesis_embeddings, own_llrs).tolist(),
                scores.llrs,
                strict=True,
            )
            for place, row in zip(scores.places, columns, strict=True):
                results[place] = Scored(*row)
        return results
