# Everything is built under $(BUILD). Give each set of flags a BUILD of its own, as in
# `make check SANITIZE=address,undefined BUILD=build/asan`.

BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/.*define NPYFS_VERSION "\(.*\)"/\1/p' include/npyfs/base.h)
SONAME := libnpyfs.so.1
LIB_PACKAGES := sqlite3 jansson zlib

override CPPFLAGS += -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Iinclude -Isrc \
	$(shell $(PKG_CONFIG) --cflags $(LIB_PACKAGES))
# Contracting a product and a sum into one instruction would change the bits that decoders give.
override CFLAGS += -std=c11 -pthread -fPIC -fvisibility=hidden -ffp-contract=off \
	-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wundef $(if $(WERROR),-Werror) \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
override LDLIBS += $(shell $(PKG_CONFIG) --libs $(LIB_PACKAGES)) -lm
FUSE_CFLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags fuse3))
FUSE_LIBS = $(shell $(PKG_CONFIG) --libs fuse3)

objects = $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard $(1:%=src/%/*.c) $(1:%=src/%/*/*.c))))
LIB_OBJECTS := $(call objects,base tensor npy stats text provider index offer arena compose stores source diff)
CORE_OBJECTS := $(LIB_OBJECTS) $(call objects,picture export view vfs)
# WITHOUT_FUSE=1 builds a program that has every command but the mount.
ifdef WITHOUT_FUSE
PROGRAM_OBJECTS := $(filter-out %/mount.o,$(call objects,cli))
FUSE_LIBS :=
else
PROGRAM_OBJECTS := $(filter-out %/without_fuse.o,$(call objects,fuse cli))
endif

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/npyfs $(BUILD)/libnpyfs.so $(BUILD)/libnpyfs.a

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/src/fuse/%.o: override CPPFLAGS += $(FUSE_CFLAGS)

# All that needs no kernel, with its internal names showing, for the program and the tests.
$(BUILD)/core.a: $(CORE_OBJECTS)
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/npyfs: $(PROGRAM_OBJECTS) $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(FUSE_LIBS) $(LDLIBS)

# A sanitizer's runtime may come with the program, so only a plain build has all symbols defined.
$(BUILD)/$(SONAME): $(LIB_OBJECTS) src/libnpyfs.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) $(if $(SANITIZE),,-z defs) \
		-Wl,--version-script=src/libnpyfs.map -o $@ $(LIB_OBJECTS) $(LDLIBS)

$(BUILD)/libnpyfs.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# One object with its internal names made local, so that they cannot clash with a program's.
$(BUILD)/libnpyfs.a: $(LIB_OBJECTS)
	$(LD) -r -o $(BUILD)/libnpyfs.o $^
	$(OBJCOPY) --localize-hidden $(BUILD)/libnpyfs.o
	$(RM) $@
	$(AR) qcs $@ $(BUILD)/libnpyfs.o

clean:
	$(RM) -r $(BUILD)

include scripts/install.mk
include src/python/python.mk
include tests/tests.mk

-include $(CORE_OBJECTS:.o=.d) $(PROGRAM_OBJECTS:.o=.d)
