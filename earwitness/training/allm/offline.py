"""ICLAD's offline phase: a rationale for each exemplar, then a trial of the model's opinions on held-out ones."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import BaseModel

from earwitness.training.allm.asking import Asking, reasons
from earwitness.training.allm.weight import proved_weight
from earwitness_core.audio import Samples
from earwitness_core.errors import OrchestratorError
from earwitness_core.messages import digest
from earwitness_core.vocabulary import Content, Label
from workers.bank.entries import Entry, ExemplarRationale
from workers.investigate.allm.iclad.case import Case, Prompt
from workers.investigate.allm.iclad.record import Record
from workers.investigate.allm.iclad.writing import decide, explain

_MOST_TRIED = 400


class RationaleCounts(BaseModel):
    content: Content
    exemplars: int
    kept: int
    """Those whose rationale an earlier run of this model wrote."""
    written: int
    too_few_neighbours: int
    invalid: dict[str, int]


class OpinionCounts(BaseModel):
    content: Content
    prompt: Prompt
    tried: int
    valid: int
    right: int
    weight: float


class Offline:
    """Every reply is stored as it arrives, so a run that was interrupted goes on where it stopped."""

    def __init__(self, asking: Asking, content: Content) -> None:
        self._asking, self._content, self._comparison = asking, content, asking.comparison
        self._bank = bank = asking.stages.bank
        entries = {entry.exemplar_id: entry for entry in (*bank.bundled_entries, *bank.site_entries)}.values()
        self._index = bank.index([entry for entry in entries if entry.pcm], content)
        self.entries = list(self._index.entries) if self._index else []

    def explain(self, store: Callable[[Entry], None]) -> RationaleCounts:
        name = self._comparison.model.name
        wanted = [entry for entry in self.entries if not (entry.rationale and entry.rationale.model == name)]
        outcomes = []
        for outcome, entry in zip(self._asking.each(self._rationale, wanted, "explaining"), wanted, strict=True):
            outcomes.append(outcome)
            if isinstance(outcome, ExemplarRationale):
                entry.rationale = outcome
                store(entry)
        return RationaleCounts(
            content=self._content,
            exemplars=len(self.entries),
            kept=len(self.entries) - len(wanted),
            written=sum(isinstance(outcome, ExemplarRationale) for outcome in outcomes),
            too_few_neighbours=outcomes.count(None),
            invalid=reasons(outcomes),
        )

    def prove(self, prompt: Prompt) -> OpinionCounts:
        folder = self._bank.folder.path
        record = Record.read(folder)
        trial = record.trial(self._comparison.model.name, prompt, self._bank.encoder, self._content)
        sample = sorted(self.entries, key=lambda entry: digest(entry.exemplar_id))[:_MOST_TRIED]
        wanted = [entry for entry in sample if not trial.said.get(entry.exemplar_id)]
        asked = self._asking.each(partial(self._opinion, prompt), wanted, "trying")
        for outcome, entry in zip(asked, wanted, strict=True):
            if outcome is not None:
                trial.said[entry.exemplar_id] = None if isinstance(outcome, OrchestratorError) else outcome
                record.write(folder)
        trial.said = {one.exemplar_id: trial.said[one.exemplar_id] for one in sample if one.exemplar_id in trial.said}
        valid = [entry for entry in sample if trial.said.get(entry.exemplar_id)]
        fake = np.array([entry.label == "fake" for entry in valid])
        said_fake = np.array([trial.said[entry.exemplar_id] == "fake" for entry in valid])
        trial.weight = proved_weight(fake, said_fake, [self._known(entry) for entry in valid])
        record.write(folder)
        return OpinionCounts(
            content=self._content,
            prompt=prompt,
            tried=len(trial.said),
            valid=len(valid),
            right=int((fake == said_fake).sum()),
            weight=trial.weight,
        )

    def _rationale(self, entry: Entry) -> ExemplarRationale | OrchestratorError | None:
        if (case := self._case(entry)) is None:
            return None
        model = self._comparison.model
        rationale = self._asking.attempt(partial(explain, model, case.clip, entry.label))
        if isinstance(rationale, OrchestratorError):
            return rationale
        return ExemplarRationale(model=model.name, **rationale._asdict())

    def _opinion(self, prompt: Prompt, entry: Entry) -> Label | OrchestratorError | None:
        if (case := self._case(entry)) is None:
            return None
        decided = self._asking.attempt(partial(decide, self._comparison.model, case, prompt))
        return decided if isinstance(decided, OrchestratorError) else decided[0]

    def _case(self, entry: Entry) -> Case | None:
        """Without the exemplar itself, or any other of its recording or speaker."""
        assert self._index
        return self._comparison.case_of(entry, self._index.nearest(_embedding(entry), without=entry.group))

    def _known(self, entry: Entry) -> tuple[float, float]:
        """What the score already holds: the expert's score, and the same neighbours' vote."""
        assert self._index and entry.encoding
        llr = entry.encoding.llr
        return llr, float(self._index.vote(_embedding(entry)[None], np.array([llr]), without=entry.group)[0])


def _embedding(entry: Entry) -> Samples:
    assert entry.encoding
    return np.array(entry.encoding.embedding, np.float32)
