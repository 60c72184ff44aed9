# One set of flags for every target, so that they share the build cache. The tag is stock CoreDNS's.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath -tags=grpcnotrace

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X example.com/nodebridge/internal/version.Version=$(VERSION)
PLATFORMS ?= linux/$(shell go env GOARCH)

.PHONY: help build demo test e2e bench soak fuzz lint image push clean bin/coredns bin/nodebridge bin/stock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / {printf "  make %-7s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: bin/coredns bin/nodebridge ## Build bin/coredns and bin/nodebridge

bin/coredns:
	go build -ldflags '$(LDFLAGS)' -o $@ ./coredns

bin/nodebridge:
	go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/nodebridge

bin/stock:
	go build -ldflags '-s -w' -o $@ ./test/stock

demo: bin/coredns ## Show nodebridge against a real API server; needs no cluster and no root
	@go build -o bin/demo ./test/demo && exec bin/demo

test: build bin/stock ## Run the unit tests with the race detector, then the integration tests
	CGO_ENABLED=1 go test -race ./plugin/... ./internal/... ./cmd/... ./build/... ./manifests
	go test -count=1 -timeout 20m ./coredns ./test/integration

e2e: build bin/stock ## Run the tests on a real two-node cluster; needs root
	go test -count=1 -p 1 -timeout 25m -tags=grpcnotrace,e2e ./test/e2e/...

bench: bin/coredns bin/stock ## Measure against stock CoreDNS and Unbound: make bench [SUITES=rate]
	PATH="$$PATH:/usr/sbin" go run ./test/bench $(SUITES)

soak: ## Check for 20 minutes under churn that memory and goroutines stay flat
	$(MAKE) bench SUITES=soak

fuzz: ## Fuzz the name, Corefile and resolv.conf parsers for 30 s each
	for package in plugin/nodebridge/names plugin/nodebridge/config internal/resolvconf; do \
		go test -run '^$$' -fuzz . -fuzztime 30s ./$$package || exit; done

lint: ## Run golangci-lint and go vet on all code
	golangci-lint run
	go vet -tags=grpcnotrace,e2e ./...

image: ## Write bin/image.tar: make image IMAGE=REF [PLATFORMS=linux/arm64]
	go run ./build/image -ref '$(IMAGE)' -platforms '$(PLATFORMS)' -ldflags '$(LDFLAGS)' -out bin/image.tar

push: PLATFORMS = linux/amd64,linux/arm64,linux/arm/v7
push: ## Push the image for amd64, arm64 and arm/v7: make push IMAGE=REF
	go run ./build/image -ref '$(IMAGE)' -platforms '$(PLATFORMS)' -ldflags '$(LDFLAGS)' -push

clean: ## Delete bin/
	rm -rf bin
