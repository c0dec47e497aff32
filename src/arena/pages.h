/* Stands between SQLite and the catalog proper, to check the pages it reads and sum those it
 * writes. */
#ifndef ARENA_PAGES_H
#define ARENA_PAGES_H

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

struct seal;

struct pages {
    sqlite3_io_methods methods; /* SQLite's own, but for those that pages.c replaces */
    const sqlite3_io_methods *plain;
    sqlite3_file *file;
    struct seal *seal;
    bool log_is_open;
    /* A damaged page is SQLITE_IOERR_DATA, or while this is set reads as zeros. */
    bool lenient;
    uint64_t damaged_count;
};

/* Call it before the connection's first statement. `pages` must outlast the connection. */
void pages_attach(struct pages *pages, sqlite3 *db, struct seal *seal);

/* Gives a checksum to each page that has none. Needs the writer lock. */
void pages_sum_all(struct pages *pages);

#endif
