/*
 * The files that hold the chunks of a store's tensors, by number. A tensor may need more files than
 * a process can keep open, so it keeps this list instead, which outlives the index.
 */
#ifndef INDEX_PARTS_H
#define INDEX_PARTS_H

#include "base/file.h"

struct parts;

/* Adds a file to `*parts`, which may be NULL at first. Numbers count up from 0. */
int parts_add(struct parts **parts, struct input *input, uint32_t *out_number);

struct parts *parts_retain(struct parts *parts);
void parts_release(struct parts *parts);

bool parts_include(const struct parts *parts, const char *path);

/* The file, retained. -EIO if it is no longer what it was when it was added. */
int parts_open(const struct parts *parts, uint32_t number, struct input **out_input);

#endif
