/* Input to `npyfs import` that has no header: text, or a tensor's bare bytes. */
#ifndef CLI_PLAIN_H
#define CLI_PLAIN_H

#include "view/feed.h"

#include <stdio.h>

struct plain {
    struct text bytes;
    const struct view_kind *kind;
};

/* Whether a regular file is such input: text that is no store, or a ".bin" that is none. */
bool plain_is_file(const char *path);

/* Reads the rest of a stream. Unless `path` ends in ".bin", text is told from bytes by content. */
int plain_read(struct plain *plain, FILE *stream, const char *path);

/* Whether it could become a tensor that does not exist yet. */
int plain_check_as_new(const struct plain *plain);

/* Commits it as the tensor `name`, or as a slice such as "w[3]", by the rules for feeding. */
int plain_feed(const struct plain *plain, npyfs_provider *target, const char *name);

#endif
