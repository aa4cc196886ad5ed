"""Gets a session onto the GPU, or says why not. Left alone, ONNX Runtime would carry on with the CPU."""

import ctypes
import io
from contextlib import redirect_stdout
from functools import cache

import onnxruntime

from earwitness_core.errors import ModelError
from workers.models.gpu.builds import INSTALL_HINT, require_gpu_build

PROVIDER = "CUDAExecutionProvider"
PROVIDER_OPTIONS = {
    # The default times every algorithm, and may pick another at the next start.
    "cudnn_conv_algo_search": "HEURISTIC",
    # The spectrogram is a convolution inside the graph, and TF32's ten bits would bury its quiet bins.
    "use_tf32": "0",
    "arena_extend_strategy": "kSameAsRequested",
}
_DRIVER = "libcuda.so.1"
_COSTLY = ("Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU")


@cache
def prepare_cuda() -> str:
    """Loads CUDA's libraries, and returns the GPU's name."""
    try:
        require_gpu_build()
        _load_libraries()
        return _first_gpu()
    except ModelError as error:
        raise ModelError(f"the settings ask for the GPU, but {error}") from error


def require_on_gpu(session: onnxruntime.InferenceSession, name: str) -> None:
    if PROVIDER not in session.get_providers():
        raise ModelError(f"the settings ask for the GPU, but CUDA did not start for {name}; ONNX Runtime logged why")
    # Arithmetic on shapes is meant to stay on the CPU.
    if costly := sorted(kind for kind in operators_on_cpu(session) if any(part in kind for part in _COSTLY)):
        raise ModelError(f"the settings ask for the GPU, but {name} would run {', '.join(costly)} on the CPU")


def operators_on_cpu(session: onnxruntime.InferenceSession) -> set[str]:
    parts = session.get_provider_graph_assignment_info()
    return {node.op_type for part in parts if part.ep_name != PROVIDER for node in part.get_nodes()}


def _load_libraries() -> None:
    # It reports by printing, which would also land in the middle of `scan --json`.
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    for line in printed.getvalue().splitlines():
        if line.startswith("Failed to load"):
            raise ModelError(f"a CUDA library is missing ({line}); {INSTALL_HINT}")


def _first_gpu() -> str:
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise ModelError(f"there is no NVIDIA driver ({_DRIVER}); a container needs to be given the GPU") from error
    device, name, version = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.c_int()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    )
    if status:
        reason = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(reason))
        raise ModelError(f"the NVIDIA driver answers: {(reason.value or b'an error').decode()} ({status})")
    offered, needed = version.value // 1000, int(onnxruntime.cuda_version.partition(".")[0])
    if offered < needed:
        raise ModelError(f"the NVIDIA driver supports CUDA {offered}, and ONNX Runtime needs {needed}; update it")
    return name.value.decode()
