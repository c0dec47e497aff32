/* Reads the bytes of the catalog's log, in SQLite's WAL format, for those who must not write. */
#ifndef ARENA_LOG_H
#define ARENA_LOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct log {
    const unsigned char *bytes;
    /* The frames up to the last sound commit, and the catalog's pages as of it. 0 for none. */
    size_t frame_count;
    uint64_t page_count;
    uint64_t repairs;
    /* Commits follow the first bad frame, so that is damage and not the end of the log. */
    bool broken;
};

/* With `repair`, it mends in place a header or frame that just one flipped bit can explain. */
struct log log_scan(unsigned char *bytes, size_t size, bool repair);

/* A frame's page, and the number of that from 0. */
const void *log_page(const struct log *log, size_t frame, uint64_t *out_number);

#endif
