/* Reads of a deflate stream in any order, in linear time and at most 8 MiB of memory. */
#ifndef STORES_ZIP_INFLATER_H
#define STORES_ZIP_INFLATER_H

#include "stores/zip/member.h"

struct inflater;

/* Borrows the descriptor. */
int inflater_new(int fd, const struct extent *extent, struct inflater **out_inflater);
void inflater_free(struct inflater *inflater);

/* Borrows another descriptor of the same file instead, while no thread reads. */
void inflater_set_file(struct inflater *inflater, int fd);

/*
 * Whether it came through fork(), when another thread may have been halfway through a read. Such
 * an inflater cannot be read, and inflater_free() leaves it alone.
 */
bool inflater_is_inherited(const struct inflater *inflater);

/* Copies a non-empty range within the extent's size. Threads take turns. */
int inflater_read(struct inflater *inflater, uint64_t offset, void *buffer, size_t size);

#endif
