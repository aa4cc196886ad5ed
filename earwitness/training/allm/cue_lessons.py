"""The small model's lessons in both phases of ICLAD."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from earwitness.training.corpus.channels import Rng
from workers.investigate.allm.chat import Dialogue
from workers.investigate.allm.iclad.case import Case, Example, Prompt
from workers.investigate.allm.iclad.choosing import best_rationale, deciding_lesson, explaining_lesson

_EACH, _CANDIDATES = 5, 12
_TASKS: dict[Prompt | None, float] = {None: 0.66, "pairwise": 0.24, "knowledge": 0.05, "simple": 0.05}
"""None is the offline phase. It teaches the same choice of cues as `pairwise`, in half the tokens."""


class CueLessons:
    """Neighbours come from Whisper's features here, so that new experts do not call for new lessons."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        features = np.concatenate([np.asarray(example.clip.features) for example in examples])
        features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
        self._directions = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6)
        self._fake = np.array([example.label == "fake" for example in examples])

    def draw(self, rng: Rng) -> Dialogue:
        number = int(rng.integers(len(self._examples)))
        label, prompt = self._examples[number].label, list(_TASKS)[rng.choice(len(_TASKS), p=list(_TASKS.values()))]
        neighbours = self._neighbours(number, rng)
        case = self._case(number, neighbours)
        if prompt is None:
            return explaining_lesson(case, label)
        explained = [
            replace(example, rationale=best_rationale(self._case(other, self._neighbours(other, rng)), example.label))
            for other, example in zip(neighbours, case.examples, strict=True)
        ]
        return deciding_lesson(replace(case, examples=explained), prompt, label)

    def _neighbours(self, number: int, rng: Rng) -> list[int]:
        order = np.argsort(-self._directions @ self._directions[number])
        order = order[order != number]
        groups = (rng.permutation(order[self._fake[order] == fake][:_CANDIDATES])[:_EACH] for fake in (False, True))
        return [int(other) for pair in zip(*groups, strict=False) for other in pair]

    def _case(self, number: int, neighbours: list[int]) -> Case:
        example = self._examples[number]
        return Case(example.clip, example.cues, [self._examples[other] for other in neighbours])
