"""The comparator, and its training on made-up embeddings."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness import Monitor
from earwitness.training.comparator import Heard, fit_comparator
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import to_pcm16
from tests.manifests import scripted_manifest
from tests.scripted.audio import scripted
from tests.scripted.model import scripted_settings
from workers.bank.entries import Encoding, Entry
from workers.bank.folder import BankFolder
from workers.bank.index import ExemplarIndex
from workers.models.manifest import SynthesisEmbedding, load_manifest

PLAIN = SynthesisEmbedding(
    whitening_power=0, near=0.9, softness=0.05, same_recording=0.99, exemplar_saturation=1, default_vote=6
)
BUNDLED = load_manifest(None).synthesis_embedding


def unit(points):
    return (points / np.linalg.norm(points, axis=-1, keepdims=True)).astype(np.float32)


def index_of(points, fake, llrs, embedding):
    entries = [
        Entry(exemplar_id=str(n), label=["real", "fake"][label], encoding=Encoding(encoder="", embedding=at, llr=llr))
        for n, (at, label, llr) in enumerate(zip(points.tolist(), map(int, fake), llrs, strict=True))
    ]
    return ExemplarIndex(entries, unit, embedding)


def test_without_a_network_an_exemplar_votes_with_the_experts_error_on_it():
    points = np.eye(3, dtype=np.float32)
    votes = index_of(points[:2], [False, True], [np.log(3), np.log(3)], PLAIN).vote(points, np.zeros(3))
    weight = np.exp(2)
    assert votes == pytest.approx([-0.75 * weight / (weight + 1), 0.25 * weight / (weight + 1), 0], abs=1e-6)


@given(st.integers(1, 30), st.sampled_from([0, 0.5, 1]), st.integers(0, 999))
def test_pulls_keep_to_their_labels_and_add_up_to_the_vote(count, fake_share, seed):
    rng = np.random.default_rng(seed)
    points, fake = unit(rng.normal(size=(count + 3, 4))), rng.random(count) < fake_share
    index, llrs = index_of(points[3:], fake, rng.normal(0, 20, count), BUNDLED), rng.normal(0, 20, 3)
    voters, votes = index.voters(points[:3], llrs), index.vote(points[:3], llrs)
    assert all((pull > 0) == (neighbour.entry.label == "fake") for neighbour, pull in voters)
    assert sum(pull for _, pull in voters) == pytest.approx(votes.mean())
    assert (abs(votes) <= 1).all()


@pytest.mark.parametrize("count", [1, 30])
def test_the_bundled_network_heeds_a_corrected_false_alarm_and_nothing_far_from_it(count):
    points = unit(np.random.default_rng(0).normal(size=(count + 1, 64)))
    index = index_of(points[1:], [False] * count, [5] * count, BUNDLED)
    stranger, repeat = index.vote(points[:2], np.full(2, 5.0))
    assert repeat < -0.8 and stranger > -0.1


def test_episodes_teach_it_to_use_neighbours_that_similarity_alone_ignores():
    rng = np.random.default_rng(0)

    def source(name, fake, count):
        """The expert knows nothing, and a source's recordings have a similarity of only about 0.7."""
        centre = unit(rng.normal(size=32))
        row = Recording(Path(name), ["real", "fake"][fake], source=name)
        points = unit(centre + 0.12 * rng.normal(size=(count, 32)))
        return [Heard(row, bool(n % 2), np.zeros(1), point[None]) for n, point in enumerate(points)]

    heard = [one for n in range(20) for one in source(f"s{n}", n % 2, 24)]
    manifest = scripted_manifest(synthesis_embedding=PLAIN)
    learned = PLAIN.model_copy(update={"comparator": fit_comparator(heard, unit, manifest, 60, steps=80)})
    site = np.concatenate([one.embeddings for fake in (0, 1) for one in source("new", fake, 20)])
    sides = np.repeat([-1, 1], 10)
    before, after = (
        sides * index_of(site[::2], sides > 0, np.zeros(20), one).vote(site[1::2], np.zeros(20))
        for one in (PLAIN, learned)
    )
    assert before.mean() < 0.2 < 0.6 < after.mean() and after.min() > 0
    assert fit_comparator(heard[:100], unit, manifest, 60) == []


def test_layers_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="from 9 inputs to 2 outputs"):
        SynthesisEmbedding(**PLAIN.model_dump() | {"comparator": [{"weights": [[0, 0]], "biases": [0, 0]}]})


def test_an_alert_names_the_exemplar_that_decided_it(tmp_path):
    # The expert takes this speaker for real.
    known, call = (scripted("speech", 8, False, 1, seed) for seed in (0, 1))
    settings = scripted_settings(bank={"dir": tmp_path})
    BankFolder(tmp_path).put(Entry(exemplar_id="fraud-1", label="fake", playable=True, pcm=to_pcm16(known)))
    result = Monitor(settings).scan(call, 16_000)
    assert result.verdict == "fake"
    assert "raised by the known synthetic recording fraud-1 (similarity 1.00)" in result.explanation
    [decider] = [one for one in result.exemplars if one.pull]
    assert (decider.exemplar_id, decider.playable, decider.pull) == ("fraud-1", True, pytest.approx(12, abs=0.1))
