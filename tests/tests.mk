# Test programs, `make check` and `make lint`. Included by the Makefile.

CHECK_CFLAGS = $(shell $(PKG_CONFIG) --cflags check)
CHECK_LIBS = $(shell $(PKG_CONFIG) --libs check)

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

.PHONY: check test-programs

# Check's macros are variadic in a way that only GNU C allows.
$(BUILD)/tests/unit/%.o: override CFLAGS += $(CHECK_CFLAGS) -Wno-pedantic

$(BUILD)/tests/unit/support.a: $(UNIT_SUPPORT)
	$(RM) $@
	$(AR) qcs $@ $^

$(UNIT_TESTS): %: %.o $(BUILD)/tests/unit/support.a $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) $(LDLIBS)

test-programs: $(UNIT_TESTS)

check: $(UNIT_TESTS)
	@status=0; for test in $^; do $$test || status=1; done; exit $$status

include tests/faults/faults.mk
include tests/fuzz/fuzz.mk

# `scripts/setup lint` installs the linters, some of them in build/venv.
in_venv = $(if $(wildcard build/venv/bin/python),build/venv/bin/python -m) $1
LINT_C := $(sort $(shell find include src tests scripts -name '*.[ch]'))
LINT_SHELL = $(shell grep -rlE '^(.!/bin/(ba)?sh|.!/usr/bin/env bash|. shellcheck shell=)' \
	.ci scripts src tests)
# The analyzer's steps for each function. Its own default, the first, takes five times as long.
TIDY_STEPS ?= $(if $(filter 1,$(NPYFS_SOAK)),225000,20000)
LINTERS := lint-format lint-tidy lint-python lint-shell lint-man

.PHONY: lint $(LINTERS)

lint: $(LINTERS)

lint-format:
	clang-format --dry-run --Werror $(LINT_C)

lint-tidy: $(patsubst %.c,$(BUILD)/lint/%.tidy,$(filter %.c,$(LINT_C)))

$(BUILD)/lint/%.tidy: %.c $(filter %.h,$(LINT_C)) .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- -std=c11 -fno-caret-diagnostics $(CPPFLAGS) $(FUSE_CFLAGS) \
		$(PYTHON_CFLAGS) $(CHECK_CFLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)
	@touch $@

lint-python:
	$(call in_venv,ruff) check --quiet
	$(call in_venv,ruff) format --quiet --diff
	$(call in_venv,mypy)

lint-shell:
	shellcheck $(LINT_SHELL)

# The level "style" would have the pages installed, to follow their references.
lint-man:
	mandoc -T lint -W warning man/*.[1-9]

-include $(wildcard $(BUILD)/tests/*/*.d)
