# Test programs, `make check` and `make lint`. Included by the Makefile.

CHECK_CFLAGS = $(shell $(PKG_CONFIG) --cflags check)
CHECK_LIBS = $(shell $(PKG_CONFIG) --libs check)

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

.PHONY: check

# Check's macros are variadic in a way that only GNU C allows.
$(BUILD)/tests/unit/%.o: override CFLAGS += $(CHECK_CFLAGS) -Wno-pedantic

$(BUILD)/tests/unit/support.a: $(UNIT_SUPPORT)
	$(RM) $@
	$(AR) qcs $@ $^

$(UNIT_TESTS): %: %.o $(BUILD)/tests/unit/support.a $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) $(LDLIBS)

check: $(UNIT_TESTS)
	@status=0; for test in $^; do $$test || status=1; done; exit $$status

include tests/fuzz/fuzz.mk

-include $(wildcard $(BUILD)/tests/*/*.d)
