"""Reads an imported network's outputs: their kind, which way they point, and whether they beat chance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import mannwhitneyu

from earwitness.evaluation import metrics
from earwitness.evaluation.report import Estimate
from earwitness.importing.listening import Heard
from earwitness.logistic import Floats
from earwitness.training.corpus.manifest import Recording
from earwitness_core.errors import ModelError
from earwitness_core.settings import Signature
from workers.models.outside_network import logits_of

_WORST_EER = 0.4
_CHANCE = 0.001
"""Of a model that knows nothing passing the rank test, in either direction."""


def logits(heard: Heard, signature: Signature) -> Floats:
    """Of fake, for each window."""
    flat = logits_of(heard.outputs.reshape(-1, heard.outputs.shape[2]), signature)
    return np.asarray(flat.reshape(len(heard.outputs), -1).mean(axis=1))


def measured_signature(declared: Signature, heard: Sequence[Heard]) -> Signature:
    outputs = np.concatenate([one.outputs for one in heard])
    sums_to_one = outputs.shape[2] == 1 or np.allclose(outputs.sum(axis=2), 1, atol=1e-3)
    are_probabilities = sums_to_one and outputs.min() >= 0 and outputs.max() <= 1
    signature = declared.model_copy(update={"output": "probabilities" if are_probabilities else "logits"})
    _, fake, scores = _by_recording((one.recording, logits(one, signature).mean()) for one in heard)
    is_upright = mannwhitneyu(scores[fake], scores[~fake]).statistic >= fake.sum() * (~fake).sum() / 2
    return signature if is_upright else signature.model_copy(update={"positive": "real"})


def equal_error_rate(scored: Iterable[tuple[Recording, float]]) -> Estimate:
    """Of recordings, each by the mean of its scores."""
    recordings, fake, scores = _by_recording(scored)
    interval = metrics.source_interval(metrics.equal_error_rate, fake, scores, [row.source for row in recordings])
    return Estimate(value=metrics.equal_error_rate(fake, scores), interval=interval)


def require_skill(name: str, scored: Sequence[tuple[Recording, float]]) -> Estimate:
    """Its equal error rate. Recordings of one source err together, so it must beat chance across sources too."""
    eer, (_, fake, scores) = equal_error_rate(scored), _by_recording(scored)
    is_luck = not mannwhitneyu(scores[fake], scores[~fake]).pvalue < _CHANCE
    if is_luck or eer.value > _WORST_EER or eer.interval[1] >= 0.5:
        raise ModelError(
            f"{name} is not shown to beat chance: its EER is {eer} on {(~fake).sum()} real and {fake.sum()} fake "
            "recordings, where chance is 50%. Check that it was trained to detect synthetic speech, and its "
            "pre-processing; a weak model needs more recordings. Nothing was written"
        )
    return eer


def _by_recording(scored: Iterable[tuple[Recording, float]]) -> tuple[list[Recording], metrics.Truth, Floats]:
    scores = defaultdict(list)
    for recording, score in scored:
        scores[recording].append(score)
    return list(scores), np.array([row.is_fake for row in scores]), np.array(list(map(np.mean, scores.values())))
