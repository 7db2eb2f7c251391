PYTHON ?= python3
BIN := .venv/bin
# Many tests wait for a timeout or another program, so it takes more workers than cores to keep two cores busy.
WORKERS ?= 4
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --dist worksteal
BUILT_FROM := pyproject.toml $(wildcard tailrace/kernels/*.py)

.PHONY: demo test test-slow test-all compiled lint bench clean

demo: .venv/installed
	@$(BIN)/tailrace demo

test: compiled
	$(PYTEST) -m 'not slow'

test-slow: compiled
	$(PYTEST) -m slow

test-all: compiled
	$(PYTEST)

# The tests start hundreds of processes, which would each compile the package if Python may not cache it.
compiled: .venv/installed-dev
	$(BIN)/python -m tailrace.kernels.compiler
	$(BIN)/python -m compileall -q tailrace

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m bench.throughput
	$(BIN)/python -m bench.orders
	$(BIN)/python -m bench.statements
	$(BIN)/python -m bench.functions
	$(BIN)/python -m bench.senders
	$(BIN)/python -m bench.sharing
	$(BIN)/python -m bench.adaptive
	$(BIN)/python -m bench.latency
	$(BIN)/python -m bench.isolation
	$(BIN)/python -m bench.feeds
	$(BIN)/python -m bench.markup
	$(BIN)/python -m bench.send_create
	$(BIN)/python -m bench.avro
	$(BIN)/python -m bench.events
	$(BIN)/python -m bench.posts
	$(BIN)/python -m bench.replication
	$(BIN)/python -m bench.workers
	$(BIN)/python -m bench.keyed
	$(BIN)/python -m bench.footprint
	$(BIN)/python -m bench.memory
	$(BIN)/python -m bench.window_state
	$(BIN)/python -m bench.late
	$(BIN)/python -m bench.eager
	$(BIN)/python -m bench.views
	$(BIN)/python -m bench.state
	$(BIN)/python -m bench.tpch
	$(BIN)/python -m bench.tpch.workers
	$(BIN)/python -m bench.patterns
	$(BIN)/python -m bench.overload
	$(BIN)/python -m bench.archive
	$(BIN)/python -m bench.crashes
	$(BIN)/python -m bench.failover
	$(BIN)/python -m bench.faults --every 10
	$(BIN)/python -m bench.nexmark
	$(BIN)/python -m bench.streambench
	$(BIN)/python -m bench.linear_road --xways 2

clean:
	rm -rf .venv dist

.venv/installed: $(BUILT_FROM)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: $(BUILT_FROM)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch .venv/installed $@
