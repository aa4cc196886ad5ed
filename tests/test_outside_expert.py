"""A graph with Spectra-AASIST3's signature, whose logits are those of the bundled speech expert."""

import onnx
import pytest
from onnx.compose import add_prefix, merge_models

from earwitness import Monitor
from earwitness_core.config import load_settings
from earwitness_core.errors import ModelError
from earwitness_core.settings import InvestigateSettings, Settings
from workers.models.files import BUNDLED_MODEL_DIR

BEFORE = """before (float[B, 64600] wav) => (float[B, 16000] second)
<int64[1] start = {16000}, int64[1] end = {32000}, int64[1] axis = {1}> { second = Slice(wav, start, end, axis) }"""
AFTER = """after (float[B, 4] experts) => (float[B, 2] logits)
<float[4, 2] pick = {1, -1, 0, 0, 0, 0, 0, 0}> { logits = MatMul(experts, pick) }"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    bundled = add_prefix(onnx.load(BUNDLED_MODEL_DIR / "screen.onnx"), "inner_")
    before, after = (
        onnx.helper.make_model(
            onnx.parser.parse_graph(text), ir_version=bundled.ir_version, opset_imports=bundled.opset_import
        )
        for text in (BEFORE, AFTER)
    )
    model = merge_models(
        merge_models(before, bundled, [("second", "inner_clips")]), after, [("inner_logits", "experts")]
    )
    del model.graph.output[:-1]
    path = tmp_path_factory.mktemp("outside")
    onnx.save(model, path / "model.onnx")
    return path


def monitor_with(folder, **changes):
    declared = load_settings("accurate").investigate.expert.model_copy(
        update={"model": str(folder), "pre_emphasis": 0} | changes
    )
    return Monitor(Settings(investigate=InvestigateSettings(expert=declared)))


def test_its_calibrated_score_decides_an_escalation(folder, spoofed_file):
    result = monitor_with(folder, slope=3).scan(spoofed_file)
    assert (result.verdict, result.trace[-1].model, result.models[-1]) == ("fake", folder.name, folder.name)
    assert monitor_with(folder, bias=-100).scan(spoofed_file).verdict != "fake"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"positive": "fake"}, "check investigate.expert.positive"),
        ({"input_samples": 32_000}, "cannot run on 32000"),
        ({"file": "gone.onnx"}, "cannot be loaded"),
    ],
)
def test_a_wrong_declaration_stops_start_up(folder, changes, cause):
    with pytest.raises(ModelError, match=cause):
        monitor_with(folder, **changes)
