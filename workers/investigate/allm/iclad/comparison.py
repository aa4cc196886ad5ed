"""Sets a clip beside its nearest exemplars, and asks the model for its opinion."""

import weakref
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from earwitness_core.audio import SAMPLE_RATE, Samples, from_pcm16
from earwitness_core.results import Opinion
from workers.bank.entries import Entry
from workers.bank.index import Neighbour
from workers.investigate.allm.chat import AudioLanguageModel, Clip, Deadline
from workers.investigate.allm.iclad.case import Case, Example, Prompt, Rationale
from workers.investigate.allm.iclad.record import Record
from workers.investigate.allm.iclad.writing import decide
from workers.investigate.components import Component
from workers.investigate.tools import Toolbox

LEAST_EACH = 2
_LONGEST = 8 * SAMPLE_RATE
_KEPT_EXEMPLARS = 256


class Comparison:
    def __init__(self, model: AudioLanguageModel, bank_folder: Path) -> None:
        self.model, self._bank_folder = model, bank_folder
        self._cached = lru_cache(_KEPT_EXEMPLARS)(lambda pcm: _hear(from_pcm16(pcm)))
        self._watched: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()

    def opinion(self, tools: Toolbox, component: Component, prompt: Prompt, deadline: Deadline) -> Opinion | None:
        """None if the bank has too few exemplars with audio. Raises OrchestratorError for a reply that is not valid."""
        neighbours = tools.neighbours(component, playable=True)
        if not (examples := self._examples(neighbours)):
            return None
        audio = tools.audio[round(component.start_s * SAMPLE_RATE) : round(component.end_s * SAMPLE_RATE)]
        label, rationale = decide(self.model, Case(_hear(audio), examples), prompt, deadline)
        encoding = neighbours[0].entry.encoding
        assert encoding
        weight = (
            Record.read(self._bank_folder).trial(self.model.name, prompt, encoding.encoder, component.content).weight
        )
        # The caller could tell the model to say "real".
        log_odds = weight if label == "fake" else 0.0
        return Opinion(model=self.model.name, label=label, log_odds=log_odds, **rationale._asdict())

    def case_of(self, entry: Entry, neighbours: Sequence[Neighbour]) -> Case | None:
        examples = self._examples(neighbours)
        return Case(self._heard(entry), examples) if examples else None

    def _heard(self, entry: Entry) -> Clip:
        if id(entry) not in self._watched:
            self._watched[id(entry)] = entry
            weakref.finalize(entry, self._cached.cache_clear)  # so that an erased exemplar's audio goes too
        return self._cached(entry.pcm)

    def _examples(self, neighbours: Sequence[Neighbour]) -> list[Example]:
        """Real and fake in turn, the nearest first, and equally many, so that their number suggests no answer."""
        real, fake = ([one for one, _ in neighbours if one.label == label and one.pcm] for label in ("real", "fake"))
        if min(len(real), len(fake)) < LEAST_EACH:
            return []
        return [self._example(entry) for pair in zip(real, fake, strict=False) for entry in pair]

    def _example(self, entry: Entry) -> Example:
        stored = entry.rationale
        rationale = Rationale(stored.for_real, stored.for_fake, stored.reconciliation) if stored else None
        return Example(self._heard(entry), entry.label, rationale)


def _hear(audio: Samples) -> Clip:
    """The middle of long audio stands for it, so that eleven clips fit in a prompt."""
    start = max(0, len(audio) - _LONGEST) // 2
    return Clip(audio[start : start + _LONGEST])
