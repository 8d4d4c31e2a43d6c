PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
NEWMAN := .venv/newman/installed
export ORT_DISABLE_TELEMETRY := 1

.PHONY: bench install demo lint lock pytest test

install: $(INSTALLED)

# Type checkers cannot follow setuptools' package-dir, so .venv/src mirrors it with links.
$(INSTALLED): pyproject.toml constraints.txt install.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python install.py dev
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q models service training
	mkdir -p .venv/src/modelkiln
	for folder in models service training; do ln -sfn ../../../$$folder .venv/src/modelkiln/$$folder; done
	ln -sfn ../../../service/client .venv/src/modelkiln/client
	touch $@

# torch's version is kept without its build, and CUDA's libraries are left to it.
lock:
	echo "# The versions that make, the image and CI install. \`make lock\` writes down those of .venv." > constraints.txt
	$(BIN)/pip freeze --exclude-editable | grep -Ev '^(#|nvidia-|cuda-|triton==)' \
		| sed -E 's/\+.*//; s/^onnxruntime.gpu/onnxruntime/' >> constraints.txt

demo: install
	$(BIN)/modelkiln demo

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=.venv/src $(BIN)/lint-imports

test: lint pytest

# Without Node.js, the one test that runs newman is skipped.
# Many tests wait for a server, so three run at once. One thread each keeps their pools from spinning.
pytest: install $(if $(shell command -v npm),$(NEWMAN))
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

$(NEWMAN): tests/newman/package.json tests/newman/package-lock.json
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error
	touch $@

# Some contests of benchmarks.serving.speed in place of everything, as in `make bench ONLY="short long"`.
ONLY ?=
REQUIREMENTS := benchmarks/serving/requirements
BENCH_TOOLS := $(patsubst %,.bench/%/installed,bentoml fastapi granian mlserver mosec tools)

bench: install $(BENCH_TOOLS)
	command -v wrk || { apt-get update && apt-get install --yes wrk; } || { echo "Install wrk."; exit 1; }
	$(BIN)/python -m benchmarks.serving.models
	$(BIN)/python -m benchmarks.serving.speed $(or $(ONLY),short long peers --rounds 11)
	$(if $(ONLY),,$(BIN)/python -m benchmarks.serving.strain --save)
	$(if $(ONLY),,$(BIN)/python benchmarks/starting.py)
	.bench/tools/bin/python -m benchmarks.serving.report

.bench/%/installed: $(REQUIREMENTS)/%.txt $(REQUIREMENTS)/common.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# granian runs modelkiln itself, so it is only put on the path of modelkiln's environment.
.bench/granian/installed: $(REQUIREMENTS)/granian.txt | install
	$(BIN)/pip install --quiet --upgrade --target $(@D) --requirement $<
	touch $@
