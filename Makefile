# `make test` needs only Go and make. The other targets build their tools into bin/, at the versions
# that tools/go.mod pins.

GO ?= go

# The race detector needs cgo, and so a C compiler.
RACE ?= $(shell [ "$$($(GO) env CGO_ENABLED)" = 1 ] && command -v "$$($(GO) env CC | cut -d' ' -f1)" >/dev/null && echo -race)

PLUGINS := bin/protoc-gen-go bin/protoc-gen-connect-go

.PHONY: build test vet lint generate check-generated bench clean

build:
	$(GO) build -o bin/troupe ./cmd/troupe

test:
	$(GO) test $(RACE) -timeout 20m ./...

vet:
	$(GO) build ./...
	$(GO) vet ./...

lint: bin/golangci-lint bin/buf
	bin/golangci-lint run ./...
	bin/buf lint
	bin/buf format --diff --exit-code

generate: bin/buf $(PLUGINS)
	bin/buf format --write
	bin/buf generate

# Fails if the committed code is not what proto/ generates.
check-generated: bin/buf $(PLUGINS)
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && bin/buf generate --output "$$fresh" && \
	for file in $$({ (cd "$$fresh" && find . -type f); find . -name '*.pb.go' -o -name '*.connect.go'; } | sort -u); do \
		cmp "$$file" "$$fresh/$$file" || { echo "$$file is out of date: run make generate"; exit 1; }; \
	done

bench:
	$(GO) test -run '^$$' -bench . -benchtime 10x ./supervisor ./test/e2e

clean:
	rm -rf bin

bin/buf: tools/go.mod
	$(GO) build -C tools -o ../$@ github.com/bufbuild/buf/cmd/buf

bin/golangci-lint: tools/go.mod
	$(GO) build -C tools -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

# The plugins come from the main module, so that they match the libraries that their output uses.
bin/protoc-gen-go: go.mod
	$(GO) build -o $@ google.golang.org/protobuf/cmd/protoc-gen-go

bin/protoc-gen-connect-go: go.mod
	$(GO) build -o $@ connectrpc.com/connect/cmd/protoc-gen-connect-go
