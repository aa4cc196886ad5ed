"""What the commands that ask the model many questions share."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from earwitness import terminal
from earwitness.parallel import ordered_map
from earwitness.stages import Stages
from earwitness_core.errors import OrchestratorError, SettingsError
from earwitness_core.settings import Settings
from workers.investigate.allm import open_orchestrator
from workers.investigate.allm.chat import Deadline, OutageError
from workers.investigate.allm.iclad.comparison import Comparison

T = TypeVar("T")
R = TypeVar("R")
_MINUTE_S = 60


class Asking:
    def __init__(self, settings: Settings) -> None:
        investigate = settings.investigate.model_copy(update={"orchestrator": "allm"})
        self.settings = settings.model_copy(update={"investigate": investigate})
        self.stages = Stages(self.settings)
        self.orchestrator = open_orchestrator(self.settings, self.stages.redact)

    @property
    def comparison(self) -> Comparison:
        if not self.orchestrator.comparison:
            raise SettingsError("the small model gives no opinions; name a large one with allm.model or allm.url")
        return self.orchestrator.comparison

    def each(self, work: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
        threads = self.settings.allm.concurrency if self.settings.allm.url else 1
        with terminal.progress_bars() as progress:
            yield from progress.track(ordered_map(work, items, threads), len(items), description=description)

    def attempt(self, question: Callable[[Deadline], R]) -> R | OrchestratorError:
        """An invalid reply is a result, and an outage ends the run. No one waits for an alert here, so a question may
        also wait for its turn under the limit of calls a minute."""
        allm = self.settings.allm
        try:
            return question(Deadline(allm.timeout_s + (_MINUTE_S * allm.max_turns if allm.url else 0)))
        except OutageError:
            raise
        except OrchestratorError as error:
            return error


def reasons(outcomes: Sequence[object]) -> dict[str, int]:
    return dict(Counter(str(outcome) for outcome in outcomes if isinstance(outcome, OrchestratorError)).most_common())


def show_reasons(counts: dict[str, int]) -> None:
    for reason, count in counts.items():
        terminal.out.print(f"  {count} times, {terminal.printable(reason)}")
