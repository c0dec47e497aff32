# `make fuzz` builds every tests/fuzz/fuzz_NAME.c with libFuzzer, ASan and UBSan, and runs each for
# FUZZ_SECONDS. FUZZ_TARGETS="gguf zip" picks some. NPYFS_SOAK=1 gives each ten minutes.

FUZZ_CC ?= clang
FUZZ_PYTHON ?= $(or $(PYTHON),python3)
FUZZ_SECONDS ?= $(if $(filter 1,$(NPYFS_SOAK)),600,3)
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_PROGRAMS := $(FUZZ_TARGETS:%=$(FUZZ_BUILD)/tests/fuzz/fuzz_%)

.PHONY: fuzz fuzzers

fuzz: fuzzers
	$(FUZZ_PYTHON) tests/fuzz/run.py $(FUZZ_SECONDS) $(FUZZ_PROGRAMS)

fuzzers:
	$(MAKE) BUILD=$(FUZZ_BUILD) CC=$(FUZZ_CC) CFLAGS='-O1 -g' \
		SANITIZE=address,undefined,fuzzer-no-link $(FUZZ_PROGRAMS)

$(FUZZ_TARGETS:%=$(BUILD)/tests/fuzz/fuzz_%): %: %.o $(BUILD)/tests/fuzz/harness.o $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LDLIBS)

$(BUILD)/tests/fuzz/fuzz_spec: $(BUILD)/src/cli/spec.o
