PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev

.PHONY: test lint

$(BIN)/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@

test: $(BIN)/.installed
	$(BIN)/pytest -q -n 2

# The root folder is the package, so mypy needs a link to it under the package's name.
lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy_path && ln -sfn .. .mypy_path/muster
	cd .mypy_path && ../$(BIN)/mypy --config-file ../pyproject.toml -p muster
	$(BIN)/lint-imports
