"""Scores one-second windows: the gate, the experts, the router and the site's exemplars."""

from typing import NamedTuple

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.vocabulary import CONTENTS, Content
from workers.bank.exemplars import ExemplarBank
from workers.models import gate
from workers.models.experts import Experts, calibrated_llrs
from workers.models.router import Router


class Scored(NamedTuple):
    """The arrays but `embedding` follow CONTENTS."""

    llr: np.ndarray
    presence: np.ndarray
    present: np.ndarray
    foreground: Content
    embedding: Samples
    narrow: bool
    out_of_distribution: bool


class Scorer:
    def __init__(self, experts: Experts, router: Router, bank: ExemplarBank) -> None:
        self.experts, self.bank, self._router = experts, bank, router

    def score(self, windows: Samples) -> list[Scored | None]:
        """None for a window of silence or tones."""
        results: list[Scored | None] = [None] * len(windows)
        if not results:
            return results
        has_signal, narrow = gate.inspect(windows)
        if not has_signal.any():
            return results
        outputs, narrow = self.experts.network.run(windows[has_signal]), narrow[has_signal]
        llr = calibrated_llrs(self.experts.calibration, outputs.logits, narrow)
        columns = zip(
            self.bank.adjust(llr, outputs.embeddings),
            outputs.presence,
            outputs.present,
            [CONTENTS[index] for index in outputs.foreground],
            outputs.embeddings,
            narrow.tolist(),
            self._router.out_of_distribution(outputs.embeddings).tolist(),
            strict=True,
        )
        for place, row in zip(np.flatnonzero(has_signal), columns, strict=True):
            results[place] = Scored(*row)
        return results
