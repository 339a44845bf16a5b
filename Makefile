PYTHON ?= python3
BIN := .venv/bin
NUSA := $(BIN)/nusa
INSTALLED := .venv/installed

# Where the published runs go. The published study is only redrawn: name a new folder to compute it.
STUDY ?= results/paper
OPEN_SET ?= results/open-set
# CIFAR-10's archive, batch folder or class folders. Without it, the images are downloaded.
DATA ?=
IMAGES := $(if $(DATA),--data "$(DATA)")
# A folder with dry-beans.csv and pendigits.csv. Without it, make open-set leaves the tables out.
TABLES ?=

.PHONY: install run test lint bench study figure1 ablation open-set suite

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(NUSA) run --features bundled --known 0,2,5,7,9
	$(NUSA) report

test: install
	$(BIN)/pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/python benchmarks/speed.py

study: install
ifneq ($(STUDY),results/paper)
	$(NUSA) run --features bundled --all --out $(STUDY)
	$(NUSA) run --features bundled --known 0,2,5,7,9 --out $(STUDY)
endif
	$(NUSA) report $(STUDY)

figure1: install
	$(NUSA) null-noise $(IMAGES) --out $(STUDY)/figures/figure1-null-noise.png

ablation: install
	$(NUSA) run --features bundled --config configs/ablation.yaml --out $(STUDY)/ablation
	$(NUSA) report $(STUDY)/ablation

# The open-set literature's four distinct splits, by their known classes.
FAIR := 0-1-4-6-7-9 1-3-4-5-7-9 0-1-6-7-8-9 1-2-4-6-7-9
comma := ,
FEATURES := $(OPEN_SET)/features
COMPARE := $(NUSA) run --config configs/open-set.yaml

$(FEATURES)/known-%.npz: | install
	$(NUSA) extract-features $(IMAGES) --known $(subst -,$(comma),$*) --epochs 15 --out $@

$(FEATURES)/resnet18.npz: | install
	$(NUSA) extract-features $(IMAGES) --backbone timm:resnet18.a1_in1k --images-per-class 200 --out $@

open-set: install $(FAIR:%=$(FEATURES)/known-%.npz) $(FEATURES)/resnet18.npz
	for split in $(FAIR); do \
	  $(COMPARE) --features $(FEATURES)/known-$$split.npz --known $$(echo $$split | tr - ,) \
	    --out $(OPEN_SET)/runs/fair-$$split || exit; \
	done
	$(NUSA) run --config configs/modern.yaml --features bundled --n-known 5 --out $(OPEN_SET)/runs/seen
	$(NUSA) run --config configs/pretrained.yaml --features $(FEATURES)/resnet18.npz \
	  $(foreach split,$(FAIR),--known $(subst -,$(comma),$(split))) --out $(OPEN_SET)/runs/pretrained
	for table in $(if $(TABLES),dry-beans pendigits); do \
	  $(COMPARE) --features "$(TABLES)/$$table.csv" --n-unknown 2 --sample 10 \
	    --out $(OPEN_SET)/runs/$$table || exit; \
	done
	$(NUSA) report $(OPEN_SET)/runs/* $(STUDY) --baseline nusa-plus --out $(OPEN_SET)

# For make suite, DATA has tables/, text/ and photos/, and CIFAR names CIFAR-10's original images.
# A backbone in results/suite/backbones is used as it is. Any other is trained first.
CIFAR ?=
SUITE := results/suite
SUITE_FEATURES := $(if $(CIFAR),$(patsubst %,$(SUITE)/features/%.npz,all $(FAIR:%=known-%)))

$(SUITE)/features/%.npz: | install
	$(NUSA) extract-features --data "$(CIFAR)" --out $@ $(or \
	  $(addprefix --weights ,$(wildcard $(SUITE)/backbones/$*.safetensors)), \
	  $(addprefix --known ,$(subst -,$(comma),$(patsubst known-%,%,$(filter known-%,$*)))))

suite: install $(SUITE_FEATURES)
	$(BIN)/python benchmarks/suite.py "$(DATA)"
