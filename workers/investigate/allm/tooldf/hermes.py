"""ToolDF's own wire format, for large models: tagged parts, and calls and results as JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, FiniteFloat, Json, ValidationError

from earwitness_core.errors import OrchestratorError
from earwitness_core.vocabulary import Content
from workers.investigate.allm.chat import Clip, Form, Part
from workers.investigate.allm.tooldf.prompts import DETECTOR_TOOLS, SEPARATOR_TOOL, stem_argument
from workers.investigate.allm.tooldf.turns import SEPARATOR, Call, Result, Turn, answer_to, components_of
from workers.investigate.components import Component

_CALL, _CALL_END, _RESPONSE = "<tool_call>", "</tool_call>", "<tool_response>"
_ANSWER = re.compile(r"<answer>\s*(real|fake)\s*(?:</answer>|$)", re.IGNORECASE | re.ASCII)  # servers strip the stop
_CONTENTS = {name: content for content, name in DETECTOR_TOOLS.items()}
_CAPTIONS: dict[Content, str] = {
    "speech": "Someone speaks.",
    "singing": "Someone sings.",
    "music": "Music plays.",
    "sound": "There is a sound other than a voice or music.",
}
_MAX_REPLY_CHARACTERS = 16_000


class _Call(BaseModel):
    name: str
    arguments: dict[str, Any] | Json[dict[str, Any]] = {}


class _Span(BaseModel):
    """The other arguments are paths. They are not even read."""

    start: FiniteFloat
    end: FiniteFloat


class Hermes:
    def __init__(self, system: str) -> None:
        self.system = system

    def opening(self, clip: Clip) -> list[Part]:
        return [clip, "Is this audio real or fake?"]

    def form(self, clip: Clip, said: str, results: Sequence[Result]) -> Form:
        return Form(stop=("</answer>", _RESPONSE))

    def parse(self, reply: str, is_first: bool) -> Turn:
        if len(reply) > _MAX_REPLY_CHARACTERS:
            raise OrchestratorError(f"the language model's reply is over {_MAX_REPLY_CHARACTERS} characters")
        text, invented, _ = reply.partition(_RESPONSE)
        if written := text.split(_CALL)[1:]:
            calls = [_read_call(call) for call in written]
            # Whatever follows the calls was written before their results were known.
            return Turn(text[: text.rindex(_CALL_END)] + _CALL_END + "\n", calls, invented_result=bool(invented))
        if invented:
            raise OrchestratorError("the language model invented a tool's result")
        if not (answer := _ANSWER.search(text)):
            raise OrchestratorError("the language model's reply has neither a call nor an answer")
        ending = text[: answer.end(1)] + "</answer>\n"
        return Turn(ending, answer="fake" if answer[1].lower() == "fake" else "real")

    def write_thought(self, clip: Clip, calls: Sequence[Call]) -> str:
        heard = " ".join(f"{_span(part)} {_CAPTIONS[part.content]}" for part in components_of(calls))
        steps = (
            "A voice and a background overlap, so separate them."
            if call == SEPARATOR
            else f"Give {_span(call)} to {DETECTOR_TOOLS[call.content]}."
            for call in calls
        )
        plan = "".join(f"{number}. {step}\n" for number, step in enumerate(steps, 1))
        return f"<think>\n<audio_understanding>{heard}</audio_understanding>\n<plan>\n{plan}</plan>\n</think>"

    def write_call(self, clip: Clip, call: Call, separated: bool) -> str:
        arguments: dict[str, object]
        if call == SEPARATOR:
            arguments = {"audio_path": "input_audio"} | dict(map(stem_argument, DETECTOR_TOOLS))
        else:
            stem = dict([stem_argument(call.content)]) if separated else {}
            arguments = {"input_path": "input_audio", **stem, **_times(call)}
        return f"{_CALL}\n{json.dumps({'name': _tool(call), 'arguments': arguments})}\n{_CALL_END}"

    def write_results(self, results: Sequence[Result]) -> str:
        return "\n".join(f"{_RESPONSE}\n{json.dumps(_response(result))}\n</tool_response>" for result in results)

    def write_ending(self, results: Sequence[Result]) -> str:
        found = " ".join(
            f"The {result.call.content} at {_span(result.call)} "
            + ("could not be scored." if result.error else f"scored {_realness(result)}, so {result.prediction}.")
            for result in results
            if result.call != SEPARATOR
        )
        return f"<description>{found}</description>\n<answer>{answer_to(results)}</answer>"


def _read_call(written: str) -> Call:
    body, closed, _ = written.partition(_CALL_END)
    if not closed:
        raise OrchestratorError("the language model's reply was cut off inside a call")
    try:
        call = _Call.model_validate_json(body)
        if call.name == SEPARATOR_TOOL:
            return SEPARATOR
        if call.name not in _CONTENTS:
            raise OrchestratorError("the language model called a tool that does not exist")
        span = _Span.model_validate(call.arguments)
    except ValidationError as error:
        raise OrchestratorError("the language model's call is malformed") from error
    return Component(_CONTENTS[call.name], span.start, span.end)


def _response(result: Result) -> dict[str, object]:
    response: dict[str, object] = {"model": _tool(result.call)}
    if result.call == SEPARATOR:
        return response | {"status": "failed" if result.error else "completed"}
    response |= {**_times(result.call), "prediction": result.prediction, "score": _realness(result)}
    return response | {"error": result.error} if result.error else response


def _realness(result: Result) -> float | None:
    """On this wire alone, a score is the probability of real."""
    return None if result.score is None else round(1 - result.score, 2)


def _tool(call: Call) -> str:
    return SEPARATOR_TOOL if call == SEPARATOR else DETECTOR_TOOLS[call.content]


def _times(component: Component) -> dict[str, float]:
    return {"start": round(float(component.start_s), 2), "end": round(float(component.end_s), 2)}


def _span(component: Component) -> str:
    return "[{start}(s)-{end}(s)]".format(**_times(component))
