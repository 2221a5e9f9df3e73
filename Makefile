PYTHON ?= python3
BIN := .venv/bin
PORT := 8080
SLOW := slow or airflow or browser or celery or spark

.PHONY: setup kernels demo up test test-slow lint docs settings

setup: .venv/.installed

.venv/.installed: pyproject.toml requirements.txt constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -c constraints.txt -e ".[dev]"
	$(MAKE) --no-print-directory kernels
	touch $@

# A tiny run leaves the kernels compiled beside their source, where every later process finds them.
kernels:
	logs=$$(mktemp -d) && trap 'rm -rf "$$logs"' EXIT \
	&& $(BIN)/installcast simulate "$$logs" --days 3 --impressions-per-day 4000 >/dev/null 2>&1 \
	&& { $(BIN)/installcast run "$$logs/installcast.yaml" >/dev/null 2>&1 || echo "The first run will compile the kernels."; }

demo/installcast.yaml: | setup
	$(BIN)/installcast simulate demo

demo: setup demo/installcast.yaml
	$(BIN)/installcast run demo/installcast.yaml

up: setup demo/installcast.yaml
	$(BIN)/installcast up demo/installcast.yaml --port $(PORT)

test: setup
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile -m "not ($(SLOW))"

# Needs Chromium, and the programs that .ci/services installs. Airflow often waits, so three workers suit two cores.
test-slow: setup
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -c constraints.txt -e ".[dev,spark,cluster]"
	$(BIN)/pytest -q -rs -n 3 --dist loadfile --no-loadscope-reorder -m "$(SLOW)"

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/mkdocs build

settings: setup
	$(BIN)/python -m installcast.config.reference > docs/settings.md
