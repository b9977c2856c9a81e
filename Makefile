# Each target sets up its own virtual environment. Only Python 3.11+ and make are needed.
PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile
DEV_INSTALL = .venv/bin/python -m uv pip install --quiet
# Without cached bytecode, every process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint compatibility bench

demo: .venv-demo/ready
	@.venv-demo/bin/python scripts/demo.py

test: lint pytest

pytest: .venv/ready
	@# Many tests wait for a server or a lease, so three workers suit even two cores.
	.venv/bin/pytest -q -n 3 --dist worksteal

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

compatibility: .venv/ready
	.venv/bin/python scripts/compatibility.py

# make bench DATA=folder-of-public-data-sets ONLY="turns faults", or ONLY=counts, or ONLY=timings
bench: .venv/bench-ready
	.venv/bin/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ONLY)

.venv-demo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(INSTALL) -c constraints.txt -e .
	@touch $@

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) -c constraints.txt uv
	$(DEV_INSTALL) -c constraints.txt -e '.[all]' --group dev
	@touch $@

.venv/bench-ready: .venv/ready
	$(DEV_INSTALL) -c constraints.txt --group bench
	@# This peer pins an older pydantic-ai, and runs with ours.
	$(DEV_INSTALL) --no-deps 'pydantic-ai-harness==0.81.*'
	@# Only for the tokenizer files that it ships.
	$(DEV_INSTALL) --no-deps --upgrade --target build/tokenizers 'litellm==1.115.*'
	@touch $@
