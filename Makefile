# Works with GNU Make 3.81. Each target first sets up what it needs in .venv.
PYTHON ?=
ACCEL ?=
CONFIG ?=
SET ?=
RUN ?=
FORK ?=
PLUGIN ?=
EXTRAS ?=
STAGES ?=

ifeq ($(ACCEL),cpu)
export JAX_PLATFORMS ?= cpu
endif

BIN := .venv/bin
SETUP := $(or $(PYTHON),python3) scripts/setup_venv.py --python "$(PYTHON)" --accel "$(ACCEL)"
TRAINED := $(or $(CONFIG),demo)
RUN_OF_CONFIG = $(shell $(BIN)/python -c 'import sys, t2t; \
	print("runs/" + t2t.load_config(sys.argv[1]).name)' "$(CONFIG)" 2>/dev/null)
SCORED = $(or $(RUN),$(if $(CONFIG),$(or $(RUN_OF_CONFIG),runs/$(CONFIG))))
OFFLINE := $(BIN)/python -m tests.support.offline
WITH_PLUGIN := $(if $(PLUGIN),--plugin "$(PLUGIN)")
QUICK := tests/config tests/model/test_transformer.py tests/training/test_step.py \
	tests/decoding/test_searches.py tests/data/test_loader.py tests/data/test_prepare.py \
	tests/data/test_text.py

.PHONY: help train eval verify test test-quick test-tfds rehearse check bench setup environment

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile
	@echo 'CONFIG=base picks a preset or a file, SET="train.steps=1000" overrides it, RUN=dir names the run.'
	@echo 'FORK=dir:step starts it from the checkpoint of another. PLUGIN=file.py replaces parts of it.'
	@echo 'PYTHON=python3.12 picks the Python, ACCEL=cpu|cuda12|cuda13|tpu the build of JAX.'

train: ## Train CONFIG (by default the offline demo), or resume it, and score it
	@$(SETUP) --config "$(TRAINED)" $(SET)
	@exec $(BIN)/t2t train "$(TRAINED)" $(SET) $(if $(RUN),--run "$(RUN)") $(if $(FORK),--fork "$(FORK)") $(WITH_PLUGIN)

eval: environment ## Score the latest run, or that of CONFIG or RUN
	@$(BIN)/t2t eval $(if $(SCORED),"$(SCORED)") $(SET) $(WITH_PLUGIN)

verify: environment ## Check the numbers and measure the speed on this machine's accelerator
	@exec $(BIN)/t2t verify $(STAGES)

test: ## Run the tests
	@$(SETUP) dev media serve
	$(BIN)/pytest -n 2 --dist worksteal $(TESTS)

test-quick: ## In under a minute, test the paper's model, train step and search, and the data
	@$(SETUP) dev media serve
	$(BIN)/pytest -n 2 --dist worksteal $(QUICK)

test-tfds: ## Test the route through TensorFlow Datasets, in a namespace without a network
	@$(SETUP) dev media serve wmt
	$(OFFLINE) $(BIN)/pytest -n 2 --dist worksteal -m tfds $(TESTS) \
		$$(grep -rl --include='*.py' mark.tfds tests)

rehearse: ## Rehearse `make train` and `make eval` of CONFIG (by default base) on stand-in archives
	@$(SETUP) --config "$(or $(CONFIG),base)"
	@$(OFFLINE) $(BIN)/python -m experiments.wmt_stand_in.run "$(or $(CONFIG),base)" $(SET)

check: ## Lint, check the types and the import rules
	@$(SETUP) dev media serve
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: ## Time training beside PyTorch, and decoding beside CTranslate2, which first trains three models
	@$(SETUP) peers
	@$(BIN)/python -m experiments.training_speed.run
	@$(BIN)/python -m experiments.decoding_speed.run
	@$(BIN)/python -m experiments.decoding_speed.commands
	@$(BIN)/python -m experiments.decoding_speed.commands --interface python --weights int8 --models multi30k t5-small
	@$(BIN)/python -m experiments.serving.run --no-overload

setup: ## Only set up .venv; EXTRAS=peers adds that extra, and EXTRAS=dev the tools for development
	@$(SETUP) media serve wmt $(EXTRAS)

environment:
	@$(SETUP)
