PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# A command to run everything that starts Ray or MLflow through, such as a network sandbox.
SANDBOX ?= $(wildcard ../shared/bin/loopback)
# The supported minor versions of Ray.
RAYS := 2.59 2.60 2.61
RAY ?= $(lastword $(RAYS))
DATA ?= ../shared/data
BENCH ?= --train $(DATA)/bsds200 --val $(DATA)/set5/x4 --confirm $(DATA)/set14/x4
# One pytest worker for each processor. Each loads torch, so more than eight mostly cost memory.
PARALLEL ?= -n logical --maxprocesses 8
# The tests start Python many times, so its bytecode is cached whatever the environment says.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest

.PHONY: install demo test test-cluster test-fast test-lowest test-pyiqa test-ray test-rays lint reference gpu-check soak bench bench-degradation bench-search bench-driver bench-resizing bench-retrieval bench-intervals bench-archs bench-commands bench-clips bench-video bench-shards bench-prepare

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	$(BIN)/raysr init > /dev/null
	touch $(VENV)/installed-core $@

$(VENV)/installed-core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e .
	$(BIN)/raysr init > /dev/null
	touch $@

demo: $(VENV)/installed-core
	$(SANDBOX) $(BIN)/python -m raysr.tune experiments/gan.yml

test: install
	$(SANDBOX) $(PYTEST) $(PARALLEL) -m "not cluster"

test-cluster: install
	$(SANDBOX) $(PYTEST) -m cluster

test-fast: install
	$(SANDBOX) $(PYTEST) $(PARALLEL) -m "not services and not cluster and not slow"

# An environment that holds one version of Ray, and takes every other package from $(VENV).
.venv-ray-%/installed: $(VENV)/installed
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --no-deps "ray==$*.*"
	echo "import site; site.addsitedir('$$(realpath $(VENV)/lib/*/site-packages)')" >$$(echo $(@D)/lib/*/site-packages)/base.pth
	touch $@

test-ray: .venv-ray-$(RAY)/installed
	RAYSR_TEST_RAY=$(RAY) RAYSR_TEST_PINNED_PYTHON=$(abspath $(BIN))/python $(SANDBOX) \
	    .venv-ray-$(RAY)/bin/python -m pytest tests/cluster/test_ray_*.py tests/cluster/test_worker_group.py $(OPTIONS)

test-rays:
	for version in $(RAYS); do $(MAKE) test-ray RAY=$$version || exit; done

# The lowest version of each dependency that pyproject.toml allows. It takes 6 GB, with a torch of its own.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install uv
	$(@D)/bin/uv pip compile --quiet --python $(@D)/bin/python --resolution lowest-direct --only-binary :all: \
	    $(addprefix --extra ,heic lmdb metrics onnx raw video) pyproject.toml -o $(@D)/lowest.txt
	$(@D)/bin/uv pip install --python $(@D)/bin/python -r $(@D)/lowest.txt -e ".[dev]"
	touch $@

test-lowest: .venv-lowest/installed
	$(SANDBOX) env -u PYTHONDONTWRITEBYTECODE .venv-lowest/bin/pytest $(PARALLEL) -m "not cluster" $(OPTIONS)

# pyiqa's licence excludes commercial use, so nothing else installs it. These metrics need none of its dependencies.
.tools/pyiqa/installed: $(VENV)/installed
	$(BIN)/pip install --no-deps --upgrade --target $(@D) pyiqa==0.1.16
	rm -rf $(@D)/tests
	touch $@

test-pyiqa: .tools/pyiqa/installed
	$(SANDBOX) $(PYTEST) -o "pythonpath=. .tools/pyiqa" tests/metrics/test_pyiqa.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python docs/write_reference.py

gpu-check: install
	$(BIN)/python -m benchmarks.gpu_check $(OPTIONS)

soak: install
	$(SANDBOX) $(BIN)/python -m benchmarks.soak

bench: install
	$(BIN)/python -c "from benchmarks.speed import peer; peer.install()"
	$(SANDBOX) $(BIN)/python -m benchmarks.speed $(BENCH) $(OPTIONS)

bench-degradation: install
	$(BIN)/python -c "from benchmarks.speed import peer; peer.install()"
	$(BIN)/python -m benchmarks.degradation --train $(DATA)/bsds200 --val $(DATA)/set14/x4/hr $(OPTIONS)

bench-search: install
	$(SANDBOX) $(BIN)/python -m benchmarks.search --all --processes 2 $(OPTIONS)

bench-resizing: install
	$(BIN)/python -m benchmarks.resizing

bench-archs: install
	$(SANDBOX) $(BIN)/python -m benchmarks.archs $(REDUX) $(OPTIONS)

bench-commands: install
	$(SANDBOX) $(BIN)/python -m benchmarks.commands --data $(DATA) $(OPTIONS)

bench-clips: install
	$(SANDBOX) $(BIN)/python -m benchmarks.clips_memory $(OPTIONS)

bench-video: install
	$(SANDBOX) $(BIN)/python -m benchmarks.video --videos $(DATA)/video/bigbuckbunny.mp4 $(DATA)/video/bikes.mp4 --photos $(DATA)/bsds200 --test $(DATA)/video/vid4 $(OPTIONS)

bench-intervals: install
	$(BIN)/python -m benchmarks.intervals $(OPTIONS)

bench-retrieval: install
	$(BIN)/python -m benchmarks.retrieval $(OPTIONS)

bench-driver: install
	$(SANDBOX) $(BIN)/python benchmarks/driver.py

bench-prepare: install
	$(SANDBOX) $(BIN)/python -m benchmarks.prepare $(or $(MEASURE),rules) --data $(DATA) $(OPTIONS)

bench-shards: install
	$(BIN)/python -c "from benchmarks.speed import peer; peer.install()"
	PATH=$$PATH:$(CURDIR)/.tools/bin $(SANDBOX) $(BIN)/python -m benchmarks.shards --photos $(DATA)/bsds200 --val $(DATA)/set5/x4 $(OPTIONS)
