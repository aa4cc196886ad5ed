"""What `import` makes of graphs, repositories and audio that are not as expected."""

import json
import pickle
import shutil
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx
import pytest

from earwitness.importing.calibration_set import choose, public_set, public_sources
from earwitness.importing.fitting import Support, safe_tail
from earwitness.importing.labels import real_column
from earwitness.training.corpus.manifest import Recording
from earwitness_core.errors import InputError, ModelError
from earwitness_core.settings import Signature
from tests.importing.support import imported, voice, write_graph
from workers.models.calibration import Tail
from workers.models.outside_network import OutsideNetwork

CLASSIFIER = {"architectures": ["Wav2Vec2ForSequenceClassification"], "model_type": "wav2vec2"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A repository's files. Like the hub's client, the stand-in makes a folder of links, named after the commit."""
    (remote := tmp_path / "remote").mkdir()
    (snapshot := tmp_path / "c0ffee").mkdir()

    def download(model, revision, allow_patterns):
        for file in remote.iterdir():
            if any(fnmatch(file.name, one) for one in allow_patterns) and not (snapshot / file.name).exists():
                (snapshot / file.name).symlink_to(file)
        return str(snapshot)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return remote


@pytest.mark.parametrize("kind", ["probability", "embedding first"])
def test_outputs_are_recognised(kind, labelled, tmp_path):
    report = imported(write_graph(tmp_path / "model.onnx", kind), labelled, tmp_path / "out", hop_s=2)
    signature = report.imported.signature
    assert (signature.output, signature.positive, report.eer.value) == ("probabilities", "fake", 0)


def test_a_hub_graph_with_separate_weights_and_misleading_labels(hub, graph, labelled, tmp_path):
    onnx.save(onnx.load(graph), hub / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    (hub / "config.json").write_text(json.dumps({"id2label": {"0": "bonafide", "1": "spoof"}}))
    (hub / "modeling.py").touch()
    report = imported("someone/tone", labelled, tmp_path / "out", hop_s=2)
    assert (report.imported.name, report.imported.revision) == ("someone/tone", "c0ffee")
    assert report.imported.signature.positive == "real"
    assert any("label names say the opposite" in note for note in report.notes)
    assert not (tmp_path / "c0ffee/modeling.py").exists()


@pytest.mark.parametrize(("kind", "hz"), [("fake, real", 450), ("constant", 950)])
def test_a_model_at_chance_is_refused_and_leaves_nothing(kind, hz, labelled, tmp_path):
    untrained = write_graph(tmp_path / "untrained.onnx", kind, hz)
    with pytest.raises(ModelError, match="untrained is not shown to beat chance"):
        imported(untrained, labelled, tmp_path / "out", hop_s=2)
    assert list(tmp_path.iterdir()) == [untrained]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (CLASSIFIER, "pickled weights"),
        (CLASSIFIER | {"auto_map": {"AutoModel": "modeling.Model"}}, "code of its own"),
        ({"architectures": ["Wav2Vec2ForCTC"]}, "Wav2Vec2ForCTC, and not a classifier"),
        ({}, "no .onnx file"),
    ],
)
def test_pickles_and_code_are_neither_fetched_nor_run(hub, labelled, tmp_path, config, cause):
    (hub / "config.json").write_text(json.dumps(config))
    (hub / "pytorch_model.bin").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    (hub / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for model in ("someone/model", hub):
        with pytest.raises(ModelError, match=cause):
            imported(model, labelled, tmp_path / "out")
    with pytest.raises(ModelError, match="is not opened"):
        imported(hub / "pytorch_model.bin", labelled, tmp_path / "out")
    assert ([file.name for file in (tmp_path / "c0ffee").iterdir()], (tmp_path / "ran").exists()) == (
        ["config.json"],
        False,
    )


def test_bad_input_names_its_cause(graph, labelled, tmp_path):
    out = tmp_path / "out"
    (tmp_path / "broken.onnx").write_text("not a graph")
    for model, options, cause in [
        (tmp_path / "gone", {}, "no such file"),
        (tmp_path / "broken.onnx", {}, "cannot be loaded"),
        (write_graph(tmp_path / "mel.onnx", "features"), {}, "and not features"),
        (tmp_path, {}, "holds 2 .onnx files; name one in --file"),
        (graph, {"source": {"window_s": 4}}, "takes 2 s and nothing else"),
        (graph, {"hop_s": 3}, "would leave audio unheard"),
    ]:
        with pytest.raises((ModelError, InputError), match=cause):
            imported(model, labelled, out, **options)
    with pytest.raises(InputError, match="is in use"):
        imported(graph, labelled, tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["broken.onnx", "mel.onnx"]


def test_a_recording_that_cannot_be_read_does_not_count(graph, labelled, tmp_path):
    copy = shutil.copytree(labelled, tmp_path / "audio")
    (copy / "fake/0.wav").write_bytes(b"")
    with pytest.raises(InputError, match="there are 20 and 9"):
        imported(graph, copy, tmp_path / "out", hop_s=2)


def test_the_gpus_padded_batches_change_no_score(graph):
    windows = np.stack([voice(2, toned=seed % 2, seed=seed) for seed in range(5)])
    signature = Signature(input_samples=32_000, positive="real", standardise=True)
    single, padded = (OutsideNetwork(graph, "tone", signature, 1, batch_size=size).logits(windows) for size in (1, 4))
    assert padded == pytest.approx(single, abs=1e-3)


def test_the_real_label_is_found_or_asked_for():
    config = {"id2label": {"0": "tts", "1": "Bona-fide", "2": "vc"}}
    assert (real_column(config, None), real_column(config, "VC")) == (1, 2)
    assert real_column({"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}, None) is None
    with pytest.raises(ModelError, match="labels are a, b, c; name the one"):
        real_column({"id2label": {"0": "a", "1": "b", "2": "c"}}, None)


def test_a_large_source_or_one_talkative_voice_does_not_fill_the_set():
    def rows(count, label="real", **columns):
        return [Recording(Path(f"{label}{columns}{number}"), label, **columns) for number in range(count)]

    listed = [*rows(50, source="a", speaker="one"), *rows(50, source="b"), *rows(9, source="c"), *rows(30, "fake")]
    sources = [row.source for row in choose(listed, 20)]
    assert [sources.count(name) for name in ("a", "b", "c", "")] == [1, 10, 9, 10]


@pytest.mark.parametrize("count", [20, 100])
def test_bars_keep_the_budget_on_average(count):
    rng = np.random.default_rng(0)
    tails = [safe_tail(rng.gumbel(size=count), Support(count, 30), Tail(start=0, scale=0)) for _ in range(500)]
    assert np.mean([1 - np.exp(-np.exp(-tail.bar(0.005))) for tail in tails]) < 0.0075


def test_short_clips_raise_the_bars():
    peaks = np.random.default_rng(0).gumbel(size=200)
    calls, clips = (safe_tail(peaks, Support(200, speech_s), Tail(start=0, scale=0)) for speech_s in (30, 4))
    assert clips.bar(0.005) > calls.bar(0.005) + 1


def test_the_public_set_holds_nothing_that_trained_or_tests_the_host(tmp_path):
    assert [source.split for source in public_sources()] == ["dev"] * 20
    with pytest.raises(InputError, match="give labelled audio of your own"):
        public_set(clones=tmp_path)
