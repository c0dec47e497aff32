/* What bytes are, for telling people when they are not what was expected. */
#ifndef NPY_DESCRIBE_H
#define NPY_DESCRIBE_H

#include <stddef.h>

/* Judges by the first 512 bytes. Gives a static phrase that can follow "found", never NULL. */
const char *describe_bytes(const void *bytes, size_t size);

#endif
