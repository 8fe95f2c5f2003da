PYTHON ?= python3
VENV := .venv
SHARE := /usr/share/htcondor-corebench
PYTEST := -m pytest -p no:cacheprovider

.PHONY: run test lint demo test-system install clean

run: $(VENV)/.run
	@$(VENV)/bin/condor_corebench run

test: $(VENV)/.test
	$(VENV)/bin/python $(PYTEST)

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

demo:
	@tests/sandbox python3 -m tests.system.demo

test-system:
	tests/sandbox python3 $(PYTEST) tests/system

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet "pip>=21.3"
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.run
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@

install:
	cd plugin && find corebench -name '*.py' -exec install -Dpm 644 {} "$(DESTDIR)$(SHARE)/{}" \;
	install -Dpm 755 packaging/launcher "$(DESTDIR)/usr/bin/condor_corebench"

clean:
	rm -rf $(VENV) build dist plugin/*.egg-info
