BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Any install brings the CPU build of ONNX Runtime back.
KEEP_GPU := test ! -e .venv/.gpu || sh scripts/install-gpu.sh

.PHONY: demo test test-slow gpu install lint system test-system

demo: install
	$(BIN)/earwitness demo

test: lint | test-system
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

test-slow: .venv/.dev | test-system
	$(BIN)/pytest -m slow

gpu: install
	$(PIP) --editable '.[gpu,allm,demucs]'
	sh scripts/install-gpu.sh
	@touch .venv/.gpu

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.base

system:
	@sh scripts/set-up.sh

test-system:
	@sh scripts/set-up.sh tests

.venv/.base: pyproject.toml constraints.txt | system
	$(PIP) --editable .
	@$(KEEP_GPU)
	@touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable '.[dev]'
	@$(KEEP_GPU)
	@touch $@
