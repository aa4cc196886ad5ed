import numpy as np
import pytest

from tests.test_comparator import PLAIN, unit
from workers.models.router import Router, write_reference

REAL, FAKE, LONE, NOWHERE = np.eye(8, dtype=np.float32)[:4]


@pytest.fixture
def router(tmp_path):
    """Four sources around each of two points, and one of a few fakes by itself."""
    rng = np.random.default_rng(0)
    sources = [(REAL, False, f"real-{n}", 40) for n in range(4)] + [(FAKE, True, f"fake-{n}", 40) for n in range(4)]
    rows = [
        (unit(point + 0.05 * rng.normal(size=(3, 8))), fake, name)
        for point, fake, name, count in [*sources, (LONE, True, "lone", 2)]
        for _ in range(count)
    ]
    write_reference(tmp_path, *zip(*rows, strict=True))
    return Router(tmp_path, PLAIN)


def test_audio_is_flagged_when_its_neighbours_contradict_the_expert_or_are_far(router):
    points, llrs = np.stack([REAL, REAL, FAKE, FAKE, NOWHERE, NOWHERE]), np.array([-3.0, 3, 3, -3, 3, -3])
    assert router.out_of_distribution(points, llrs).tolist() == [False, True, False, True, True, True]


def test_a_span_is_judged_by_its_mean_score(router):
    points = np.stack([REAL] * 3)
    assert not router.span_out_of_distribution(points, np.array([1.0, 1, -5]))
    assert router.span_out_of_distribution(points, np.array([-1.0, -1, 5]))


def test_a_source_can_be_left_out(tmp_path):
    sources = ["real"] * 20 + ["fake"] * 20
    write_reference(
        tmp_path, [REAL[None]] * 20 + [unit(REAL + FAKE / 9)[None]] * 20, [False] * 20 + [True] * 20, sources
    )
    flags = [Router(tmp_path, PLAIN).out_of_distribution(REAL[None], -np.ones(1), one)[0] for one in ("fake", "real")]
    assert flags == [False, True]
