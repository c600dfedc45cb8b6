# `make help` lists the targets. build, test and conformance need only Go (and a C compiler for the race detector).

.PHONY: build test test-rust test-alerts test-planted conformance bench bench-recovery lint generate help

build: ## Build bin/csiward and bin/faultdriver
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

test: ## Run the tests, with the race detector
	go test -race -timeout 30m ./...

test-rust: ## Test the Rust SDK and example; needs cargo with the wasm32-unknown-unknown target
	go test -tags rust -run Rust -timeout 15m $(call tagged,rust)

test-alerts: ## Check the alert rules; needs promtool
	go test -tags promtool $(call tagged,promtool)

test-planted: ## Show that the simulation's checker catches planted bugs
	go test -tags planted -run Planted ./broker/internal/simulation

conformance: ## Compare csi-sanity directly and through the broker: DRIVER=unix:///… [SANITY_FLAGS=…]
	go run ./conformance/sanity --driver='$(DRIVER)' $(SANITY_FLAGS)

bench: ## Time the broker beside nginx and HAProxy; BENCH_FLAGS=--soak adds a million calls
	conformance/bench/run.sh $(BENCH_FLAGS)

bench-recovery: ## Time a pod's start after driver faults, on a real one-node Kubernetes; needs root
	conformance/cluster/run.sh -test.run='^$$' -test.bench=Recovery -test.benchtime=3x $(CLUSTER_FLAGS)

lint: ## Run go vet and golangci-lint, and check that go.mod is tidy
	go mod tidy -diff
	go vet -tags rust,promtool,cluster,planted ./...
	GOOS=wasip1 GOARCH=wasm go vet ./plugins/module
	golangci-lint run

generate: ## Regenerate both SDKs from plugins/abi; needs protoc and cargo
	go build -C .ci/tools -o $(CURDIR)/bin/ github.com/aperturerobotics/protobuf-go-lite/cmd/protoc-gen-go-lite
	protoc --plugin=bin/protoc-gen-go-lite -I plugins/abi --go-lite_out=plugins/policy \
		--go-lite_opt=paths=source_relative,features=marshal+unmarshal+size+clone policy.proto
	cargo run --manifest-path plugins/rust/generate/Cargo.toml

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "%-14s %s\n", $$1, $$2}'

# tagged lists the packages that have a file with the build tag.
tagged = $(sort $(dir $(shell grep -rl --include='*_test.go' '^//go:build.*$(1)' .)))

include deploy.mk
