PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: chart demo pictures test test-unit test-engines e2e lint bench soak constraints clean

demo: .venv-demo/installed
	.venv-demo/bin/lwsctl demo

# Flux drops symlinks, so the chart holds copies of what kustomize installs. A test compares them.
chart:
	cp $(addprefix manifests/base/,controller.yaml crd.yaml incident-crd.yaml user-roles.yaml) charts/lwsctl/files
	cp $(addprefix manifests/components/monitoring/,dashboard.json monitoring.yaml) charts/lwsctl/files

pictures: .venv/installed
	.venv/bin/python tools/pictures.py

test-unit: .venv/installed
	.venv/bin/pytest --numprocesses 3 --ignore tests/integration --ignore tests/sandbox/test_commands.py

# The tests start lwsctl hundreds of times, which takes twice as long wherever Python may not save its bytecode.
test: lint
	.venv/bin/python -m compileall -q lwsctl
	.venv/bin/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

test-engines: .venv/installed
	.venv/bin/python -m compileall -q lwsctl
	.venv/bin/pytest -v -rP --timeout 900 tests/real_engines $(ARGS)

e2e: .venv/installed
	.venv/bin/python -m compileall -q lwsctl
	.venv/bin/python -m tests.e2e $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q lwsctl  # as an installed wheel is
	.venv-bench/bin/python -m benchmarks $(ONLY)

soak: .venv/installed
	.venv/bin/python -m benchmarks.soak

.venv-bench/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(INSTALL) --editable '.[sandbox,dev,bench]'
	touch $@

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(INSTALL) --editable '.[sandbox]'
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) --editable '.[sandbox,dev]'
	touch $@

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .venv-constraints
	.venv-constraints/bin/python -m pip install --quiet --editable '.[sandbox,dev,bench]'
	.venv-constraints/bin/python -m pip list --format freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt
	rm -r .venv-constraints

clean:
	rm -rf .venv .venv-* .tox dist
