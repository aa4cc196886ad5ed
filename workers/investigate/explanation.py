"""The sentences of an explanation. Each states one measurement."""

from collections.abc import Sequence

from earwitness_core.audio import seconds
from earwitness_core.results import Exemplar, Finding
from earwitness_core.vocabulary import CONTENTS, Content
from workers.investigate.excerpt import Excerpt
from workers.investigate.tools import Detection, Toolbox

_OTHERS_NAMED = 3


def about(deciding: Detection, tools: Toolbox, excerpt: Excerpt, exemplars: Sequence[Exemplar]) -> list[str]:
    component, on_stem = deciding.component, deciding.stem != "mixture"
    windows = tools.windows(component, on_stem)
    start_s, end_s = map(seconds, excerpt.leg_span(component.start_s, component.end_s))
    leaning = sum(window.scored.llrs[CONTENTS.index(component.content)] > 0 for window in windows)
    facts = [
        f"Between {start_s:.1f} s and {end_s:.1f} s, the {component.content} expert leans synthetic on {leaning} "
        f"of {len(windows)} windows{f' of the separated {deciding.stem}' if on_stem else ''}."
    ]
    nearest = {exemplar.label: exemplar.similarity for exemplar in reversed(exemplars)}
    if len(nearest) == 2:
        facts.append(
            f"Its similarity to the nearest synthetic exemplar is {nearest['fake']:.2f}, "
            f"and to the nearest real one {nearest['real']:.2f}."
        )
    if tools.out_of_distribution(component):
        facts.append("Most of it is unlike the training audio.")
    if tools.is_narrow(component):
        facts.append("It is telephone-band audio.")
    return facts


def about_others(findings: Sequence[Finding], content: Content | None) -> list[str]:
    """The highest-scoring components of other kinds."""
    others = sorted((finding for finding in findings if finding.content != content), key=lambda one: -one.score)
    return [
        f"The {finding.content} from {finding.start_s:.1f} s to {finding.end_s:.1f} s scores {finding.score:.2f}"
        f"{'' if finding.stem == 'mixture' else ' when separated'}."
        for finding in others[:_OTHERS_NAMED]
    ]
