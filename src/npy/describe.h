/* What bytes are, for telling people when they are not what was expected. */
#ifndef NPY_DESCRIBE_H
#define NPY_DESCRIBE_H

#include <stddef.h>

/* The kinds of bytes that call for different advice. */
enum bytes_kind {
    BYTES_OTHER,
    BYTES_EMPTY,
    BYTES_ZEROS,
    BYTES_TEXT,
    BYTES_JSON,
    BYTES_MARKUP,
    BYTES_LFS_POINTER,
    BYTES_ANNEX_POINTER,
    BYTES_COMPRESSED,
    BYTES_TAR,
    BYTES_SAFETENSORS,
    BYTES_GGML,
    BYTES_FOREIGN_MODEL, /* weights in a format that npyfs does not read */
    BYTES_KIND_COUNT
};

enum bytes_kind classify_bytes(const void *bytes, size_t size);

/* Judges by the first 512 bytes. Gives a static phrase that can follow "found", never NULL. */
const char *describe_bytes(const void *bytes, size_t size);

#endif
