# make demo     set everything up, then compile, check and time an example
# make test     lint, check types and layers, and run the tests
# make perf     time akgpy against its peers; installs PyTorch and ONNX Runtime
# make conformance  run ONNX's and PyTorch's operator tests, and pretrained models that it downloads
# make bundles  write the GPU benchmarks to build/bundles, for a machine that has the GPU
PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
GPU ?= a100
BIN := $(VENV)/bin
# NVIDIA's packages are for Linux. Elsewhere the tests that need them are skipped.
CUDA := $(if $(filter Linux,$(shell uname -s)),$(VENV)/.has-cuda $(VENV)/.has-cuda-test)

# Many tests start Python again, which without bytecode would compile PyTorch and TVM from source each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test perf conformance bundles
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-akgpy
	$(BIN)/akgpy run examples/bias_layer_norm.json --check

test: $(VENV)/.has-akgpy $(VENV)/.has-test $(CUDA)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

perf: $(VENV)/.has-akgpy $(VENV)/.has-perf $(CUDA)
	$(BIN)/python perf/latency.py --data $(DATA)
	$(BIN)/python perf/layers.py
	$(BIN)/python perf/contractions.py
	$(BIN)/python perf/networks.py
	$(BIN)/python perf/algebra.py
	$(BIN)/python perf/rewrites.py
	$(BIN)/python perf/graph_networks.py --data $(DATA)
	$(BIN)/python perf/map_reduce.py
	$(BIN)/python perf/memory_limits.py
	$(BIN)/python perf/workers.py
	$(BIN)/python perf/ranges.py
	$(BIN)/python perf/fusing.py
	$(BIN)/python perf/fused_kernels.py --data $(DATA)
	$(BIN)/python perf/queries.py --data $(DATA)
	$(BIN)/python perf/gpu_tiles.py --data $(DATA)
	$(BIN)/python perf/gpu_kernels.py compiler --data $(DATA)
	$(BIN)/python perf/gpu_kernels.py sectors --data $(DATA)
	$(BIN)/python perf/npu_kernels.py --data $(DATA)
	$(BIN)/python perf/npu_tiles.py --data $(DATA)
	$(BIN)/python perf/npu_zigzag.py
	$(BIN)/python perf/tuning.py --data $(DATA) --suite fresh
	$(BIN)/python perf/metaschedule.py
	$(BIN)/python perf/predictions.py --data $(DATA)

conformance: $(VENV)/.has-akgpy $(VENV)/.has-test $(VENV)/.has-perf
	$(BIN)/python perf/onnx_nodes.py
	$(BIN)/python perf/onnx_models.py
	$(BIN)/python perf/pretrained.py
	$(BIN)/python perf/opinfo.py

bundles: $(VENV)/.has-akgpy
	$(BIN)/python perf/gpu_bundles.py build/bundles --hardware $(GPU) --data $(DATA)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("akgpy needs Python 3.11 or later; name one with make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: requirements/%.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

$(VENV)/.has-akgpy: pyproject.toml $(VENV)/.has-run
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@
