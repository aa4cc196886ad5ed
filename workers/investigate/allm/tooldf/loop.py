"""Lets a model call the tools, turn by turn. Nothing that it writes is trusted."""

from dataclasses import dataclass, field

from earwitness_core.errors import ModelError, OrchestratorError
from earwitness_core.vocabulary import Label
from workers.investigate.allm.chat import AudioLanguageModel, Clip, Deadline
from workers.investigate.allm.segments import segments_of
from workers.investigate.allm.tooldf.turns import SEPARATOR, Call, Dialect, Result, components_of
from workers.investigate.components import Component
from workers.investigate.tools import Toolbox

_MOST_CALLS = 32
_SHORTEST_S = 0.1


@dataclass
class Trajectory:
    text: str = ""
    """The model's replies, with the tools' real results between them."""
    results: list[Result] = field(default_factory=list)
    answer: Label | None = None
    invented_result: bool = False

    @property
    def scored(self) -> list[Component]:
        return list(dict.fromkeys(components_of([result.call for result in self.results if not result.error])))


def drive(
    model: AudioLanguageModel, dialect: Dialect, tools: Toolbox, max_turns: int, deadline: Deadline
) -> Trajectory:
    """Raises OrchestratorError unless the model gets to an answer, by way of at least one expert."""
    clip, trajectory = Clip(tools.audio, segments_of(tools.content_frames)), Trajectory()
    chat, prompt, bench = model.chat(dialect.system, deadline), dialect.opening(clip), _Bench(tools)
    for number in range(max_turns):
        reply = chat.ask(prompt, dialect.form(clip, trajectory.text, trajectory.results))
        turn = dialect.parse(reply, is_first=number == 0)
        trajectory.text += turn.text
        trajectory.invented_result |= turn.invented_result
        if turn.answer:
            if not trajectory.scored:
                raise OrchestratorError("the language model answered without an expert's result")
            trajectory.answer = turn.answer
            return trajectory
        if len(trajectory.results) + len(turn.calls) > _MOST_CALLS:
            raise OrchestratorError(f"the language model made over {_MOST_CALLS} calls")
        results = [bench.run(call) for call in turn.calls]
        written = dialect.write_results(results)
        trajectory.results += results
        trajectory.text += written.rstrip("\n") + "\n"
        prompt = [written]
    raise OrchestratorError(f"the language model did not answer within {max_turns} turns")


class _Bench:
    """Once the audio is separated, every expert hears its stem, as in ToolDF."""

    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools
        # A repeated call is answered from here, so that it cannot count as one more component.
        self._known: dict[tuple[Component, bool], Result] = {}

    def run(self, call: Call) -> Result:
        try:
            if isinstance(call, Component):
                return self._detect(call)
            self._tools.separate()
        except ModelError as error:
            return Result(call, error=str(error))
        return Result(SEPARATOR)

    def _detect(self, asked: Component) -> Result:
        duration_s = self._tools.duration_s
        inside = Component(asked.content, max(0.0, asked.start_s), min(duration_s, asked.end_s))
        if round(inside.duration_s, 3) < _SHORTEST_S:
            return Result(asked, error=f"the span must run forwards, between 0 and {duration_s:.2f} s")
        if (key := (inside, self._tools.is_separated)) not in self._known:
            found = self._tools.detect(*key)
            self._known[key] = Result(inside, found.prediction, found.score)
        return self._known[key]
