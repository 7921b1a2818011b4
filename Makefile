PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: install test lint demo gpu-check picture

install: $(VENV)/installed

# torch goes first and pinned, so that pip never searches through its large builds.
$(VENV)/installed: setup.py requirements-runtime.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet '$(TORCH)'
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

# Many tests start a command, which would compile the source again wherever bytecode is not written.
test: install
	$(VENV)/bin/python -m compileall -q fairseq_mmi_nat
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal $(PYTEST_FLAGS)

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/mypy
	$(VENV)/bin/shellcheck --external-sources .ci/run examples/*.sh examples/*.sbatch examples/*/*.sh

gpu-check: install
	$(VENV)/bin/python benchmarks/gpu_check.py $(CHECK_FLAGS)

demo: install
	examples/demo/run.sh runs/demo

# The picture of the served page, taken by one of its tests.
picture: install
	SERVE_PICTURE=docs/serve.png $(VENV)/bin/python -m pytest tests/service/test_page.py -k desktop
