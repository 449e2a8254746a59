# Every target installs what it is missing first.
.PHONY: setup build run demo test lint interop fuzz bench

# Tests mostly wait for clocks, so more of them run at once than there are cores.
TEST_THREADS ?= 6
FUZZ_SECONDS ?= 60

setup:
	@scripts/setup

build: setup
	cargo build --locked --release

run: build
	target/release/taskraft dev

demo: build
	@scripts/demo

test: setup
	cargo build --locked --workspace
	cargo test --locked --workspace -- --test-threads=$(TEST_THREADS)

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	cargo clippy --locked --workspace --test interop --all-features -- --deny warnings
	@scripts/lint-scripts

interop: setup
	@tests/clients/setup
	cargo build --locked --workspace
	. tests/clients/env.sh && cargo test --locked --workspace --test interop -- --test-threads=4

fuzz: setup
	@fuzz/run $(FUZZ_SECONDS)

bench: build
	cargo build --locked --release --package taskraft --package taskraft-benches
	target/release/taskraft-benches
