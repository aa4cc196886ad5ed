#!/bin/sh
# Replaces ONNX Runtime's CPU build with its GPU build and the CUDA libraries that it needs.
# Usage: install-gpu.sh [PYTHON], in an environment that has Earwitness. Running it again is harmless.
set -eu
python=${1:-.venv/bin/python}
constraints=$(dirname "$0")/../constraints.txt
version=$(sed -n 's/^onnxruntime==//p' "$constraints")

# First, so that a failed download or an unsupported platform leaves the CPU build working.
"$python" -m pip install --quiet --constraint "$constraints" "onnxruntime-gpu[cuda,cudnn]==$version"
# Both builds write the same files, so removing one breaks the other, which then goes in again.
"$python" -m pip uninstall --quiet --yes onnxruntime
"$python" -m pip install --quiet --force-reinstall --no-deps "onnxruntime-gpu==$version"
"$python" -c 'from workers.models.gpu.builds import require_gpu_build; print(require_gpu_build(), "is the only build installed")'
