"""The GPU's path, as far as a CPU can run it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from earwitness_core.audio import CLIP_SAMPLES
from earwitness_core.config import load_settings
from earwitness_core.errors import ModelError
from tests.deploy.site import DEPLOY, variables
from tests.support import cli
from workers.models.files import BUNDLED_MODEL_DIR
from workers.models.gpu import builds, cuda
from workers.models.gpu.batches import FixedBatches
from workers.models.gpu.half_precision import half_precision
from workers.models.onnx_detector import NETWORK_FILE, OUTPUTS
from workers.models.onnx_session import open_session

NETWORK = BUNDLED_MODEL_DIR / NETWORK_FILE
without_gpu_build = pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="the GPU build is installed")


@pytest.fixture(scope="module")
def batches():
    return FixedBatches(NETWORK, OUTPUTS, 6, 1, "cpu")


@pytest.fixture(scope="module")
def clips(real, synthetic):
    return np.concatenate([audio[: 8 * CLIP_SAMPLES].reshape(8, -1) for audio in (real, synthetic)])


def test_the_int8_layers_become_float16_and_the_spectrogram_does_not():
    model = onnx.load_from_string(half_precision(NETWORK))
    onnx.checker.check_model(model, full_check=True)
    tensors = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    packed = sum(np.prod(t.dims) for t in onnx.load(NETWORK).graph.initializer if t.data_type == t.INT8 and t.dims[1:])
    assert sum(values.size for values in tensors if values.dtype == np.float16 and values.ndim > 1) == packed > 0
    assert [values.dtype for values in tensors if values.shape in ((482, 512), (402, 400))] == [np.float32] * 2


def test_scores_follow_the_cpus(batches, clips, monitor):
    expected, (logits, presence, embeddings) = monitor.stages.experts.detector.run(clips), batches(clips)
    np.testing.assert_allclose(logits, expected.logits, atol=0.35)
    np.testing.assert_allclose(presence, expected.presence, atol=0.06)
    assert abs((logits - expected.logits).mean()) < 0.04
    assert (embeddings * expected.synthesis_embeddings).sum(axis=1).min() > 0.995


def test_every_session_has_one_shape(batches):
    assert [shape.session.get_inputs()[0].shape for shape in batches.shapes] == [[4, CLIP_SAMPLES], [6, CLIP_SAMPLES]]


def test_a_clip_scores_alike_in_any_batch_and_from_any_thread(batches, clips):
    spans = [slice(0, 1), slice(3, 8), slice(6, 10), slice(2, 15), slice(15, 16)]
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda span: batches(clips[span])[0], spans))
    whole = batches(clips)[0]
    for span, part in zip(spans, parts, strict=True):
        np.testing.assert_allclose(part, whole[span], atol=0.02)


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
    with pytest.raises(ModelError, match=r"would run .*Conv.* on the CPU"):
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


def test_the_gpu_profile_puts_every_large_model_there():
    settings = load_settings("gpu")
    assert settings.screen.device == settings.investigate.device == "cuda"
    assert (settings.investigate.separator, settings.investigate.orchestrator) == ("demucs", "allm")


@pytest.mark.slow
def test_the_gpu_check_runs_as_a_rehearsal():
    script = [sys.executable, Path(__file__).parents[2] / "scripts" / "check-gpu.py"]
    environment = os.environ | {"EARWITNESS_SCREEN_BATCH_SIZE": "4"}
    done = cli("--rehearse", "--duration", 0.2, "--workers", 2, command=script, env=environment)
    assert done.returncode == 0
    assert ": agrees" in done.stdout and "streams with 2 worker(s)" in done.stdout


def test_the_deployments_gpu_variables_are_the_gpu_profile(monkeypatch):
    expected = load_settings("gpu")
    for name, value in variables(DEPLOY / "gpu.env").items():
        monkeypatch.setenv(name, value)
    assert load_settings() == expected
