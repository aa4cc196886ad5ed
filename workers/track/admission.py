"""A score is held only against the bars of the model that gave it."""

from earwitness_core.messages import Investigation, Score
from workers.models.manifest import Manifest

_ADVICE = "give every process the same version and screen.model_dir"


def admitted(score: Score, manifest: Manifest) -> Score:
    """The score, or a gap in place of another model's."""
    if score.reading is None or score.reading.model == manifest.id:
        return score
    note = f"it was scored by {score.reading.model}, but the bars are those of {manifest.id}; {_ADVICE}"
    return score.model_copy(update={"kind": "gap", "reading": None, "note": note})


def admitted_answer(answer: Investigation, manifest: Manifest) -> Investigation:
    """The answer, or a failure in place of another model's. Its audio can still be heard."""
    if answer.failure or manifest.id in answer.models:
        return answer
    failure = f"it was not scored by {manifest.id}, whose bars apply; {_ADVICE}"
    return answer.model_copy(update={"failure": failure, "log_odds": None, "findings": []})
