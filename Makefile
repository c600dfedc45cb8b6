# `make help` lists the targets. build, test and conformance need only Go.

simulation = ./broker/internal/simulation

.PHONY: build test test-all test-histories test-rust test-alerts test-planted test-kernels conformance bench bench-recovery lint generate help

build: ## Build bin/csiward and bin/faultdriver
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

test: ## Run the quick tests, as before each commit
	go test ./...

# Only the race detector needs cgo, so the programs that the tests build do without, as a release does.
# Long tests mostly wait, so two run for each core. `make lint` does the vetting.
test-all: ## Run the quick and the long tests, with the race detector; needs a C compiler
	CGO_ENABLED=1 go test -race -tags long -vet=off -exec 'env CGO_ENABLED=0' -parallel $$((2 * $$(nproc))) -timeout 30m ./...

test-histories: ## Check 200,000 simulated histories, as after a change to the core
	go test -c -tags long -o bin/simulation.test $(simulation)
	cd $(simulation) && seq 40 | xargs -P "$$(nproc)" -I{} \
		'$(CURDIR)/bin/simulation.test' -test.run Histories -rapid.checks 5000 -rapid.seed {}000000000

test-rust: ## Test the Rust SDK and example; needs cargo with the wasm32-unknown-unknown target
	go test -tags long,rust -run Rust -timeout 15m $(call tagged,rust)

test-alerts: ## Check the alert rules and the dashboard; needs promtool and prometheus
	go test -tags promtool $(call tagged,promtool)

test-planted: ## Show that the simulation's checker catches planted bugs
	go test -tags long,planted -run Planted -timeout 30m $(simulation)

test-kernels: ## Test NFS, SMB, iSCSI, LVM, adoption and limits on emulated Linux 6.1 and 6.12; needs root, Debian 12 and qemu-system-x86
	conformance/guest/run.sh conformance/guest conformance/bench=Within64Mi conformance/proof=TestConfined \
		broker/internal/node/confine broker/internal/node/voldata

conformance: ## Compare csi-sanity directly and through the broker: DRIVER=unix:///… [SANITY_FLAGS=…]
	go run ./conformance/sanity --driver='$(DRIVER)' $(SANITY_FLAGS)

bench: ## Time the broker beside nginx and HAProxy; BENCH_FLAGS=--soak adds a million calls
	conformance/bench/run.sh $(BENCH_FLAGS)

bench-recovery: ## Time a pod's start after driver faults, and its healing, on a real one-node Kubernetes; needs root
	conformance/cluster/run.sh -test.run='^$$' -test.bench='Recovery|Healing' -test.benchtime=3x $(CLUSTER_FLAGS)

# A method that is called by its name, as text/template and gRPC's tracing do, makes the linker keep all: 6 MB in each broker.
# golangci-lint caches each finding with its file's full path, and reads that file for nolint comments.
# So a checkout must not share its cache with another.
lint: ## Run go vet and golangci-lint, and check that go.mod is tidy
	go mod tidy -diff
	go vet -tags long,rust,promtool,cluster,nomad,planted,guest ./...
	GOOS=wasip1 GOARCH=wasm go vet ./plugins/module
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/csiward
	! go build -tags grpcnotrace -ldflags=-dumpdep -o /dev/null ./cmd/csiward 2>&1 | grep -m 1 ReflectMethod
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' golangci-lint run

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
