PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(abspath $(VENV))/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
TOOLS := $(CURDIR)/.tools
KUBEBUILDER_ASSETS ?= $(TOOLS)/bin
WITH_SERVERS := KUBEBUILDER_ASSETS="$(KUBEBUILDER_ASSETS)"

# Packages are installed uncompiled, and the tests start hundreds of Python processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test e2e e2e-cluster lint soak bench tox clean

demo: $(VENV)/installed
	$(BIN)/kuberay-provider demo

test: $(VENV)/installed-test
	$(BIN)/pytest -n $(JOBS) --dist worksteal tests

e2e: $(VENV)/installed-test $(KUBEBUILDER_ASSETS)/kube-apiserver
	$(WITH_SERVERS) $(BIN)/pytest -n $(JOBS) --dist worksteal e2e

e2e-cluster: $(VENV)/installed-test
	$(BIN)/pytest --timeout 900 e2e_cluster $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/installed-test
	$(BIN)/python -m tests.promises.soak $(ARGS)

bench: $(VENV)/installed-dev $(KUBEBUILDER_ASSETS)/kube-apiserver
	$(WITH_SERVERS) $(BIN)/python -m benchmarks $(ARGS)

tox: $(VENV)/installed-dev
	$(BIN)/tox $(ARGS)

clean:
	rm -rf $(VENV) $(TOOLS) .tox build dist

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@

$(TOOLS)/bin/kube-apiserver:
	@test -n "$(CONDA)" || { echo "Install micromamba, or set KUBEBUILDER_ASSETS to a folder with etcd and kube-apiserver."; exit 1; }
	$(CONDA) create --quiet --yes --prefix $(TOOLS) --override-channels --channel conda-forge \
		'kubernetes-server=1.34' etcd prometheus
