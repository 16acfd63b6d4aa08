PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,grpc,kubernetes,postgres
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo test test-chaos test-web test-postgres test-kubernetes test-kubelet test-lightning test-slurm lint proto promtool

$(BIN)/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@

demo: $(BIN)/.installed
	$(BIN)/muster demo

test: $(BIN)/.installed
	$(BIN)/pytest -q -n 2 -m 'not chaos and not web and not postgres and not lightning and not slurm'

# Many seeds of the fault harness, and the planted bugs.
test-chaos: $(BIN)/.installed
	$(BIN)/pytest -q -n 2 -m chaos

# The page in Chromium, and the routes under Schemathesis.
test-web: $(BIN)/.installed
	$(BIN)/pytest -q -n 2 -m web

# Replicas that share a log, on a PostgreSQL that the tests start.
test-postgres: $(BIN)/.installed
	$(BIN)/pytest -q -n 2 -m postgres

# Against a real control plane, which micromamba installs once into ~/.cache/muster.
test-kubernetes: $(BIN)/.installed
	$(BIN)/pytest -q tests/kubernetes/cluster

# A gang on a real kubelet. It needs root on Debian.
test-kubelet: $(BIN)/.installed
	tests/kubernetes/kubelet/run $(BIN)/python

# The documented training recipe. PyTorch is large, so it has an environment of its own.
.venv/lightning/.installed: tests/training/requirements.txt | $(BIN)/.installed
	$(PYTHON) -m venv .venv/lightning
	.venv/lightning/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	touch $@

test-lightning: .venv/lightning/.installed
	$(BIN)/pytest -q -m lightning tests/training

# submitit, Hydra, Dask and Snakemake, unmodified, and cases recorded from Slurm. They mostly wait, so four run at once.
.venv/slurm/.installed: tests/slurm/requirements.txt | $(BIN)/.installed
	$(PYTHON) -m venv .venv/slurm
	.venv/slurm/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	touch $@

test-slurm: .venv/slurm/.installed
	$(BIN)/pytest -q -n 4 -m slurm tests/slurm

# About ten minutes, on a machine with nothing else to do. docs/performance.md has the others.
bench: $(BIN)/.installed
	$(BIN)/python benchmarks/core.py
	$(BIN)/python benchmarks/latency.py --via http
	$(BIN)/python benchmarks/latency.py --via grpc
	$(BIN)/python benchmarks/polling.py

# The root folder is the package, so mypy needs a link to it under the package's name.
lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy_path && ln -sfn .. .mypy_path/muster
	cd .mypy_path && ../$(BIN)/mypy --config-file ../pyproject.toml -p muster
	$(BIN)/lint-imports

proto: $(BIN)/.installed
	$(BIN)/python -m grpc_tools.protoc -Imanagers/grpc --descriptor_set_out=managers/grpc/si.binpb si.proto

# Unpacked from Debian's package rather than installed, which would start a Prometheus server.
promtool: $(BIN)/.installed
	command -v promtool || test -x $(BIN)/promtool || ( set -e; cd "$$(mktemp -d)"; trap 'rm -r "$$PWD"' EXIT; \
		apt-get -qq download prometheus || { apt-get -qq update; apt-get -qq download prometheus; }; \
		dpkg -x prometheus_*.deb .; install usr/bin/promtool "$(CURDIR)/$(BIN)" )
