"""The sentences of an explanation. Each states one measurement, in an operator's words."""

import math
from collections.abc import Sequence

from earwitness_core.audio import seconds
from earwitness_core.results import Exemplar, Finding
from earwitness_core.vocabulary import Content
from workers.bank.index import Voter
from workers.investigate.excerpt import Excerpt
from workers.investigate.tools import Detection, Toolbox

_OTHERS_NAMED = 3
_CLEARLY_NEARER = 0.05
_MOST_TIMES = 100
_SHARES = ((1, "all"), (0.85, "nearly all"), (0.6, "most"), (0.4, "about half"), (0.15, "some"))


def about(
    deciding: Detection, tools: Toolbox, excerpt: Excerpt, exemplars: Sequence[Exemplar], deciders: Sequence[Voter]
) -> list[str]:
    component, on_stem = deciding.component, deciding.stem != "mixture"
    windows = tools.windows(component, on_stem)
    start_s, end_s = map(seconds, excerpt.leg_span(component.start_s, component.end_s))
    leaning = sum(window.llr_as(component.content) > 0 for window in windows)
    heard = f"the {component.content}{', heard by itself,' if on_stem else ''}"
    facts = [f"From {start_s:.1f} s to {end_s:.1f} s, {_share(leaning, len(windows))} of {heard} sounds synthetic."]
    if deciding.log_odds > 0 and (spacing_hz := tools.comb_spacing_hz(component)):
        facts.append(f"It holds faint, steady tones {spacing_hz:.4g} Hz apart, as a generator's decoder leaves.")
    nearest = {exemplar.label: exemplar.similarity for exemplar in reversed(exemplars)}
    facts += [_about_voters(own) for sign in (1, -1) if (own := [one for one in deciders if one.pull * sign > 0])]
    if not deciders and len(nearest) == 2 and abs(nearest["fake"] - nearest["real"]) >= _CLEARLY_NEARER:
        closer, other = ("synthetic", "real") if nearest["fake"] > nearest["real"] else ("real", "synthetic")
        facts.append(f"It is closer to a known {closer} recording than to any known {other} one.")
    if tools.out_of_distribution(component):
        facts.append("The detector is often wrong about audio like this, so the score is less reliable.")
    facts.append("It is of telephone quality." if tools.is_narrow(component) else "It is of wide-band quality.")
    return facts


def about_bar(log_odds: float, bar: float) -> str:
    """As a ratio of odds, which is also how far a confirmed score's odds lie above those of its bar."""
    if abs(margin := log_odds - bar) < math.log(1.5):
        return f"The evidence is just {'past' if margin >= 0 else 'short of'} the bar for confirming it."
    times = f"over {_MOST_TIMES}" if abs(margin) > math.log(_MOST_TIMES) else f"{math.exp(abs(margin)):.0f}"
    if margin > 0:
        return f"The evidence is {times} times as strong as confirming it needs."
    return f"Confirming it would need evidence {times} times as strong."


def _about_voters(voters: Sequence[Voter]) -> str:
    """They all pull one way."""
    names = ", ".join(f"{entry.exemplar_id} (similarity {similarity:.2f})" for (entry, similarity), _ in voters)
    moved, label = ("raised", "synthetic") if voters[0].pull > 0 else ("lowered", "real")
    return f"Its score was {moved} by the known {label} recording{'s' * (len(voters) > 1)} {names}."


def about_others(findings: Sequence[Finding], content: Content | None) -> list[str]:
    """The highest-scoring components of other kinds."""
    others = sorted((finding for finding in findings if finding.content != content), key=lambda one: -one.score)
    if findings and not others:
        return [f"Only {content} is heard."]
    return [
        f"The {finding.content} from {finding.start_s:.1f} s to {finding.end_s:.1f} s"
        f"{'' if finding.stem == 'mixture' else ', heard by itself,'} "
        f"{'is likely real' if finding.verdict == 'real' else 'may be synthetic'} "
        f"(synthetic score {finding.score:.2f})."
        for finding in others[:_OTHERS_NAMED]
    ]


def _share(count: int, total: int) -> str:
    return next((word for least, word in _SHARES if count >= least * total), "a little") if count else "none"
