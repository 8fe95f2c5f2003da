PYTHON ?= python3
VENV := .venv
NAME := htcondor-corebench
SHARE := /usr/share/$(NAME)
UNITS := /usr/lib/systemd/system
GENERATE := PYTHONPATH=plugin $(PYTHON) -B packaging/generate.py
# For rpm-el8: the series of HTCondor whose bindings it packs, and the workers' architecture.
HTCONDOR ?= 24.0
ARCH ?= x86_64
VERSION = $(shell $(GENERATE) version)
RELEASED := 0c9407d
# ONLY picks tests by words in their names, files and marks.
PYTEST := -m pytest -p no:cacheprovider -k "$(ONLY)"

.PHONY: run test lint demo test-system test-versions test-packages test-upgrade test-guest install-command install deb rpm rpm-el8 clean FORCE
.PHONY: bench-tools bench bench-validity bench-records bench-simulation bench-trend bench-updater bench-validate bench-daemon bench-commands calibrate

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

test-versions: build/oldest/ready build/newest/ready
	build/oldest/bin/python $(PYTEST) -q
	build/newest/bin/python $(PYTEST) -q

test-packages: $(VENV)/.test build/oldest/ready build/condor24 build/condor25 deb rpm rpm-el8
	$(VENV)/bin/python $(PYTEST) tests/packages

test-upgrade: deb build/released.deb
	tests/sandbox python3 $(PYTEST) tests/upgrade

build/released.deb:
	rm -rf build/released && mkdir -p build/released && git archive $(RELEASED) | tar -xC build/released
	$(MAKE) -C build/released deb && cp build/released/dist/*.deb $@

build/condor24 build/condor25: build/condor%:
	micromamba create --quiet --yes --prefix "$$PWD/$@" -c conda-forge "htcondor=$*"

test-guest: deb
	tests/guest/boot dist/$(NAME)_$(VERSION)_all.deb

bench-tools: $(VENV)/.test build/oldest/ready build/newest/ready build/db12
	apt-get install -qq --no-install-recommends python3-numpy python3-psutil >/dev/null
	$(VENV)/bin/python -m compileall -q plugin  # as an installed package is
	-$(MAKE) build/condor25

build/db12: | $(VENV)/.run
	$(VENV)/bin/python -m pip install --quiet --no-deps --target $@ db12

bench: bench-tools
	$(VENV)/bin/python -m benchmarks.peers $(MINUTES)

bench-validity bench-records: bench-%: build/db12
	RECORDS="$(or $(RECORDS),$(wildcard ../shared/cpus))" tests/sandbox env PYTHONPATH=plugin python3 -m benchmarks.$* $(MINUTES)

bench-validate: $(VENV)/.test
	$(VENV)/bin/python -m benchmarks.site_jobs

bench-simulation: $(VENV)/.test
	$(VENV)/bin/python -m benchmarks.simulate $(PARTS)

bench-daemon bench-commands bench-trend bench-updater: bench-%:
	tests/sandbox env PYTHONPATH=plugin python3 -m benchmarks.$* $(PARTS)

calibrate: $(VENV)/.run
	@$(VENV)/bin/python -m benchmarks.calibrate $(LIBEXEC)

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet "pip>=21.3"
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.run
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@

build/oldest/ready: pyproject.toml tests/oldest.txt
	tests/make-venv 3.9 $(@D) --constraint tests/oldest.txt
	touch $@

build/newest/ready: pyproject.toml
	tests/make-venv 3.15 $(@D)
	touch $@

install-command:
	cd plugin && find corebench -name '*.py' -exec install -Dm 644 {} "$(DESTDIR)$(SHARE)/{}" \;
	install -Dm 755 packaging/launcher "$(DESTDIR)/usr/bin/condor_corebench"

install: install-command
	install -Dm 644 packaging/90-corebench.conf -t "$(DESTDIR)/etc/condor/config.d"
	install -Dm 644 systemd/$(NAME).catalog -t "$(DESTDIR)/usr/lib/systemd/catalog"
	install -Dm 644 systemd/$(NAME)-boot.service -t "$(DESTDIR)$(UNITS)"
	install -d "$(DESTDIR)$(UNITS)/condor.service.wants" "$(DESTDIR)/usr/share/man/man1"
	ln -sf ../$(NAME)-boot.service "$(DESTDIR)$(UNITS)/condor.service.wants/"
	install -Dm 644 monitoring/* -t "$(DESTDIR)$(SHARE)/monitoring"
	$(GENERATE) man >"$(DESTDIR)/usr/share/man/man1/condor_corebench.1"
	gzip -9nf "$(DESTDIR)/usr/share/man/man1/condor_corebench.1"
	for file in startd.conf schedd.conf slots.cpf jobs.cpf; do $(GENERATE) $$file >"$(DESTDIR)$(SHARE)/$$file" || exit; done

# Both packages are built from a copy, so that their tools leave nothing in the checkout.
build/$(NAME): FORCE
	rm -rf $@ && mkdir -p $@ dist
	cp -r Makefile README.md CHANGELOG.md LICENSE docs monitoring packaging plugin systemd $@

deb: build/$(NAME)
	cp -r packaging/debian $<
	sed -i "s/@VERSION@/$(VERSION)/; s/@DATE@/$$(date -R)/" $</debian/changelog
	cd $< && dpkg-buildpackage --no-sign --build=binary
	mv build/$(NAME)_$(VERSION)_all.deb dist/

rpm rpm-el8: build/$(NAME)
	sed -i "s/@VERSION@/$(VERSION)/; s/@DATE@/$$(LC_ALL=C date '+%a %b %d %Y')/" $</packaging/$(NAME).spec
	$(if $(EL8),rm -rf $</libraries && $(PYTHON) -m pip install --quiet --no-compile --target $</libraries --only-binary :all: \
		--python-version 3.9 --platform manylinux_2_28_$(ARCH) --platform manylinux2014_$(ARCH) \
		"htcondor==$(HTCONDOR).*" numpy psutil rich && rm -rf $</libraries/bin)
	cd $< && PYTHON=$(PYTHON) rpmbuild -bb --build-in-place $(if $(EL8),--with el8 --target $(ARCH)) -D "_topdir $(CURDIR)/build/rpm" \
		-D "_rpmdir $(CURDIR)/dist" -D "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" packaging/$(NAME).spec

rpm-el8: EL8 = yes

clean:
	rm -rf $(VENV) build dist plugin/*.egg-info
