"""The orchestrator that is a language model: ToolDF for all audio, then a large model's ICLAD for unfamiliar audio."""

from earwitness_core.errors import ModelError
from earwitness_core.settings import Settings
from workers.bank.folder import site_folder
from workers.investigate.allm.chat import AudioLanguageModel, Deadline
from workers.investigate.allm.iclad.comparison import Comparison
from workers.investigate.allm.tooldf.loop import Trajectory, drive
from workers.investigate.allm.tooldf.turns import Dialect, answer_to
from workers.investigate.orchestrator import Direction
from workers.investigate.tools import Toolbox

_LONGEST_TRAJECTORY = 16_000


class AllmOrchestrator:
    def __init__(self, model: AudioLanguageModel, dialect: Dialect, settings: Settings, *, compares: bool) -> None:
        self.name, self.model, self._dialect, self._settings = model.name, model, dialect, settings
        self.comparison = Comparison(model, site_folder(settings.bank).path) if compares else None

    def direct(self, tools: Toolbox) -> Direction:
        deadline = Deadline(self._settings.allm.timeout_s)
        trajectory = self.drive(tools, deadline)
        direction = Direction(trajectory.scored, _shortened(trajectory.text), notes=_remarks(trajectory))
        try:
            self._compare(tools, direction, deadline)
        except ModelError as error:
            direction.notes.append(f"There is no opinion from the exemplars, because {error}.")
        return direction

    def drive(self, tools: Toolbox, deadline: Deadline) -> Trajectory:
        return drive(self.model, self._dialect, tools, self._settings.allm.max_turns, deadline)

    def _compare(self, tools: Toolbox, direction: Direction, deadline: Deadline) -> None:
        prompt = self._settings.allm.comparison
        main = max(direction.components, key=lambda component: (component.is_voice, component.duration_s))
        if not self.comparison or prompt == "none" or not tools.out_of_distribution(main):
            return
        direction.opinion = self.comparison.opinion(tools, main, prompt, deadline)
        # Its weight was measured on one content at a time, beside the bundled expert.
        is_alone = all(component.content == main.content for component in (*direction.components, *tools.components()))
        if direction.opinion and (not is_alone or self._settings.investigate.expert):
            direction.opinion.log_odds = 0.0


def _remarks(trajectory: Trajectory) -> list[str]:
    remarks = []
    if trajectory.invented_result:
        remarks.append("The language model wrote a tool's result itself; that was discarded, and the tool was run.")
    if trajectory.answer != answer_to(trajectory.results):
        remarks.append(f"The language model answered {trajectory.answer} against the tools' results, and is overruled.")
    return remarks


def _shortened(text: str) -> str:
    half = _LONGEST_TRAJECTORY // 2
    return text.strip() if len(text) <= _LONGEST_TRAJECTORY else f"{text[:half]}\n[...]\n{text[-half:]}"
