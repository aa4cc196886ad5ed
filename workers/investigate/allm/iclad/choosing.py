"""ICLAD for the small model, which chooses among measured cues instead of writing freely.

It reads `pitch real` where more real neighbours than fake ones are like the clip in pitch, and `pitch real!` where the
difference is large enough to separate them.
"""

import re
from collections.abc import Sequence
from typing import cast

from earwitness_core.errors import OrchestratorError
from earwitness_core.vocabulary import Label
from workers.investigate.allm.chat import AudioLanguageModel, Deadline, Dialogue, Exchange, Form, Part
from workers.investigate.allm.iclad.case import Case, NoGroundsError, Prompt, Rationale
from workers.investigate.allm.iclad.cues import CUES

_NONE = "none"
_CUE = f"(?:{'|'.join([*CUES, _NONE])})"
_SIDES = f"Real: (?P<real>{_CUE})\nFake: (?P<fake>{_CUE})\n"
_KEEP = f"Keep: (?P<keep>{_CUE}(?:, {_CUE})?)\n"
_ANSWER = "Answer: (?P<answer>real|fake)\n"
_LABELS: tuple[Label, ...] = ("real", "fake")


class Choosing:
    understands_words = False  # a clip reaches the model as one token of pooled statistics

    def explain(self, model: AudioLanguageModel, case: Case, label: Label, deadline: Deadline) -> Rationale:
        chat = model.chat("", deadline)
        chosen = _read(chat.ask(_blind(case), Form(_allowed_sides(case), guess=lambda _: _sides(case))), _SIDES)
        chosen |= _read(chat.ask(_revealed(label), Form(_allowed_keep(case, label))), _KEEP)
        return _rationale(case, chosen, label)

    def decide(
        self, model: AudioLanguageModel, case: Case, prompt: Prompt, deadline: Deadline
    ) -> tuple[Label, Rationale]:
        chat, question = model.chat("", deadline), _question(case, prompt)
        if prompt != "pairwise":
            return cast(Label, _read(chat.ask(question, Form(_ANSWER)), _ANSWER)["answer"]), Rationale()
        endings = [f"{_allowed_keep(case, label)}Answer: {label}\n" for label in _LABELS if _separating(case, label)]
        if not endings:
            raise NoGroundsError("no measured cue separates the real ones from the fake")
        form = Form(f"{_allowed_sides(case)}(?:{'|'.join(endings)})", guess=lambda _: _reasons(case, prompt))
        chosen = _read(chat.ask(question, form), _SIDES + _KEEP + _ANSWER)
        return cast(Label, chosen["answer"]), _rationale(case, chosen)


def explaining_lesson(case: Case, label: Label) -> Dialogue:
    return Dialogue("", [Exchange(_blind(case), _sides(case)), Exchange(_revealed(label), _keep(case, [label]))])


def deciding_lesson(case: Case, prompt: Prompt, label: Label) -> Dialogue:
    return Dialogue("", [Exchange(_question(case, prompt), f"{_reasons(case, prompt)}Answer: {label}\n")])


def best_rationale(case: Case, label: Label) -> Rationale:
    """The training target: what a perfect model would write."""
    return _rationale(case, _read(_sides(case) + _keep(case, [label]), _SIDES + _KEEP), label)


def _blind(case: Case) -> list[Part]:
    return [case.clip, "\n" + _tallies(case)]


def _revealed(label: Label) -> list[Part]:
    return [f"Label: {label}\n"]


def _question(case: Case, prompt: Prompt) -> list[Part]:
    parts: list[Part] = []
    for example in case.examples:
        reconciled = example.rationale.reconciliation if example.rationale and prompt == "pairwise" else ""
        parts += [example.clip, " ".join(["", example.label, *(name for name in CUES if name in reconciled)]) + "\n"]
    return [*parts, case.clip, "\n" + ("" if prompt == "simple" else _tallies(case)) + f"Task: {prompt}\n"]


def _tallies(case: Case) -> str:
    leaning = (
        f" {name} {label}{'!' * found.separates}"
        for name, found in case.tallies.items()
        for label in _LABELS
        if found.lean(label) > 0
    )
    return f"Alike:{''.join(leaning)}\n"


def _leaning(case: Case, label: Label) -> list[str]:
    return [name for name, found in case.tallies.items() if found.lean(label) > 0]


def _separating(case: Case, label: Label) -> list[str]:
    return [name for name in _leaning(case, label) if case.tallies[name].separates]


def _allowed_sides(case: Case) -> str:
    """Each side may name only a cue that points its way."""
    return "".join(f"{label.title()}: (?:{'|'.join([*_leaning(case, label), _NONE])})\n" for label in _LABELS)


def _allowed_keep(case: Case, label: Label) -> str:
    return f"Keep: (?:{'|'.join(_separating(case, label)) or _NONE})\n"


def _strongest(case: Case, label: Label) -> str:
    return max(_leaning(case, label), key=lambda name: case.tallies[name].separates, default=_NONE)


def _sides(case: Case) -> str:
    return f"Real: {_strongest(case, 'real')}\nFake: {_strongest(case, 'fake')}\n"


def _reasons(case: Case, prompt: Prompt) -> str:
    return _sides(case) + _keep(case, _LABELS) if prompt == "pairwise" else ""


def _keep(case: Case, labels: Sequence[Label]) -> str:
    named = (_strongest(case, label) for label in labels)
    return f"Keep: {', '.join(name for name in named if name != _NONE and case.tallies[name].separates) or _NONE}\n"


def _read(reply: str, pattern: str) -> dict[str, str]:
    if not (found := re.fullmatch(pattern, reply)):
        raise OrchestratorError("the language model's reply is not a choice of cues")
    return found.groupdict()


def _rationale(case: Case, chosen: dict[str, str], known: Label | None = None) -> Rationale:
    """Every sentence is a measurement. A cue is kept only if it does separate the neighbours, whatever was chosen."""
    for label in _LABELS:
        if chosen[label] != _NONE and case.tallies[chosen[label]].lean(label) <= 0:
            raise OrchestratorError(f"the language model gave a cue for {label} that does not point that way")
    kept = [
        name
        for name, found in case.tallies.items()
        if name in chosen["keep"] and found.separates and (known is None or found.lean(known) > 0)
    ]
    sides = ["No cue stands out." if chosen[label] == _NONE else _sentence(case, chosen[label]) for label in _LABELS]
    reconciled = " ".join(_sentence(case, name) for name in kept)
    return Rationale(sides[0], sides[1], reconciled or "No cue was kept that separates the nearest exemplars.")


def _sentence(case: Case, name: str) -> str:
    real, fake, each = case.tallies[name]
    measured = CUES[name].format(case.cues[name])
    return f"{measured[0].upper()}{measured[1:]}, like {real} of {each} real and {fake} of {each} fake exemplars."
