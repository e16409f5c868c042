PYTHON ?= python3
# Installed first and pinned: a bare `torch` can pull gigabytes of CUDA.
TORCH ?= torch==2.13.0
DATA ?= $(wildcard ../shared/data)

BIN := .venv/bin
INSTALLED := .venv/.installed
TRUTHGAP := $(BIN)/truthgap
MIRROR := $(if $(DATA),--data "$(DATA)")
PAPER := methods breadth noise_types topology prevalence alpha_grid cifar_synthetic cifar_natural

.PHONY: install sweep tune ui report paper bench test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev,cluster,embeddings]"
	touch $@

# Runs config $(2) with command $(1) or, if none of its data is to be had (status 2), says so and runs $(3).
define or_bundled
	@$(TRUTHGAP) $(1) $(2) --dry-run $(MIRROR) $(ARGS) >/dev/null 2>.venv/dry-run.log; \
	if [ $$? -eq 2 ] && grep -q OpenML .venv/dry-run.log; then \
		cat .venv/dry-run.log; \
		echo "Neither OpenML nor a mirror is available: using scikit-learn's bundled datasets instead."; \
		$(TRUTHGAP) $(1) $(3) $(ARGS); \
	else \
		$(TRUTHGAP) $(1) $(2) $(MIRROR) $(ARGS); \
	fi
endef

sweep: install
ifdef CONFIG
	$(TRUTHGAP) sweep "$(CONFIG)" $(MIRROR) $(ARGS)
else
	$(call or_bundled,sweep,methods,bundled)
endif

tune: install
ifdef CONFIG
	$(TRUTHGAP) tune "$(CONFIG)" $(MIRROR) $(ARGS)
else
	$(call or_bundled,tune,alpha,alpha --datasets bundled --name alpha_bundled)
endif

ui: install
	$(TRUTHGAP) ui $(ARGS)

report: install
	$(TRUTHGAP) report --out report.html $(MIRROR) $(ARGS)

# A config that fails does not keep the others, or the report, from running.
paper: install
	@failed=; for config in $(PAPER); do \
		$(TRUTHGAP) sweep $$config $(MIRROR) $(ARGS); status=$$?; \
		[ $$status -lt 128 ] || exit $$status; \
		[ $$status -eq 0 ] || failed="$$failed $$config"; \
	done; \
	$(TRUTHGAP) report --out report.html $(MIRROR) && [ -z "$$failed" ] || { echo "Incomplete:$$failed"; exit 1; }

bench: install
	$(BIN)/python benchmarks/speed.py $(MIRROR) $(ARGS)
	$(BIN)/python benchmarks/search.py $(MIRROR)

test: install
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
