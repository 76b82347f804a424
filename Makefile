GO ?= go
TOOLS := $(CURDIR)/.tools

# Extra arguments: `make run ARGS='--data-dir /srv/terrace'`, `make compat ARGS='-run Kcat'`, `make bench ARGS=-quick`.
ARGS ?=

.PHONY: build dist run test docs fuzz lint lint-go lint-python lint-shell lint-java lint-web compat chaos bench clean

# One static binary.
build:
	CGO_ENABLED=0 $(GO) build -o bin/terrace ./cmd/terrace

# Archives with checksums, in dist/: `make dist VERSION=v1.0.0 PLATFORMS=linux/amd64`.
DIST ?= dist
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
dist:
	GO='$(GO)' .ci/dist '$(DIST)' '$(VERSION)' $(PLATFORMS)

# A single node on 127.0.0.1:9092, with its data in ./data.
run: build
	bin/terrace serve $(ARGS)

# On Linux the race detector needs a C compiler. Where it cannot be built the tests run without it, unless RACE=on.
RACE ?= $(shell $(GO) build -race runtime/race >/dev/null 2>&1 && echo on || echo off)
WITHOUT_RACE = echo 'The race detector is off. On Linux it needs a C compiler.' >&2; CGO_ENABLED=0 $(GO) test
test:
	@$(if $(filter off,$(RACE)),$(WITHOUT_RACE),$(GO) test -race) $(ARGS) ./...

# Rewrites the generated parts of docs/, which `make test` checks.
docs:
	$(GO) test -run 'Page$$' $$(grep -rl --include='*_test.go' 'docstest\.Want' cmd internal kafkaproto tenancy | sed 's|^|./|; s|/[^/]*$$||' | sort -u) -rewrite-docs

# `make test` runs the seeds of every fuzz target. This mutates them, each for FUZZTIME.
FUZZTIME ?= 10s
fuzz:
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		$(GO) test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "./$$(dirname "$$file")" || exit; \
	done

lint: lint-shell lint-web lint-python lint-java lint-go

# Without cgo, as in `make build`, so that the two share compiled packages.
lint-go: export CGO_ENABLED = 0
# The linter's cache holds absolute paths, and gives false findings to a checkout in another place.
lint-go: export GOLANGCI_LINT_CACHE = $(TOOLS)/lint-cache$(CURDIR)
lint-go:
	.ci/install lint
	$(GO) vet ./...
	cd compat-tests && $(GO) vet ./...
	$(TOOLS)/lint/bin/golangci-lint run ./...
	cd compat-tests && $(TOOLS)/lint/bin/golangci-lint run ./...
	GOOS=darwin GOARCH=arm64 $(GO) build ./...
	cd compat-tests && GOOS=darwin GOARCH=arm64 $(GO) build ./...

lint-python:
	.ci/install python
	cd compat-tests && $(TOOLS)/python/bin/ruff check --no-cache clients/python archive/python schemas/python
	cd compat-tests && $(TOOLS)/python/bin/ruff format --no-cache --check clients/python archive/python schemas/python
	cd compat-tests/clients/python && $(TOOLS)/python/bin/mypy --cache-dir $(TOOLS)/mypy-cache .
	cd compat-tests/archive/python && $(TOOLS)/python/bin/mypy --cache-dir $(TOOLS)/mypy-cache .
	cd compat-tests/schemas/python && $(TOOLS)/python/bin/mypy --cache-dir $(TOOLS)/mypy-cache .

# Checks only: the console's files are served as they are written.
lint-web:
	.ci/install web-lint
	cd internal/admin/console && $(TOOLS)/web-lint/node_modules/.bin/tsc
	cd internal/admin/console && $(TOOLS)/web-lint/node_modules/.bin/biome ci --error-on-warnings .

lint-shell:
	.ci/install lint
	$(TOOLS)/lint/bin/shellcheck .ci/run .ci/install .ci/dist deploy/setup.sh

lint-java:
	.ci/install java-clients kafka streams
	javac -Xlint:all -Werror -cp '$(TOOLS)/kafka-clients-4.4.0/lib/*' -d $(TOOLS)/lint-classes compat-tests/clients/java/*.java compat-tests/clients/java/shares/*.java
	javac -Xlint:all -Werror -cp '$(TOOLS)/kafka-clients-4.4.0/lib/*' -d $(TOOLS)/lint-classes compat-tests/clients/java/logins/*.java compat-tests/geo/java/*.java
	javac -Xlint:all -Werror -cp '$(TOOLS)/kafka-streams/lib/*' -d $(TOOLS)/lint-classes compat-tests/clients/java/streams/*.java
	javac -Xlint:all,-path -Werror -proc:none -cp '$(TOOLS)/kafka/lib/*' -d $(TOOLS)/lint-classes compat-tests/clients/java/tools/*.java

# Real clients and servers against the built binary. Packages run one at a time, since each starts clusters.
compat: build
	.ci/install python java-clients kafka streams mirror minio etcd docker-compose prometheus kcat chromium
	cd compat-tests && $(GO) test -count=1 -p 1 -timeout 20m $(ARGS) ./harness ./bench ./cluster ./clients ./differential \
		./security ./console ./quotas ./archive ./deploy ./manual ./schemas ./geo

# The runbook, and seeded faults under a checker, between clusters and within one: `make chaos CHAOS_DURATION=30m CHAOS_SEED=7`.
# Each wait has a limit of its own, so the whole has none.
chaos: build
	.ci/install minio
	cd compat-tests && $(GO) test -count=1 -v -timeout 0 $(ARGS) ./chaos

# Terrace beside Apache Kafka, as a table and as bin/bench.svg. `make bench ARGS=-help` lists the options.
bench: build
	.ci/install kafka minio
	cd compat-tests && $(GO) run ./bench -chart ../bin/bench.svg $(ARGS)

# Keeps ./data, which holds records, and the installed tools.
clean:
	rm -rf bin dist
