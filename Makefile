CARGO ?= cargo
RELEASE := $(CURDIR)/target/release

.PHONY: all demo test bench lint header matlab octave-package setup-demo setup-test
.PHONY: install uninstall dist dist-check python-check cuda-check

all:
	$(CARGO) build --release --locked

setup-demo setup-test:
	@scripts/setup.sh $(@:setup-%=%)

# The demo does not use the command. Unlike -p, --lib keeps the features of `make all`, which can then reuse this build.
demo: setup-demo
	$(CARGO) build --release --locked --lib
	@demo/run.sh $(RELEASE)

# The end-to-end tests run the release build. The test programs themselves are not worth optimising.
test: setup-test
	@$(MAKE) --no-print-directory all
	$(CARGO) test --locked --workspace --no-fail-fast

lint: setup-test
	$(CARGO) fmt --all --check
	packaging/licences.py check
	scripts/check_layout.py
	$(CARGO) check --locked --workspace
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	target/venv/bin/ruff check --no-cache --exclude target .
	target/venv/bin/mypy --strict --cache-dir target/mypy --ignore-missing-imports $(wildcard bench/*.py docs/examples/*.py packaging/*.py scripts/*.py) python/clmem
	target/venv/bin/mh_style --brief matlab tests/fixtures/toolbox bench
	target/venv/bin/mh_lint --brief matlab tests/fixtures/toolbox bench

# These two take PREFIX, DESTDIR and LIBDIR. Under sudo nothing is built, so root leaves no files in the checkout.
install:
	@if [ -O . ] && command -v $(CARGO) >/dev/null; then $(MAKE) --no-print-directory all; fi
	@packaging/install.sh

uninstall:
	@packaging/uninstall.sh

dist:
	@packaging/dist.sh

# Too slow for `make test`: the packages and `cargo install` each compile everything again.
dist-check: setup-test dist
	$(CARGO) test --locked --workspace --test e2e install_dist:: -- --ignored

# Too slow for `make test`: it installs seven versions of Python from conda-forge.
python-check: setup-test
	@scripts/install-pythons.sh
	$(CARGO) test --locked --workspace --test e2e -- --ignored python:: holders::

# This needs an NVIDIA card, nvcc, and a Python that has pytest and the frameworks in docs/compatibility.md. It installs clmem there.
cuda-check:
	python3 -m pip install --quiet --force-reinstall --no-deps .
	python3 -m pytest -q tests/cuda --gpu
	python3 bench/cuda_calls.py
	python3 bench/frameworks.py

# PEERS lists other tools to measure alongside, each as PATH[,VARIABLE=VALUE...].
bench: setup-test
	@$(MAKE) --no-print-directory all matlab
	python3 bench/calls.py $(PEERS:%=--peer %)
	python3 bench/programs.py
	python3 bench/starts.py
	$(CC) -O2 -Wall -Werror -o target/bench-reuse bench/reuse.c -lOpenCL
	target/bench-reuse $(RELEASE)/clmem
	target/bench-reuse $(RELEASE)/clmem 16777216
	rm -f target/bench-temporaries && python3 bench/buffers.py
	target/venv/bin/pip install --quiet -r bench/requirements.txt
	python3 bench/first_runs.py
	python3 bench/python_tools.py
	python3 bench/holders.py
	python3 -m venv --clear target/bench-venv && target/bench-venv/bin/pip install --quiet pyopencl pytest .
	python3 bench/features.py --python $(CURDIR)/target/bench-venv/bin/python
	$(CARGO) bench --locked -p clmem-manager --bench manager
	$(CARGO) bench --locked -p clmem --bench merge
	python3 bench/trace.py
	$(CC) -O2 -Wall -Werror -Iffi/include -o target/bench-features bench/features.c -lOpenCL -L$(RELEASE) -lclmem -Wl,-rpath,$(RELEASE)
	$(RELEASE)/clmem run --quiet -- target/bench-features
	octave-cli --norc --no-history bench/features.m
	octave-cli --norc --no-history bench/stats.m
	octave-cli --norc --no-history bench/follow.m

# Regenerates the C headers from the Rust source, and adds what is new to the lists in tests/samples.
header:
	UPDATE_HEADERS=1 $(CARGO) test --workspace --test e2e header::
	UPDATE_HEADERS=1 $(CARGO) test --workspace --test e2e released::the_interface

# Builds the toolbox in matlab/, with MATLAB's mex or else Octave's mkoctfile. MEX=PATH picks one.
matlab: all
	@scripts/build-toolbox.sh

# Leaves target/clmem-octave.tar.gz, for `pkg install`.
octave-package: all
	@scripts/package-octave.sh
