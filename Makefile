PYTHON ?= python3
BIN := .venv/bin
NUSA := $(BIN)/nusa
INSTALLED := .venv/installed
# For make test-min. The oldest dependencies have no wheels for a Python after 3.12.
MIN_VENV ?= .venv/min

# The folders of the published results. With these defaults, make study, ablation and open-set
# only redraw the reports; name another folder to compute the results again.
STUDY ?= results/paper
OPEN_SET ?= results/open-set
SUITE := results/suite
# For make suite and make bench, a folder with tables/, text/ and photos/.
# For the other targets, CIFAR-10's archive, batch folder or class folders (default: download them).
DATA ?=
# CIFAR-10's images, for make suite.
CIFAR ?=
IMAGES := $(if $(CIFAR)$(DATA),--data "$(or $(CIFAR),$(DATA))")
# For computing the open-set runs, which skips the runs whose data is not given:
# a folder with dry-beans.csv and pendigits.csv,
TABLES ?=
# and folders of out-of-distribution images, as in OUTSIDE="CIFAR-100=DIR MNIST=DIR".
OUTSIDE ?=
# For make gpu-check: the device, and the share of its images to use.
DEVICE ?= cuda
SHARE ?= 1
# For make benchmark, the folder that receives the images, the checkpoints and the cache.
ROOT ?= data/public-copies

# A test process for each core, with one thread each. A file's tests stay together and in order, so
# that its fixtures are built once. Each process loads torch, so there are at most four.
PARALLEL := -n logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: install run test test-min test-skinny test-installs lint docs bench gpu-check study figure1 ablation
.PHONY: open-set open-set-features open-set-runs benchmark suite redraw

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(NUSA) run --features bundled --known 0,2,5,7,9
	$(NUSA) report

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q $(PARALLEL)

# The tests, with the oldest version of each dependency that pyproject.toml allows.
test-min: $(MIN_VENV)/installed
	OMP_NUM_THREADS=1 $(MIN_VENV)/bin/pytest -q $(PARALLEL)

$(MIN_VENV)/installed: pyproject.toml constraints-min.txt
	$(PYTHON) -m venv $(MIN_VENV)
	$(MIN_VENV)/bin/python -m pip install --quiet --constraint constraints-min.txt --editable ".[dev]"
	touch $@

# Install a distribution into a new environment, from a wheel and from a git URL, and try every command.
test-skinny:
	PYTHON="$(PYTHON)" bash .ci/installs light

test-installs: test-skinny
	PYTHON="$(PYTHON)" bash .ci/installs full

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Rewrite the detector reference, and build the manual as a site. A warning is an error.
docs: install
	$(BIN)/python docs/write_detectors.py
	rm -rf build/manual
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs \
	  --doctree-dir build/doctrees . build/manual
	@echo "Open build/manual/index.html"

# Every speed ratio of docs/performance.md. Run it on an idle machine with two cores or more.
RELEASE_0_2 := 482c302
bench: install
	$(BIN)/python benchmarks/table_speed.py $(if $(DATA),--data "$(DATA)")
	$(BIN)/python benchmarks/first_run.py $(RELEASE_0_2)
	$(BIN)/python benchmarks/resources.py cores
	$(BIN)/python benchmarks/backbone_training.py
	$(BIN)/python benchmarks/feature_speed.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/shapes.py $(if $(DATA),--data "$(DATA)")

# It needs no network, so it installs nothing: without .venv, PYTHON must have the dependencies.
gpu-check:
	PYTHONPATH=.:experiments:cli $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py \
	  --device $(DEVICE) --share $(SHARE)

study: install
ifneq ($(STUDY),results/paper)
	$(NUSA) run --features bundled --all --out $(STUDY)
	$(NUSA) run --features bundled --known 0,2,5,7,9 --out $(STUDY)
endif
	$(NUSA) report $(STUDY) $(if $(filter results/paper,$(STUDY)),\
	  --link "which choice matters=ablation/report.html" --link "fair tests=../open-set/report.html")

figure1: install
	$(NUSA) null-noise $(IMAGES) --out $(STUDY)/figures/figure1-null-noise.png

ablation: install
ifneq ($(STUDY),results/paper)
	$(NUSA) run --features bundled --config configs/ablation.yaml --out $(STUDY)/ablation
endif
	$(NUSA) report $(STUDY)/ablation --link "the paper's study=../report.html"

# The four distinct standard class splits of the open-set literature, named by their known classes.
# They are "fair" because each has a backbone that is trained on its known classes only.
FAIR := 0-1-4-6-7-9 1-3-4-5-7-9 0-1-6-7-8-9 1-2-4-6-7-9
FAIR_FEATURES := $(FAIR:%=$(SUITE)/features/known-%.npz)
comma := ,
FEATURES := $(OPEN_SET)/features
TABLE_RUNS := $(if $(TABLES),dry-beans pendigits)
ifeq ($(OPEN_SET),results/open-set)
RUNS := $(FAIR:%=fair-%) outside seen pretrained dry-beans pendigits
else
RUNS := $(FAIR:%=fair-%) $(if $(OUTSIDE),outside) seen pretrained $(TABLE_RUNS)
open-set: open-set-runs
endif
COMPARE := $(NUSA) run --config configs/open-set.yaml

# Use the class split's backbone from results/suite/backbones if it is there, or else train one.
$(SUITE)/features/known-%.npz: | install
	$(NUSA) extract-features $(IMAGES) --out $@ $(or \
	  $(addprefix --weights ,$(wildcard $(SUITE)/backbones/known-$*.safetensors)), \
	  --known $(subst -,$(comma),$*))

$(FEATURES)/resnet18.npz: | install
	$(NUSA) extract-features $(IMAGES) --backbone timm:resnet18.a1_in1k --images-per-class 200 --out $@

$(FEATURES)/outside.npz: | install
	$(NUSA) extract-features $(IMAGES) --weights bundled $(OUTSIDE:%=--outside %) --out $@

open-set-features: $(FAIR_FEATURES) $(FEATURES)/resnet18.npz $(if $(OUTSIDE),$(FEATURES)/outside.npz)

# To publish new runs: delete results/open-set/runs, make this, run benchmarks/drop_scores.py on
# each folder (the scores take 80 MB), and make open-set.
open-set-runs: install open-set-features
	for split in $(FAIR); do \
	  $(NUSA) run --config configs/fair.yaml --features $(SUITE)/features/known-$$split.npz \
	    --known $$(echo $$split | tr - ,) --out $(OPEN_SET)/runs/fair-$$split || exit; \
	done
	$(if $(OUTSIDE),$(NUSA) run --config configs/outside.yaml --features $(FEATURES)/outside.npz \
	  --out $(OPEN_SET)/runs/outside)
	$(NUSA) run --config configs/modern.yaml --features bundled --n-known 5 --out $(OPEN_SET)/runs/seen
	$(NUSA) run --config configs/pretrained.yaml --features $(FEATURES)/resnet18.npz \
	  $(foreach split,$(FAIR),--known $(subst -,$(comma),$(split))) --out $(OPEN_SET)/runs/pretrained
	for table in $(TABLE_RUNS); do \
	  $(COMPARE) --features "$(TABLES)/$$table.csv" --n-unknown 2 --sample 10 \
	    --out $(OPEN_SET)/runs/$$table || exit; \
	done

open-set: install
	$(NUSA) report $(RUNS:%=$(OPEN_SET)/runs/%) $(STUDY) --baseline nusa-kernel --out $(OPEN_SET) \
	  --link "the paper's study=../paper/report.html" \
	  --link "where the tables come from, and how make open-set-features makes the .npz files below=../../docs/results.md#cifar-10-under-a-fair-protocol"

RESNETS := docs/examples/cifar_resnet.py

$(ROOT)/cifar10/test.txt: | install
	$(BIN)/python benchmarks/public_copies.py $(ROOT)

benchmark: install $(ROOT)/cifar10/test.txt
	$(NUSA) benchmark configs/cifar10-public-copies.yaml --root $(ROOT) --cache $(ROOT)/cache \
	  --backbone $(RESNETS):resnet20,$(RESNETS):resnet56 \
	  --weights $(ROOT)/resnet20-12fca82f.th,$(ROOT)/resnet56-4bfd9763.th --out results/benchmark

# Redraw every published report from its stores. Figure 1 needs DATA, and the benchmark its cache.
redraw: $(if $(DATA),figure1) study ablation open-set $(if $(wildcard $(ROOT)/cache),benchmark)

suite: install $(if $(CIFAR),$(FAIR_FEATURES))
	$(BIN)/python benchmarks/suite.py "$(DATA)"
