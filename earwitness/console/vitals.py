"""Counts of what the console has seen, for the metrics and the drift notice."""

from collections import Counter, deque

from earwitness.console.destinations.health import Health
from earwitness_core.settings import ConsoleSettings

_LEAST_AUDIO_S = 120
"""The least judged audio in each third of the window, so that one caller cannot pass for drift."""


class Drift:
    """Whether the site's audio has stayed out of distribution for a whole window."""

    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings = settings
        self._slices: deque[tuple[int, list[float]]] = deque(maxlen=30)
        """Each thirtieth of the window by its number, with its judged and its unfamiliar seconds."""
        self._slice_s = settings.drift_minutes * 60 / 30

    def add(self, duration_s: float, is_unfamiliar: bool, now: float) -> None:
        number = int(now / self._slice_s)
        if not self._slices or self._slices[-1][0] != number:
            self._slices.append((number, [0.0, 0.0]))
        totals = self._slices[-1][1]
        totals[0] += duration_s
        totals[1] += duration_s * is_unfamiliar

    def rate(self, now: float) -> float:
        judged_s, unfamiliar_s = self._totals(now, 0, 30)
        return unfamiliar_s / judged_s if judged_s else 0.0

    def is_drifting(self, now: float) -> bool:
        thirds = (self._totals(now, age, age + 10) for age in (0, 10, 20))
        return all(
            judged_s >= _LEAST_AUDIO_S and unfamiliar_s >= judged_s * self._settings.drift_rate
            for judged_s, unfamiliar_s in thirds
        )

    def _totals(self, now: float, youngest: int, oldest: int) -> tuple[float, float]:
        current = int(now / self._slice_s)
        chosen = [totals for number, totals in self._slices if youngest <= current - number < oldest]
        return sum(totals[0] for totals in chosen), sum(totals[1] for totals in chosen)


class Vitals:
    def __init__(self, settings: ConsoleSettings) -> None:
        self.drift = Drift(settings)
        self.judged_s = self.no_signal_s = self.unfamiliar_s = self.not_analysed_s = 0.0
        self.escalations = Counter({"suspicious": 0, "survey": 0, "out_of_distribution": 0})
        self.alerts = Counter({"suspected": 0, "confirmed": 0, "dismissed": 0, "inconclusive": 0})
        self.destinations = {destination.name: Health() for destination in settings.all_destinations}
        self.posts = Counter({(name, outcome): 0 for name in self.destinations for outcome in ("delivered", "failed")})

    def add_judged(self, duration_s: float, is_unfamiliar: bool, now: float) -> None:
        self.judged_s += duration_s
        self.unfamiliar_s += duration_s * is_unfamiliar
        self.drift.add(duration_s, is_unfamiliar, now)
