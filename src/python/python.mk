# `make python` builds an importable package under $(BUILD)/python. Included by the Makefile.
# The extension holds the library and uses the stable ABI, so it serves any Python from 3.10 on.

PYTHON ?= python3
PYTHON_CFLAGS = -isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_PACKAGE := $(BUILD)/python/npyfs
PYTHON_OBJECTS := $(call objects,python)
PYTHON_FILES := $(wildcard $(addprefix src/python/npyfs/,*.py */*.py *.pyi py.typed))

.PHONY: python

python: $(PYTHON_PACKAGE)/_native.abi3.so $(PYTHON_FILES:src/%=$(BUILD)/%)

$(PYTHON_OBJECTS): override CPPFLAGS += $(PYTHON_CFLAGS)

# The library's names stay inside, so that they cannot mix with those of a libnpyfs.so. Serving
# offers takes more than the public functions, so this links the archive that shows all of them.
$(PYTHON_PACKAGE)/_native.abi3.so: $(PYTHON_OBJECTS) $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL -o $@ $^ $(LDLIBS)

$(PYTHON_PACKAGE)/%: src/python/npyfs/%
	@mkdir -p $(@D)
	cp $< $@

-include $(PYTHON_OBJECTS:.o=.d)

# The program carries this module inside it.
$(BUILD)/src/cli/run/site.o: src/cli/run/sitecustomize.py
