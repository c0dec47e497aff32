# The helpers of the fault tests. Included by tests/tests.mk.

$(BUILD)/tests/faults/shim.so: tests/faults/shim.c tests/faults/shim.h
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(CFLAGS) -fvisibility=default -fno-builtin -shared -o $@ $< -ldl

$(BUILD)/tests/faults/every_fault: %: %.o $(BUILD)/core.a $(BUILD)/tests/faults/shim.so
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(abspath $^) $(LDLIBS)

test-programs: $(BUILD)/tests/faults/every_fault
