# orjson has no build for Python 3.15 yet, so this is the one in .python-version where it is installed.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint wheel-check bench

demo: .venv/.product
	@$(BIN)/davepi-agent demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

wheel-check: .venv/.dev
	$(BIN)/python .ci/check_wheel.py

# The JS agent joins with: make bench JS_AGENT="node /path/to/bin/davepi-agent.js"
bench: .venv/.dev .venv/peers/pydantic-ai .venv/peers/openai-agents
	@$(BIN)/python -m bench.compare "ours=$(CURDIR)/$(BIN)/davepi-agent" $(if $(JS_AGENT),"js=$(JS_AGENT)") \
		$(foreach peer,pydantic-ai openai-agents,"$(peer)=$(CURDIR)/.venv/peers/$(peer)/bin/python $(CURDIR)/bench/peers.py $(peer)")

.venv/peers/pydantic-ai: PACKAGE = pydantic-ai-slim[openai,mcp]
.venv/peers/openai-agents: PACKAGE = openai-agents
.venv/peers/%: | $(BIN)/python
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install -q aiohttp '$(PACKAGE)' || { rm -r $@; false; }

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 is needed: make PYTHON=python3.14 ...")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv ..."
	@$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.product
