"""Fitting a manifest, on scores drawn from known distributions."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from earwitness.logistic import balanced_weights, fit_logistic
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit_calibration import ScoredRecording, fit_calibration, fit_tail
from earwitness_core.vocabulary import CONTENTS
from tests.manifests import scripted_manifest
from workers.models.calibration import Tail
from workers.models.experts import WindowScores
from workers.track.runs import Point, RecentScores


def voices(rng, count, seconds, fake, domain="speech", heard_as="speech"):
    """Voices differ with a variance of 1, and their seconds with one of 2. The other experts say the opposite."""
    for number in range(count):
        logits = rng.normal(2 if fake else -2, 1) + rng.normal(0, 2**0.5, seconds)
        column, unused = CONTENTS.index(heard_as), np.zeros((seconds, 4))
        llrs = np.where(np.arange(4) == column, 1, -1) * logits[:, None]
        yield ScoredRecording(
            Recording(Path(f"{number}.wav"), "fake" if fake else "real", domain=domain),
            WindowScores(
                np.arange(seconds), llrs, unused, unused, np.full(seconds, column), unused[:, 0], unused, unused
            ),
        )


def both_labels(rng, count, seconds, **kinds):
    return [scored for fake in (False, True) for scored in voices(rng, count, seconds, fake, **kinds)]


@pytest.mark.parametrize("budget", [0.05, 0.005, 0.0005])
def test_an_exponential_tails_bar_lets_its_budget_through(budget):
    peaks = 1 + np.random.default_rng(0).exponential(0.8, 50_000)
    bar = fit_tail(peaks, np.ones(len(peaks))).bar(budget)
    assert np.exp(-(bar - 1) / 0.8) == pytest.approx(budget, rel=0.15)


def test_a_fitted_manifest_finds_the_true_odds_and_keeps_its_budget_on_new_voices():
    rng = np.random.default_rng(0)
    manifest = fit_calibration(scripted_manifest(), both_labels(rng, 1500, 3), both_labels(rng, 300, 40))
    expert = manifest.experts["speech"]
    line = expert.lines["wide"]
    # Means of -2 and 2 with a variance of 1 make the ratio 4 times the logit.
    assert (manifest.half_weight_s, line.slope) == pytest.approx((2, 4), rel=0.15)
    assert expert.keeps_budget
    alarms, bar = [], manifest.screening_bar("speech", 0.05)
    for scored in voices(rng, 500, 40, fake=False):
        recent, peaks = RecentScores(), []
        for second, logit in enumerate(scored.scores.llrs[:, 0]):
            point = Point(second * 16_000, (second + 1) * 16_000, "speech", logit * line.slope + line.bias, 0)
            recent.add(point, manifest)
            peaks += [stretch.log_odds for stretch in [recent.strongest(manifest)] if stretch]
        alarms.append(max(peaks) >= bar)
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.035)  # two standard errors of the fit and of this count


def test_an_expert_is_fitted_on_what_it_judges_and_not_on_what_bears_its_name():
    clips = both_labels(np.random.default_rng(0), 200, 3, domain="speech", heard_as="singing")
    experts = fit_calibration(scripted_manifest(), clips, []).experts
    assert experts["singing"].lines["wide"].slope > 1
    assert experts["speech"].lines["wide"].slope == 0
    assert not any(expert.keeps_budget for expert in experts.values())


def test_logistic_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(0, 3, (300, 3))
    fake = rng.logistic(size=300) < features @ [1, -2, 0] - 3
    expected = LogisticRegression(C=0.5, class_weight="balanced", tol=1e-10).fit(features, fake)
    design = np.column_stack([features, np.ones(300)])
    found = fit_logistic(design, fake, balanced_weights(fake), precision=(2, 2, 2, 0))
    assert found.coefficients == pytest.approx([*expected.coef_[0], *expected.intercept_], abs=1e-4)
    bounded = fit_logistic(design, fake, non_negative=(False, True, False, False))
    without = fit_logistic(design[:, [0, 2, 3]], fake)
    assert bounded.coefficients == pytest.approx(np.insert(without.coefficients, 1, 0))


@pytest.mark.parametrize("shift", [-3e-5, 0, 3e-5])
def test_a_tail_does_not_depend_on_which_way_its_start_is_rounded(shift):
    peaks = np.array([0.0] * 17 + [1, 2, 4]) + shift
    assert fit_tail(peaks, np.ones(20)) == Tail(start=1, scale=2)
