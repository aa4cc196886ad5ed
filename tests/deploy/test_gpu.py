"""The GPU's path, as far as a CPU can run it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from earwitness_core.config import load_settings
from earwitness_core.errors import ModelError
from tests.deploy.site import DEPLOY, variables
from tests.scripted.audio import scripted
from tests.scripted.model import model_dir
from tests.support import cli
from workers.models.gpu import builds, cuda
from workers.models.gpu.batches import FixedBatches
from workers.models.gpu.half_precision import half_precision
from workers.models.onnx_detector import NETWORK_FILE, OUTPUTS
from workers.models.onnx_session import open_session

NETWORK = model_dir() / NETWORK_FILE
QUANTISED = """<ir_version: 10, opset_import: ["" : 20]> g (float[batch, 2] clips) => (float[batch, 2] logits)
<float[2, 2] front = {1e5, 0, 0, 1}, int8[2, 2] packed = {2, -4, 6, 8}, float step = {0.5}, int8 zero = {0}> {
    features = MatMul(clips, front)
    rounded = QuantizeLinear(features, step, zero)
    restored = DequantizeLinear(rounded, step, zero)
    weights = DequantizeLinear(packed, step, zero)
    logits = MatMul(restored, weights)
}"""
without_gpu_build = pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="the GPU build is installed")


@pytest.fixture(scope="module")
def batches():
    return FixedBatches(NETWORK, OUTPUTS, 6, 1, "cpu")


@pytest.fixture(scope="module")
def clips():
    """No two give the same outputs."""
    kinds = product(("speech", "music"), (False, True), range(4))
    return np.stack([scripted(content, 1, fake, speaker) for content, fake, speaker in kinds])


def test_the_int8_layers_become_float16_and_the_front_end_does_not(tmp_path):
    onnx.save(onnx.parser.parse_model(QUANTISED), tmp_path / "int8.onnx")
    model = onnx.load_from_string(half_precision(tmp_path / "int8.onnx"))
    onnx.checker.check_model(model, full_check=True)
    matrices = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer if len(tensor.dims) == 2]
    assert [(values.dtype, values.tolist()) for values in matrices] == [
        (np.float32, [[1e5, 0], [0, 1]]),
        (np.float16, [[1, -2], [3, 4]]),
    ]


def test_every_session_has_one_shape(batches):
    assert [shape.session.get_inputs()[0].shape for shape in batches.shapes] == [[4, 16_000], [6, 16_000]]


def test_a_clip_scores_alike_in_any_batch_and_from_any_thread(batches, clips, monitor):
    spans = [slice(0, 1), slice(3, 8), slice(6, 10), slice(2, 15), slice(15, 16)]
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda span: np.hstack(batches(clips[span])), spans))
    expected = np.hstack(monitor.stages.experts.detector.run(clips))
    for span, part in zip(spans, parts, strict=True):
        np.testing.assert_array_equal(part, expected[span])


def test_a_score_that_is_not_a_number_is_an_error(tmp_path):
    text = "<ir_version: 10, opset_import: ['' : 20]> g (float[batch, 16000] clips) => (float[batch, 16000] logits)"
    onnx.save(onnx.parser.parse_model(text.replace("'", '"') + "{ logits = Log(clips) }"), tmp_path / "log.onnx")
    with pytest.raises(ModelError, match="not finite"):
        FixedBatches(tmp_path / "log.onnx", ["logits"], 2, 1, "cpu")


@without_gpu_build
def test_a_worker_told_to_use_the_gpu_stops_with_the_reason(nats_url):
    done = cli("worker", "screen", "--config", "gpu", "--nats", nats_url, timeout=60)
    assert done.returncode == 2
    assert "is the CPU build" in done.stderr and "make gpu" in done.stderr


@without_gpu_build
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_session_that_lands_on_the_cpu_is_refused(monkeypatch):
    monkeypatch.setattr(cuda, "prepare_cuda", lambda: "a GPU")
    with pytest.raises(ModelError, match="CUDA did not start"):
        open_session(NETWORK, 1, device="cuda")


def test_costly_layers_left_on_the_cpu_are_named():
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(NETWORK, options, providers=["CPUExecutionProvider"])
    session.get_providers = lambda: [cuda.PROVIDER]
    with pytest.raises(ModelError, match=r"would run .*(MatMul|Gemm).* on the CPU"):
        cuda.require_on_gpu(session, "screen.onnx")


@pytest.mark.parametrize(
    ("printed", "status", "version", "cause"),
    [
        ("Failed to load libcublas.so.13: no such file", 0, 13_000, "libcublas.so.13"),
        ("", 100, 13_000, r"driver answers: .*\(100\)"),
        ("", 0, 12_080, "supports CUDA 12, and ONNX Runtime needs 13"),
    ],
)
def test_what_cuda_lacks_is_named(monkeypatch, capsys, printed, status, version, cause):
    def give_version(place):
        place._obj.value = version

    driver = SimpleNamespace(cuInit=lambda _: status, cuDriverGetVersion=give_version)
    driver.cuDeviceGet = driver.cuDeviceGetName = driver.cuGetErrorString = lambda *_: 0
    monkeypatch.setattr(cuda, "require_gpu_build", str)
    monkeypatch.setattr(cuda.ctypes, "CDLL", lambda _: driver)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print(printed))
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0", raising=False)
    with pytest.raises(ModelError, match=cause):
        cuda.prepare_cuda.__wrapped__()
    assert not capsys.readouterr().out


def test_a_build_that_lost_its_files_is_recognised(monkeypatch):
    monkeypatch.setattr(builds, "find_spec", lambda _: None)
    with pytest.raises(ModelError, match="--force-reinstall"):
        builds.installed_build()


def test_the_deployments_gpu_variables_are_the_gpu_profile(monkeypatch):
    expected = load_settings("gpu")
    for name, value in variables(DEPLOY / "gpu.env").items():
        monkeypatch.setenv(name, value)
    assert load_settings() == expected
