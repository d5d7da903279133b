CARGO ?= cargo
RELEASE := $(CURDIR)/target/release

.PHONY: all demo test lint header setup-demo setup-test

all:
	$(CARGO) build --release --locked

setup-demo setup-test:
	@scripts/setup.sh $(@:setup-%=%)

demo: setup-demo
	@$(MAKE) --no-print-directory all
	@demo/run.sh $(RELEASE)

test: setup-test
	@$(MAKE) --no-print-directory all
	$(CARGO) test --release --locked --workspace --no-fail-fast

lint: setup-test
	$(CARGO) fmt --all --check
	$(CARGO) check --release --locked --workspace
	$(CARGO) clippy --release --locked --workspace --all-targets -- -D warnings
	target/venv/bin/ruff check --no-cache --exclude target .

# Regenerates the C headers from the Rust source.
header:
	UPDATE_HEADERS=1 $(CARGO) test --release -p clmem-tests --test header
