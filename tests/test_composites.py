from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from earwitness.evaluation import events, metrics
from earwitness.training.corpus.composer import CONDITIONS, Composer
from earwitness.training.corpus.manifest import read_labelled
from earwitness_core.audio import rms
from earwitness_core.errors import InputError
from earwitness_core.vocabulary import CONTENTS
from tests.scripted.audio import scripted
from tests.support import cli, json_lines, write_audio
from workers.investigate.components import Component


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("list"), ["path,label,split,domain,source"]
    for content, label, seed in product(CONTENTS, ("real", "fake"), range(3)):
        path = write_audio(folder / f"{content}-{label}{seed}.wav", scripted(content, 3, label == "fake", seed=seed))
        rows.append(f"{path.name},{label},test,{content},source{seed}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder / "manifest.csv"


@pytest.mark.parametrize("condition", CONDITIONS)
def test_composites_are_seeded_balanced_and_as_described(manifest, condition):
    rows = read_labelled(manifest)
    for number in range(6):
        composite = Composer(rows).compose(condition, number)
        assert np.array_equal(composite.audio, Composer(rows).compose(condition, number).audio)
        assert composite.is_fake == bool(number % 2)
        assert len(composite.parts) == {"single": 1, "C1": 2, "C2": 2, "C3": 3, "splice": 3}[condition]
        assert all(0 <= part.component.start_s < part.component.end_s for part in composite.parts)
        if condition in ("C2", "C3"):
            assert 0 <= 20 * np.log10(rms(composite.voice) / rms(composite.background)) <= 10
    first, second = ([Composer(rows, seed).compose(condition, n).parts for n in range(3)] for seed in (0, 1))
    assert first != second


def test_splits_are_never_mixed_and_a_missing_class_is_named(manifest):
    rows = read_labelled(manifest)
    with pytest.raises(InputError, match="never mix splits"):
        Composer([*rows, replace(rows[0], split="train")])
    with pytest.raises(InputError, match="need fake music"):
        Composer([row for row in rows if (row.domain, row.label) != ("music", "fake")]).check()


def test_event_and_segment_f1_on_known_cases():
    truth = [Component("speech", 1, 6), Component("music", 0, 6)]

    def f1(*speech):
        return events.event_f1([(truth, [Component("speech", *speech), truth[1]])])

    assert [f1(1.2, 6), f1(1.3, 6), f1(1, 5.1), f1(1, 4.9)] == [1, 0.5, 1, 0.5]
    assert events.segment_f1([(truth, [Component("speech", 3, 6), Component("sound", 0, 6)])]) == (2 * 3 / 8) / 2


def test_si_sdr_ignores_scale():
    voice, noise = np.eye(2)
    assert metrics.si_sdr_db(voice, 5 * (voice + noise / 10)) == pytest.approx(20)


def test_evaluate_compares_four_systems(manifest):
    [report] = json_lines(cli("evaluate", manifest, "--composites", 4, "--json").stdout)
    assert report["mean_macro_f1"].keys() == {"single_expert", "always_separate", "planner", "oracle"}
    assert (report["mean_macro_f1"]["planner"], report["mean_macro_f1"]["oracle"]) == (1, 1)
    assert {row["event_f1"] for row in report["conditions"].values()} == {1}
    assert {name: row["count"] for name, row in report["conditions"].items()} == {"C1": 4, "C2": 4, "C3": 4}
    assert report["voice_si_sdr_gain_db"] > 3
    assert (report["splices"]["caught"], report["splices"]["real_splices_called_fake"]) == (1, 0)
    assert "always separate" in cli("evaluate", manifest, "--composites", 2).stdout
