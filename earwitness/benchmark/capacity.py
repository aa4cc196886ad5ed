"""Searches for the most streams that a trial sustains."""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from earwitness.benchmark.trial import LoadTrial

_MAX_TRIALS = 8
_PRECISION = 0.06
_LEAST_STEP, _LARGEST_STEP = 1.06, 3.0
_FULL = 0.92
"""The share of the cores at which waits usually begin to grow."""


class Capacity(BaseModel):
    streams: int
    trials: list[LoadTrial]

    @property
    def best(self) -> LoadTrial | None:
        return next((trial for trial in self.trials if trial.sustained and trial.streams == self.streams), None)


async def find_capacity(attempt: Callable[[int], Awaitable[LoadTrial]], first: int, cores: int) -> Capacity:
    """Extrapolates from the CPU use until a trial fails, then bisects."""
    trials: list[LoadTrial] = []
    streams, most, too_many = max(1, first), 0, None
    while len(trials) < _MAX_TRIALS:
        trials.append(trial := await attempt(streams))
        most, too_many = (streams, too_many) if trial.sustained else (most, streams)
        if too_many is None:
            room = _FULL * cores / sum(trial.cpu_cores.values())
            streams = max(streams + 1, round(streams * min(_LARGEST_STEP, max(_LEAST_STEP, room))))
        elif too_many - most <= max(1, _PRECISION * too_many):
            break
        elif most or len(trials) > 1:
            streams = (most + too_many) // 2
        else:
            streams = too_many * 9 // 10  # the first guess is seldom far off
    return Capacity(streams=most, trials=trials)
