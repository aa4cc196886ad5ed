"""The small model's trajectory: ToolDF's five parts in a tenth of the tokens.

Heard: speech 0.3-4.2, music 0.0-4.5
Plan: separate, then check speech, music
Call: separator
Result: done
Call: speech detector 0.3-4.2
Result: fake
Call: music detector 0.0-4.5
Result: real
Evidence: speech fake, music real
Answer: fake
"""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import cast

from earwitness_core.errors import OrchestratorError
from earwitness_core.vocabulary import CONTENTS, Content, Label
from workers.investigate.allm.chat import Clip, Form, Part
from workers.investigate.allm.segments import clock
from workers.investigate.allm.tooldf.turns import SEPARATOR, Call, Result, Turn, answer_to, components_of
from workers.investigate.components import Component
from workers.investigate.planner import needs_separation

MOST_COMPONENTS = 6
_CONTENT = f"(?:{'|'.join(CONTENTS)})"
_ANY_SPAN = r"[0-9]{1,5}\.[0-9]-[0-9]{1,5}\.[0-9]"
_COMPONENT = re.compile(f"({_CONTENT})(?: detector)? ([0-9.]+)-([0-9.]+)")


def _listed(item: str) -> str:
    return f"{item}(?:, {item}){{0,{MOST_COMPONENTS - 1}}}"


def _pattern(span: str, is_first: bool) -> str:
    detector = f"{_CONTENT} detector {span}"
    if is_first:
        plan = f"Plan: (?:separate, then )?check {_listed(_CONTENT)}"
        return f"Heard: {_listed(f'{_CONTENT} {span}')}\n{plan}\nCall: (?:{SEPARATOR}|{detector})\n"
    return f"Call: {detector}\n|Evidence: {_listed(f'{_CONTENT} (?:real|fake|failed)')}\nAnswer: (?:real|fake)\n"


class Compact:
    system = ""

    def opening(self, clip: Clip) -> list[Part]:
        return [clip, "\n"]

    def form(self, clip: Clip, said: str, results: Sequence[Result]) -> Form:
        assert clip.segments
        spans = (f"{clock(start)}-{clock(end)}" for start, end in combinations(clip.segments.ticks, 2))
        pattern = _pattern("(?:" + "|".join(spans).replace(".", r"\.") + ")", not results)
        return Form(pattern, guess=lambda start: self._likely(clip, said + start, results))

    def _likely(self, clip: Clip, said: str, results: Sequence[Result]) -> str:
        """Once the model has said what it hears, the rest is usually what the planner would do."""
        first_line, is_whole, _ = said.partition("\n")
        if not is_whole:
            return ""
        heard = _components(first_line)
        calls: list[Call] = [SEPARATOR, *heard] if needs_separation(heard) else [*heard]
        if len(results) >= len(calls):
            return self.write_ending(results)
        return ("" if results else self.write_thought(clip, calls)) + self.write_call(clip, calls[len(results)], False)

    def parse(self, reply: str, is_first: bool) -> Turn:
        if not re.fullmatch(_pattern(_ANY_SPAN, is_first), reply):
            raise OrchestratorError("the language model's reply is not part of a trajectory")
        lines = dict(line.split(": ") for line in reply.splitlines())
        if "Answer" in lines:
            return Turn(reply, answer=cast(Label, lines["Answer"]))
        calls: Sequence[Call] = _components(lines["Call"]) or [SEPARATOR]
        return Turn(reply, calls)

    def write_thought(self, clip: Clip, calls: Sequence[Call]) -> str:
        components = components_of(calls)
        heard = ", ".join(f"{component.content} {_span(clip, component)}" for component in components)
        checks = ", ".join(component.content for component in components)
        return f"Heard: {heard}\nPlan: {'separate, then ' if SEPARATOR in calls else ''}check {checks}\n"

    def write_call(self, clip: Clip, call: Call, separated: bool) -> str:
        return f"Call: {call if call == SEPARATOR else f'{call.content} detector {_span(clip, call)}'}\n"

    def write_results(self, results: Sequence[Result]) -> str:
        return "".join(f"Result: {_outcome(result)}\n" for result in results)

    def write_ending(self, results: Sequence[Result]) -> str:
        found = (f"{result.call.content} {_outcome(result)}" for result in results if result.call != SEPARATOR)
        return f"Evidence: {', '.join(found)}\nAnswer: {answer_to(results)}\n"


def _components(line: str) -> list[Component]:
    return [Component(cast(Content, kind), float(start), float(end)) for kind, start, end in _COMPONENT.findall(line)]


def _span(clip: Clip, component: Component) -> str:
    assert clip.segments
    _, start_s, end_s = clip.segments.snap(component)
    return f"{start_s:.1f}-{end_s:.1f}"


def _outcome(result: Result) -> str:
    return "failed" if result.error else result.prediction or "done"
