"""Trajectories written from ground truth, and the batches drawn from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from earwitness.training.allm.recipe import Recipe
from earwitness.training.corpus.channels import Rng
from earwitness.training.corpus.composer import Part
from workers.investigate.allm.chat import Clip, Dialogue, Exchange
from workers.investigate.allm.tooldf.turns import SEPARATOR, Call, Dialect, Result
from workers.investigate.planner import needs_separation

Annotated = tuple[Clip, Sequence[Part]]
_FAILURE_SHARE = 0.03


def trajectory(dialect: Dialect, clip: Clip, parts: Sequence[Part], rng: Rng) -> Dialogue:
    """Only the tools' results, and the ending that repeats them, depend on the labels."""
    results = [_true_result(part, rng) for part in parts]
    separated = needs_separation([part.component for part in parts])
    if separated:
        results.insert(0, Result(SEPARATOR))
    calls: list[Call] = [result.call for result in results]
    replies = [*(dialect.write_call(clip, call, separated) for call in calls), dialect.write_ending(results)]
    replies[0] = dialect.write_thought(clip, calls) + replies[0]
    prompts = [dialect.opening(clip)]
    prompts += [[dialect.write_results([result])] for result in results]
    return Dialogue(dialect.system, [Exchange(*pair) for pair in zip(prompts, replies, strict=True)])


def _true_result(part: Part, rng: Rng) -> Result:
    if rng.random() < _FAILURE_SHARE:
        return Result(part.component, error="there is no signal")
    sureness = rng.uniform(0.6, 1)
    return Result(part.component, "fake" if part.fake else "real", sureness if part.fake else 1 - sureness)


class Lessons:
    """A step's batch depends on its number alone, so a resumed run continues the same course."""

    def __init__(self, recipe: Recipe, dialect: Dialect, scene: Callable[[int, Rng], Annotated]) -> None:
        self._recipe, self._dialect, self._scene = recipe, dialect, scene

    def batch(self, step: int) -> list[Dialogue]:
        size = self._recipe.batch_size
        return [self._lesson(place) for place in range(step * size, (step + 1) * size)]

    def _lesson(self, place: int) -> Dialogue:
        rng = np.random.default_rng([place, *b"lesson"])
        whole = trajectory(self._dialect, *self._scene(place % self._recipe.scenes, rng), rng)
        return whole if rng.random() < self._recipe.whole_share else replace(whole, exchanges=whole.exchanges[:1])
