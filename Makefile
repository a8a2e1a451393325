VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
K8S       ?= 1.34.3
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64
IMAGE     := $(or $(REGISTRY),localhost)/lastcall
# The commits that have been released, oldest first.
RELEASES  := $(shell cat e2e/cluster/releases.txt)
ARCH      := $(shell go env GOHOSTARCH)

export K8S
export K8S_BIN     := $(CURDIR)/.tools/kubernetes-$(K8S)/bin
export PATH        := $(CURDIR)/.tools/bin:$(PATH)
export CGO_ENABLED := 0
export GOFLAGS     := $(GOFLAGS) -trimpath -buildvcs=false
# The linter's cache holds absolute paths, and another checkout's would hide or invent findings.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache$(CURDIR)

LDFLAGS := -s -w -X github.com/lastcall/lastcall/internal/version.Version=$(VERSION)
BUILD   := go build -ldflags '$(LDFLAGS)'
# The tags leave out gRPC's tracing pages and net/http's HTTP/2, which initd never uses. -funcalign saves padding.
# initd/internal/lean/lean.go says why it has an entry point of its own. The argument is the platform.
build_initd = go build -tags grpcnotrace,nethttpomithttp2 -ldflags '$(LDFLAGS) -funcalign 16 $(if $(filter linux-amd64 linux-arm64,$1),-E initd_entry)'
INITDS := dist/linux-amd64/initd dist/linux-arm64/initd
TOOLS := hack/tools.sh
NODE  := e2e/node/node.sh with
MESH_NODE := RUNTIME='$(CURDIR)/.tools/meshes/containerd/bin' COREDNS='$(CURDIR)/.tools/meshes/coredns/bin/coredns'
TAGS  := e2e
SUITE = go test -tags $(TAGS) -count 1 -v -exec '$(CURDIR)/$(NODE)'

.PHONY: help build images push dist test test-full fuzz lint vulncheck generate verify demo e2e e2e-gate e2e-own e2e-meshes e2e-vm robustness bench
.PHONY: meshtools standins node released servers clean FORCE
.SILENT: help demo

help: ## List the targets
	awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-11s %s\n", $$1, $$2 }' Makefile

build: $(INITDS) ## Build the programs into bin/
	$(call build_initd,$(shell go env GOOS)-$(shell go env GOARCH)) -o bin/ ./initd
	$(BUILD) -o bin/ ./controlplane ./controlplane/kubectl-lastcall
	cp dist/linux-amd64/initd bin/initd-linux-amd64
	cp dist/linux-arm64/initd bin/initd-linux-arm64

images: dist/mkimage $(addprefix dist/linux-$(ARCH)/,initd controlplane lastcall-exit) ## Build the two images into dist/lastcall.tar
	dist/mkimage localhost/lastcall:dev dist/lastcall.tar dist/linux-$(ARCH)

LINUX = $(foreach p,$(filter linux-%,$(PLATFORMS)),dist/$p/initd dist/$p/controlplane dist/$p/lastcall-exit)

# Helm must be told that a registry on loopback has no TLS.
PLAIN_HTTP = $(if $(filter localhost localhost:% 127.0.0.1:%,$(firstword $(subst /, ,$(REGISTRY)))),--plain-http)

push: $(if $(REGISTRY),dist/mkimage $(LINUX)) ## Push the images and the chart to REGISTRY=..., and render the manifests into dist/
	$(if $(REGISTRY),,$(error set REGISTRY, as in: make push REGISTRY=registry.example/team))
	$(TOOLS) helm
	dist/mkimage '$(IMAGE):$(VERSION)' '$(IMAGE):$(VERSION)' $(addprefix dist/,$(filter linux-%,$(PLATFORMS)))
	helm push "$$(hack/chart.sh '$(IMAGE)' '$(VERSION)')" 'oci://$(REGISTRY)/charts' $(PLAIN_HTTP)
	hack/render.sh dist --set-string 'image.repository=$(IMAGE),image.tag=$(VERSION)'

dist: dist/mkimage $(LINUX) $(INITDS) $(PLATFORMS:%=dist/%/kubectl-lastcall) ## Build a release into dist/release (see docs/contributing.md)
	$(TOOLS) helm
	go build -o dist/sbom ./hack/sbom
	hack/render.sh dist/manifests --set-string 'image.repository=$(IMAGE),image.tag=$(VERSION)'
	hack/dist.sh '$(IMAGE)' '$(VERSION)' '$(DOWNLOADS)' $(PLATFORMS)

# The seed of the property tests and of the run under faults: 1 in CI, and otherwise a fresh one.
ifndef SEED
SEED := $(if $(CI),1,$(shell date +%s))
endif
export SEED

test: ## Run the tests that need only Go (SEED=number repeats a run)
	@echo 'The property tests use SEED=$(SEED).'
	@if command -v "$$(go env CC)" >/dev/null; then set -x; go test ./controlplane/kubectl-lastcall/internal/diagnose && \
	  CGO_ENABLED=1 go test -race -parallel 8 ./...; \
	else echo 'The race detector needs a C compiler, so it is off.'; go test ./...; fi

fuzz: ## Fuzz each parser for FUZZTIME=10s
	@grep -r --include '*_test.go' -o '^func Fuzz[A-Za-z]*' internal initd controlplane | while IFS=': ' read -r file _ name; do \
	  echo "$$name"; go test "./$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),10s) -fuzzminimizetime 1s || exit; done

lint: ## Lint the Go code, the API, the chart and the alert rules
	$(TOOLS) golangci-lint buf helm promtool
	go vet -tags e2e,meshes,vm ./...
	golangci-lint run
	buf lint
	git archive $(lastword $(RELEASES)) buf.yaml proto | buf breaking --against '-#format=tar'
	buf format --diff --exit-code
	helm lint --quiet --strict deploy/chart --kube-version 1.25.0
	promtool test rules deploy/alerts_test.yaml

generate: ## Regenerate the gRPC code, the annotations' schema, and the manifests
	$(TOOLS) buf helm
	buf generate
	go run ./controlplane/mkschema
	hack/render.sh deploy

vulncheck: ## Look the dependencies up in Go's database of vulnerabilities
	$(TOOLS) govulncheck
	govulncheck ./initd ./exit ./controlplane/...

GENERATED = proto/lastcall/*/*/*.go deploy/*.yaml deploy/chart/values.schema.json

verify: $(INITDS) ## Check that generated files are current, and that initd is at most 10 MiB
	@before=$$(cksum $(GENERATED)); $(MAKE) -s generate && \
	  { test "$$before" = "$$(cksum $(GENERATED))" || \
	    { echo 'Generated files were stale; they are current now.'; exit 1; }; }
	go mod tidy -diff
	@for initd in $^; do test $$(wc -c <$$initd) -le 10485760 || { echo "$$initd is larger than 10 MiB"; exit 1; }; done

demo: ## Show a Job that hangs, and then completes with Lastcall
	e2e/demo/demo.sh

e2e: node released servers ## Run the scenarios on a real node (root; K8S=1.25.3, IPV6=1, RUN=pattern)
	$(SUITE) -timeout 60m -parallel 10 -run '$(RUN)' ./e2e

# Each release adds a minute to the upgrade test, so the older ones are left to test-full.
GATE := TestDefaultInstall|TestControllerOnly|TestUpgrade/from_$(lastword $(RELEASES))

# It prints only the failures, which hundreds of passes would bury. A skip then counts as one.
e2e-gate: node released ## Run those of the default install, the replace route and the last upgrade, as CI does (root)
	$(SUITE) -v=false -timeout 30m -parallel 12 -run '$(GATE)' ./e2e

test-full: ## Run all that CI runs, every other scenario, the gate's on 1.25.3, and Jobs under faults (root)
	$(MAKE) verify lint test
	$(MAKE) demo IN_MEMORY=1
	$(MAKE) e2e
	$(MAKE) e2e K8S=1.25.3 RUN='$(GATE)'
	$(MAKE) robustness JOBS=60 BACKLOG=40

e2e-own: standins released servers ## Run the scenarios on the cluster of $KUBECONFIG (E2E_LOAD_IMAGE='kind load image-archive')
	go test -tags e2e -count 1 -v -timeout 60m -parallel 10 -run '$(RUN)' ./e2e

# Four scenarios at a time, because each runs real Envoys.
e2e-meshes: TAGS := e2e,meshes
e2e-meshes: meshtools node ## Run the scenarios on real meshes and agents (root; LINKERD=dir, ENVOY=path, RUN=pattern)
	$(MESH_NODE) $(SUITE) -timeout 60m -parallel 4 -run '$(or $(RUN),^TestOn[A-Z])' ./e2e

e2e-vm: TAGS := e2e,vm
e2e-vm: node dist/linux-arm64/initd dist/linux-arm64/lastcall-exit ## Run on cgroup v2, on two nodes and on arm64, under QEMU (root; RUN=pattern)
	hack/vmtools.sh
	GOARCH=arm64 go test -c -o dist/linux-arm64/ ./initd
	$(SUITE) -timeout 2h -parallel 3 -run '$(or $(RUN),^TestVM)' ./e2e

robustness: node released ## Run JOBS=1000 Jobs under faults, and install over BACKLOG=300 (root; SEED=number, FAILURE_POLICY=Fail)
	$(SUITE) -timeout 3h -run '$(RUN)' ./e2e/robustness -args \
	  -jobs $(or $(JOBS),1000) -backlog $(or $(BACKLOG),300) -seed $(SEED) -failure-policy $(or $(FAILURE_POLICY),Ignore)

bench: node ## Measure what docs/performance.md reports (root; RUN=pattern)
	go build -o dist/bench ./e2e/bench
	dist/bench -run '$(RUN)'

node: standins
	$(TOOLS) node

released:
	hack/released.sh $(RELEASES)

meshtools:
	hack/meshtools.sh

servers:
	$(TOOLS) servers

standins: images dist/linux-$(ARCH)/kubectl-lastcall
	$(TOOLS) helm grpcurl
	GOOS=linux $(BUILD) -o dist/standin/ ./e2e/standin ./e2e/standin/injector

clean: ## Remove what was built or fetched
	rm -rf bin dist .tools

# Go's own cache decides what is out of date.
cross = GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*))
dist/%/initd: FORCE
	$(cross) $(call build_initd,$*) -o $(@D)/ ./initd
dist/%/controlplane: FORCE
	$(cross) $(BUILD) -o $(@D)/ ./controlplane
# exit/main.go says why it has an entry point of its own.
dist/%/lastcall-exit: FORCE
	$(cross) go build -ldflags '-s -w -E exit_entry' -o $@ ./exit
dist/%/kubectl-lastcall: FORCE
	$(cross) $(BUILD) -o $(@D)/ ./controlplane/kubectl-lastcall
dist/mkimage: FORCE
	go build -o $@ ./controlplane/mkimage
