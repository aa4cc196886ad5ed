"""The CPU time and memory of a trial's processes."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

import psutil

_POINTS = 12


class Usage:
    def __init__(self, processes: Sequence[tuple[str, int]]) -> None:
        """Each with the name of its part and its id."""
        self._processes = [(name, psutil.Process(pid)) for name, pid in processes]
        self._memory: list[Counter[str]] = []
        self.cores: dict[str, float] = {}

    async def watch(self, from_s: float, until_s: float) -> None:
        await asyncio.sleep(from_s - time.monotonic())
        began, before = time.monotonic(), self._cpu_s()
        while not self._memory or time.monotonic() < until_s:
            await asyncio.sleep(min(1, until_s - time.monotonic()))
            self._memory.append(Counter())
            for name, process in self._processes:
                self._memory[-1][name] += process.memory_info().rss
        took_s = time.monotonic() - began
        self.cores = {name: round((cpu_s - before[name]) / took_s, 4) for name, cpu_s in self._cpu_s().items()}

    @property
    def peak_mb(self) -> int:
        """Of all together. Resident sizes are added up, so a library that they share counts several times."""
        return _mb(max(sample.total() for sample in self._memory))

    @property
    def memory_mb(self) -> dict[str, list[int]]:
        """Each part's peak in each twelfth of the trial."""
        size = -(-len(self._memory) // _POINTS)
        periods = [self._memory[start : start + size] for start in range(0, len(self._memory), size)]
        return {name: [_mb(max(one[name] for one in period)) for period in periods] for name in self._memory[0]}

    def _cpu_s(self) -> dict[str, float]:
        totals = dict.fromkeys((name for name, _ in self._processes), 0.0)
        for name, process in self._processes:
            times = process.cpu_times()
            totals[name] += times.user + times.system
        return totals


def _mb(size: int) -> int:
    return round(size / 1e6)
