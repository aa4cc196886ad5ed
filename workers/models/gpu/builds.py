"""Which build of ONNX Runtime is installed. It never imports ONNX Runtime, which a clash can break."""

from importlib.metadata import distributions
from importlib.util import find_spec

from earwitness_core.errors import ModelError

CPU_BUILD, GPU_BUILD = "onnxruntime", "onnxruntime-gpu"
INSTALL_HINT = "in a clone of the project, run 'make gpu' or 'sh scripts/install-gpu.sh PYTHON'"


def installed_build() -> str:
    """Its name and version."""
    builds = [f"{name} {found.version}" for name in (CPU_BUILD, GPU_BUILD) for found in distributions(name=name)]
    if len({build.split()[0] for build in builds}) > 1:
        raise ModelError(f"{' and '.join(builds)} are both installed, and overwrite each other's files; {INSTALL_HINT}")
    if not builds:
        raise ModelError(f"neither {CPU_BUILD} nor {GPU_BUILD} is installed; run 'pip install {CPU_BUILD}'")
    spec = find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        raise ModelError(
            f"{builds[0]} has lost its files, as happens when the other build is removed; "
            f"run 'pip install --force-reinstall --no-deps {builds[0].replace(' ', '==')}'"
        )
    return builds[0]


def require_gpu_build() -> str:
    build = installed_build()
    if not build.startswith(GPU_BUILD):
        raise ModelError(f"{build} is the CPU build; {INSTALL_HINT}")
    return build
