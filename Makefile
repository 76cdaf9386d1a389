# Every target sets up what it needs. PYTHON must be 3.15 or later.
PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-benchmarks/bin
READY := .venv/installed
# Without bytecode, every chapter's kernel would compile its imports again.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
REQUIRE_PYTHON = $(if $(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 15) or "")' 2>/dev/null),,\
	$(error lgpomdp needs Python 3.15 or later, which $(PYTHON) is not. Run make PYTHON=/path/to/python3.15))

.PHONY: book test lint check record pdf benchmarks lock clean

book: $(READY)
	$(BIN)/jupyter-book build . --warningiserror --keep-going --all

test: $(READY)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --exclude book .
	rm -rf _build/cells && mkdir -p _build/cells
	cp $$(grep -l '^kernelspec:' book/*.md) _build/cells
	$(BIN)/jupytext --quiet --from md:myst --to ipynb _build/cells/*.md
	$(BIN)/ruff check _build/cells/*.ipynb
	$(BIN)/mypy

# The built book, against the published record and in a browser.
check: book
	$(BIN)/lgpomdp verify --built _build/html
	$(BIN)/pytest -m site

record: book
	$(BIN)/lgpomdp verify --built _build/html --update
	cp _build/html/data/index-overview.png .github/overview.png

pdf: $(READY)
	$(BIN)/lgpomdp pdf --out _build/pdf

# PARTS="functions=fit,predict commands" measures only those.
benchmarks: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-benchmarks
	$(INSTALL) --python $(PEERS)/python --constraint requirements.txt -e ".[book]" -r benchmarks/requirements.txt
	$(PEERS)/python benchmarks/run.py $(PARTS)

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --all-extras --upgrade --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.txt pyproject.toml

clean:
	rm -rf _build

$(READY): requirements.txt pyproject.toml
	$(REQUIRE_PYTHON)
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt uv
	$(INSTALL) --python $(BIN)/python --no-deps -r requirements.txt -e .
	$(BIN)/python -m compileall -q lgpomdp
	touch $@
