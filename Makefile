# Every target sets up what it needs in .venv, from Python 3.11 or later alone.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
LAB_PORT_BASE ?= 21000
KUBERNETES_PORT_BASE ?= 26000
WORKERS ?= auto
INSTALL_DIR ?= /opt/accelyard
COMMAND_DIR ?= /usr/local/bin
# With SHARE=1, only some of the slower tests are repeated on real peers. See CONTRIBUTING.md.
SHARING := $(if $(SHARE),--share)
ON_PLACEMENT := tests/functional/regressions tests/functional/openstack_sync \
  tests/functional/inventory$(if $(SHARE),/test_shared_devices.py)
ON_OTHER_SERVERS := tests/functional/store/test_database.py tests/functional/store/test_releases.py \
  tests/functional/store/test_damage.py tests/functional/reporting/test_usage_events_metrics.py \
  tests/functional/api/test_arqs.py tests/functional/api/test_kept_lists.py \
  tests/functional/store/test_batches.py

.PHONY: demo install test lint test-peers test-databases test-openstack test-captures test-install
.PHONY: test-kubernetes test-takeover test-browser test-fuzz screenshot reference constraints clean
.PHONY: test-other-databases docs bench bench-scale bench-pages bench-flood bench-queue chaos test-chaos
.PHONY: test-mysqlclient
.PHONY: fuzz-parsers test-machine test-machine-quick test-nova-guest test-lending test-upgrade failover
.NOTPARALLEL:

## Start the server on a simulated fleet. PORT=N moves it from 6666.
demo: $(READY)
	@exec $(BIN)/accelyard serve --demo --state-dir .demo $(if $(PORT),--port $(PORT))

## Install the command for every user of this machine. Run it as root.
install:
	umask 022 && $(PYTHON) -m venv "$(INSTALL_DIR)" && \
	  "$(INSTALL_DIR)/bin/pip" install -q --disable-pip-version-check -c constraints.txt .
	ln -sf "$(INSTALL_DIR)/bin/accelyard" "$(COMMAND_DIR)/"

## The tests that need no server installed and no root.
test: $(READY)
	$(BIN)/pytest -q -n $(WORKERS) --maxprocesses 8

lint: $(READY)
	$(BIN)/ruff check . lab/openstack lab/boot-server lab/kubernetes
	$(BIN)/ruff format --check . lab/openstack lab/boot-server lab/kubernetes
	$(BIN)/mypy
	$(BIN)/lint-imports

## Build the manual as a site in build/site. To read it: .venv/bin/mkdocs serve
docs: $(READY)
	$(BIN)/mkdocs build --strict

## Everything against real peers. CONTRIBUTING.md says what must be installed.
test-peers: test-databases test-other-databases test-openstack test-takeover test-kubernetes test-chaos

## The tests that use a database, again on PostgreSQL and MariaDB.
test-databases: $(READY)
	$(BIN)/pytest -q -n $(WORKERS) --maxprocesses 4 --database postgresql $(SHARING)
	$(BIN)/pytest -q -n $(WORKERS) --maxprocesses 4 --database mariadb $(SHARING)

## A few of those, on MySQL and behind PgBouncer.
test-other-databases: $(READY)
	$(BIN)/pytest -q --database pgbouncer $(ON_OTHER_SERVERS) tests/functional/store/test_pgbouncer.py
	$(BIN)/pytest -q --database mysql $(ON_OTHER_SERVERS) tests/functional/store/test_large_documents.py

## The store's tests and Nova's calls, on MariaDB through the optional driver in C.
test-mysqlclient: $(READY)
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt mysqlclient
	$(BIN)/pytest -q --database mysqlclient tests/functional/store tests/functional/api/test_arqs.py

## The lab's folder, with its logs, is kept only if a test fails.
test-openstack: $(READY)
	@set -e; lab=$$(mktemp -d); echo "lab: $$lab"; \
	$(BIN)/python lab/openstack up "$$lab" --port-base $(LAB_PORT_BASE); \
	trap '$(BIN)/python lab/openstack down "$$lab"' EXIT; trap 'exit 130' INT TERM; \
	$(BIN)/pytest -q --lab "$$lab" $(ON_PLACEMENT); \
	$(BIN)/pytest -q --lab "$$lab" tests/integration/openstack; \
	$(BIN)/python lab/openstack down "$$lab"; trap - EXIT; rm -rf "$$lab"

## Upstream Cyborg is replaced under running servers, in a lab that the tests start.
test-takeover: $(READY)
	LAB_PORT_BASE=$(LAB_PORT_BASE) $(BIN)/pytest -q tests/integration/cyborg

## Real Kubernetes control planes and Prometheus, which the tests start. It needs micromamba.
test-kubernetes: $(READY)
	KUBERNETES_PORT_BASE=$(KUBERNETES_PORT_BASE) $(BIN)/pytest -q tests/integration/kubernetes

## A real kernel and systemd, in an emulated machine. It needs root on Debian. See lab/README.md.
test-machine: $(READY)
	$(BIN)/pytest -q tests/integration/machine $(ARGS)

## The part of those that CI runs: the units, hot plug and a reboot.
test-machine-quick: $(READY)
	$(BIN)/pytest -q tests/integration/machine -m quick

## Real nova-compute and libvirt in that machine, joined to an OpenStack lab that the tests start.
test-nova-guest: $(READY)
	LAB_PORT_BASE=$(LAB_PORT_BASE) $(BIN)/pytest -q tests/integration/nova_guest $(ARGS)

## Cards go between real Nova and a real scheduler, with kills. It prints how soon a loan is usable.
test-lending: $(READY)
	@set -e; lab=$$(mktemp -d); echo "lab: $$lab"; \
	$(BIN)/python lab/openstack up "$$lab" --port-base $(LAB_PORT_BASE); \
	trap '$(BIN)/python lab/openstack down "$$lab"' EXIT; trap 'exit 130' INT TERM; \
	KUBERNETES_PORT_BASE=$(KUBERNETES_PORT_BASE) \
	  $(BIN)/pytest -q -s --lab "$$lab" tests/integration/lending $(ARGS); \
	$(BIN)/python lab/openstack down "$$lab"; trap - EXIT; rm -rf "$$lab"

## Replicas and agents are replaced one at a time while VMs boot. ARGS="--lab DIR" uses real Nova.
test-upgrade: $(READY)
	$(BIN)/pytest -q -s --database postgresql tests/integration/upgrade $(ARGS)
	$(BIN)/pytest -q -s --database mariadb tests/integration/upgrade $(ARGS)

## A short chaos run on each database. A busy machine may be slow to converge, so it gets longer.
test-chaos: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m chaos run --operations 1000 --faults 10 \
	  --seconds 40 --convergence 90

## The drivers on sysfs captures of real machines: make test-captures CAPTURES=FOLDER
test-captures: $(READY)
	@test -d "$(CAPTURES)" || { echo "Give the folder of captures: CAPTURES=..."; exit 2; }
	CAPTURES="$(CAPTURES)" $(BIN)/pytest -q tests/integration/captures

## The demo, installed elsewhere from a wheel and from the last commit, and from a fresh clone.
test-install: $(READY)
	$(BIN)/pytest -q -n 2 tests/integration/install

## The dashboard, in Debian's chromium.
test-browser: $(READY)
	$(BIN)/pytest -q tests/integration/browser

## Remake the README's picture of the dashboard.
screenshot: $(READY)
	$(BIN)/python -m tests.integration.browser.screenshot

## Schemathesis, on the OpenAPI document.
test-fuzz: $(READY)
	$(BIN)/pytest -q tests/integration/fuzz

## Our own parsers, with atheris: make fuzz-parsers [ARGS="--seconds 60 --targets gbs"]
fuzz-parsers: $(READY)
	@$(BIN)/python -c 'import atheris' 2>/dev/null || \
	  $(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[fuzz]'
	PYTHONPATH=bench $(BIN)/python -m fuzzing $(ARGS)

## Three replicas under faults, on PostgreSQL and then MariaDB: make chaos [ARGS="--seed 7"]
chaos: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m chaos run $(ARGS)

## Real failovers of the database under load: make failover [ARGS="--scenarios galera-kill"]
failover: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m failover $(ARGS)

## Accelyard beside upstream Cyborg: make bench [ARGS="--systems mariadb --rows cycle"]
bench: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m speed $(ARGS)

## Up to 5,000 hosts. It redraws docs/images/scale.svg.
bench-scale: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m scale --plot docs/images/scale.svg $(ARGS)

## What each page of the dashboard costs at 5,000 hosts.
bench-pages: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m pagebench $(ARGS)

## Nova's binds, while one member calls in a loop.
bench-flood: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m floodbench $(ARGS)

## The queue: beside Slurm, at 5,000 hosts, and over a lab's month. It redraws the month's plot.
bench-queue: $(READY)
	PYTHONPATH=lab:bench $(BIN)/python -m queuebench --plot docs/images/queue-month.svg $(ARGS)

## Rewrite the tables of docs/reference/configuration.md from src/accelyard/config/options/.
reference: $(READY)
	{ sed '/^<!-- /q' docs/reference/configuration.md; echo; $(BIN)/accelyard config reference; } > reference.new
	mv reference.new docs/reference/configuration.md

constraints: $(READY)
	$(BIN)/pip install -q uv
	{ head -n 1 constraints.txt; $(BIN)/uv pip compile -q pyproject.toml --extra dev --extra fuzz \
	  --extra mysqlclient --universal --python-version 3.11 --no-header --no-annotate; } > constraints.new
	mv constraints.new constraints.txt

clean:
	rm -rf .venv .demo

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing into .venv (a minute or so, once)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@
