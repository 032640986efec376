# `make test` needs only Go and make. The other targets build their tools into bin/, at the versions
# that tools/go.mod pins, unless BUF and GOLANGCI_LINT give the paths of programs that are built already.

GO ?= go
BUF ?= bin/buf
GOLANGCI_LINT ?= bin/golangci-lint

# The race detector needs cgo, and so a C compiler.
RACE ?= $(shell [ "$$($(GO) env CGO_ENABLED)" = 1 ] && command -v "$$($(GO) env CC | cut -d' ' -f1)" >/dev/null && echo -race)

# By default the race detector maps fresh memory for each large allocation, and the page faults double
# the time of the storage tests. This has it clear what it has.
export GORACE ?= clear_shadow_mmap_threshold=1073741824

# A simulated cluster runs on one thread, where the race detector has nothing to find and takes eight times as long.
SIMULATION := ./test/sim/...

# The simulation of examples/bank is in a workspace, which is also where that module's packages are checked.
BANK := test/sim/bank
BANK_PACKAGES := ./... ../../../examples/bank/...

# Only the command line sets these, since variables of such names are common in the environment.
VERSION :=
PLATFORMS :=
RUN :=
SCRIPT :=
UPGRADE_FROM :=
GUESTS := 2

PLUGINS := bin/protoc-gen-go bin/protoc-gen-connect-go

.PHONY: build dist test test-system test-vm test-corpus sim sim-cluster sim-actors vet lint generate check-generated keep-protos keep-format fuzz bench bench-packing clean

build:
	$(GO) build -o bin/troupe ./cmd/troupe

# VERSION takes the place of the checkout's own, and PLATFORMS names some of the four, such as linux/arm64.
dist: bin/dist
	GO=$(GO) bin/dist -version '$(VERSION)' -platforms '$(PLATFORMS)'

# What has no race detector is built without cgo, as the packages are, so that the dependencies are compiled once for both.
test:
	CGO_ENABLED=0 $(GO) test -vet=off -timeout 20m $(SIMULATION)
	CGO_ENABLED=0 $(GO) test -C $(BANK) -vet=off -timeout 20m .
	$(GO) test -vet=off -timeout 20m $(RACE) $$($(GO) list ./... | grep -vxF "$$($(GO) list $(SIMULATION))")

# These need root, iproute2, nftables, git and dpkg. They mostly wait, so more run at once than there are cores.
test-system:
	CGO_ENABLED=0 $(GO) test -vet=off -tags system -count 1 -parallel 8 -timeout 15m ./test/system/...
	CGO_ENABLED=0 $(GO) test -vet=off -tags system -count 1 ./registrar/storage/postgres
	CGO_ENABLED=0 $(GO) test -vet=off -tags system -count 1 ./test/e2e -run 'ReaderThatPauses|PostgreSQL' -output-tasks 6500

# These install the Debian package in a guest under QEMU. They need qemu-system-x86, and to build the guest once,
# root, mmdebstrap and e2fsprogs. RUN picks tests, SCRIPT runs a shell script in place of them, and UPGRADE_FROM
# is the .deb of an earlier release. GUESTS is how many run at once, each with 3 GiB of memory.
test-vm: bin/dist
	GO=$(GO) bin/dist -out bin/vm -platforms linux/amd64
	CGO_ENABLED=0 $(GO) test -vet=off -tags vm -count 1 -v -timeout 40m -parallel $(GUESTS) -run '$(if $(SCRIPT),^TestScript$$,$(RUN))' ./test/vm \
		-packages '$(abspath bin/vm)' -script '$(abspath $(SCRIPT))' -upgrade-from '$(abspath $(UPGRADE_FROM))'

# CORPUS is a folder of other people's files, under compose/, fleet/ and nomad/. They are read, and never run.
test-corpus:
	$(GO) test -vet=off -count 1 -v -run '^TestCorpus$$' ./jobfile -corpus '$(abspath $(or $(CORPUS),$(error give CORPUS=FOLDER)))'

# SEED=S SEEDS=N searches N seeds from S, and SEED=S alone replays one. See docs/reliability.md.
SEED_FLAGS = -seed $(or $(SEED),1) -seeds $(or $(SEEDS),$(if $(SEED),1,1000))
sim: sim-cluster sim-actors

sim-cluster:
	$(GO) build -o bin/sim ./test/sim/search
	bin/sim $(SEED_FLAGS) $(SIM_FLAGS)

sim-actors:
	$(GO) test -C $(BANK) -vet=off -count 1 -timeout 0 -run TestTheBankIsRightUnderFaults $(SEED_FLAGS)

# vet and lint take the tests' flags, so that the dependencies are compiled once for all three.
vet:
	$(GO) build $(RACE) ./...
	$(GO) vet -tags system,vm $(RACE) ./...
	CGO_ENABLED=0 $(GO) vet -C tools/dist ./...
	$(GO) vet -C $(BANK) $(RACE) $(BANK_PACKAGES)

# The linter's cache holds the paths of the checkout that filled it, and its rules go by path: so each has its own.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: $(GOLANGCI_LINT) $(BUF)
	GOFLAGS="$$($(GO) env GOFLAGS) $(RACE)" $(GOLANGCI_LINT) run ./...
	cd $(BANK) && GOFLAGS="$$($(GO) env GOFLAGS) $(RACE)" $(abspath $(GOLANGCI_LINT)) run $(BANK_PACKAGES)
	cd tools/dist && CGO_ENABLED=0 $(abspath $(GOLANGCI_LINT)) run ./...
	$(BUF) lint
	$(BUF) format --diff --exit-code

generate: $(BUF) $(PLUGINS)
	$(BUF) format --write
	$(BUF) generate
	$(BUF) generate --template examples/buf.gen.yaml
	$(GO) generate ./jobfile/...

# Fails if the committed code is not what proto/ generates.
check-generated: $(BUF) $(PLUGINS)
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(BUF) generate --output "$$fresh" && \
	$(BUF) generate --template examples/buf.gen.yaml --output "$$fresh" && \
	for file in $$({ (cd "$$fresh" && find . -type f); find . -name '*.pb.go' -o -name '*.connect.go'; } | sort -u); do \
		cmp "$$file" "$$fresh/$$file" || { echo "$$file is out of date: run make generate"; exit 1; }; \
	done

# These two are for a release: they record the protos, and the stored format, that later ones must go on reading.
keep-protos: $(BUF)
	$(BUF) build --exclude-source-info --output test/compat/testdata/released.binpb.gz

keep-format:
	$(GO) test -count 1 ./test/e2e -run TestPresentFormatIsKept -keep-format

# Searches with each fuzz target in turn. `make test` runs only their seeds.
FUZZ_TIME ?= 30s
fuzz:
	@set -e; git grep -E '^func Fuzz' -- '*_test.go' | sed -E 's|/[^/]*:func ([^(]*).*| \1|' | while read -r package name; do \
		$(GO) test -vet=off "./$$package" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x; \
	done

# docs/performance.md lists the BENCH_FLAGS.
bench: build
	$(GO) build -o bin/simnodes ./bench/simnodes
	$(GO) build -o bin/bench ./bench
	bin/bench $(BENCH_FLAGS)

# TRACE is the folder of the GPU trace that docs/packing.md names.
bench-packing: build
	$(GO) run ./bench/packing -troupe bin/troupe "$(TRACE)"

clean:
	rm -rf bin dist

bin/dist: $(wildcard tools/dist/*)
	CGO_ENABLED=0 $(GO) build -C tools/dist -o ../../$@ .

bin/buf: tools/go.mod
	$(GO) build -C tools -o ../$@ github.com/bufbuild/buf/cmd/buf

bin/golangci-lint: tools/go.mod
	$(GO) build -C tools -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

# The plugins come from the main module, so that they match the libraries that their output uses.
bin/protoc-gen-go: go.mod
	$(GO) build -o $@ google.golang.org/protobuf/cmd/protoc-gen-go

bin/protoc-gen-connect-go: go.mod
	$(GO) build -o $@ connectrpc.com/connect/cmd/protoc-gen-connect-go
