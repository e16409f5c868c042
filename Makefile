PYTHON ?= python3
# GPU=1 installs torch with CUDA; TORCH=REQUIREMENT installs that one. A CPU build is the default.
TORCH ?= $(if $(filter-out 0,$(GPU)),gpu,$(if $(GPU),cpu))
DATA ?= $(wildcard ../shared/data)

BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(PYTHON) tools/install.py --torch "$(TORCH)"
TRUTHGAP := $(BIN)/truthgap
MIRROR := $(if $(DATA),--data "$(DATA)")
PAPER := methods breadth noise_types topology prevalence alpha_grid cifar_synthetic cifar_natural cifar10n_small

.PHONY: program install sweep tune leaderboard published ui report paper bench test lint docs

# The program alone; `install` adds the development tools and every extra.
program:
	@$(INSTALL)

install:
	@$(INSTALL) --extras dev,docs,cluster,embeddings

sweep: program
	$(TRUTHGAP) sweep "$(or $(CONFIG),methods)" $(MIRROR) $(ARGS)

tune: program
	$(TRUTHGAP) tune "$(or $(CONFIG),alpha)" $(MIRROR) $(ARGS)

leaderboard: program
	$(TRUTHGAP) leaderboard $(if $(CONFIG),"$(CONFIG)") $(MIRROR) $(ARGS)

# The leaderboard's results that the package carries. From an empty store it takes hours.
published:
	@$(INSTALL) --extras catboost,embeddings
	$(BIN)/python tools/publish.py $(MIRROR) $(ARGS)

ui: program
	$(TRUTHGAP) ui $(ARGS)

report: program
	$(TRUTHGAP) report --out report.html $(MIRROR) $(ARGS)

# A config that fails does not keep the others, or the report, from running.
paper: program
	@failed=; for config in $(PAPER); do \
		$(TRUTHGAP) sweep $$config $(MIRROR) $(ARGS); status=$$?; \
		[ $$status -lt 128 ] || exit $$status; \
		[ $$status -eq 0 ] || failed="$$failed $$config"; \
	done; \
	$(TRUTHGAP) report --out report.html $(MIRROR) && [ -z "$$failed" ] || { echo "Incomplete:$$failed"; exit 1; }

bench: program
	$(BIN)/python benchmarks/speed.py $(MIRROR) $(ARGS)
	$(BIN)/python benchmarks/search.py $(MIRROR)
	$(BIN)/python benchmarks/images.py

# Three processes keep two cores busy, since many tests wait for a browser or a server. Many start the program
# anew, which would compile it each time where PYTHONDONTWRITEBYTECODE is set.
test: install
	@$(BIN)/python -m compileall -q harness
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs:
	@$(INSTALL) --extras docs
	$(BIN)/mkdocs build
	@echo "The manual is site/index.html"
