PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-faults test-hosts lint bench bench-gpu bench-search

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/ablation run search_spaces/demo.yaml

test: $(INSTALLED)
	$(BIN)/pytest

test-faults: $(INSTALLED)
	$(BIN)/pytest -m slow --ignore tests/test_hosts.py

# As root, on a machine that can be spared: see docs/cluster.md.
test-hosts: $(INSTALLED)
	$(BIN)/pytest -m slow tests/test_hosts.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is a study's data.source, such as cifar10. Without it, images of that shape are generated.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

bench-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks --repeats 1 $(if $(DATA),--data $(DATA)) gpu-steady gpu-layer gpu-families gpu-sweep

bench-search: $(INSTALLED)
	$(BIN)/python -m benchmarks.replay
