/* One connection to the catalog, a SQLite database. It serves one thread at a time. */
#ifndef ARENA_CATALOG_H
#define ARENA_CATALOG_H

#include "arena/pages.h"
#include "base/error.h"

/* Small pages, because a commit writes every page that it touches to the log. */
#define CATALOG_PAGE 2048

struct image;

enum durability {
    DURABILITY_MEMORY,  /* nothing outlasts the machine anyway */
    DURABILITY_RELAXED, /* on a disk, without a sync for each commit */
    DURABILITY_FULL,
};

struct catalog {
    sqlite3 *db;
    int timeout_ms;
    int log_pages;              /* as of this connection's last commit */
    uint64_t next_reserve_look; /* in catalog_changes() */
    struct pages pages;
    /* It is to be closed: SQLite has settled for reading, say, and a new one may do better. */
    bool unfit;
    struct catalog *next;
    /* Keyed by the address of their text. Far more places than the arena has statements. */
    struct {
        const char *sql;
        sqlite3_stmt *statement;
    } prepared[256];
};

/* `seal` is NULL only while the catalog is being made. */
int catalog_connect(const char *path, enum durability durability, int timeout_ms, struct seal *seal,
                    struct catalog **out_catalog);
/* A connection for reading an image, which must not change or go while that is used. */
int catalog_connect_image(const struct image *image, struct catalog **out_catalog);
void catalog_close(struct catalog *catalog);

/* Ends the open transaction, if there is one, and keeps none of its changes. */
void catalog_rollback(struct catalog *catalog);

/* How many rows this connection has ever changed. */
uint64_t catalog_changes(const struct catalog *catalog);

/* These need the writer lock and no open transaction. */

/* Waits for readers that keep the log from shrinking, once it has reached its cap. */
int catalog_limit_log(struct catalog *catalog);
/*
 * Folds a log that is due, or with `now` any log, into the catalog proper, as far as is possible
 * without waiting. Returns whether that left the log's file empty.
 */
bool catalog_fold_log(struct catalog *catalog, bool now);

#define catalog_damaged(...) error_set(EIO, "the catalog is damaged: " __VA_ARGS__)

/*
 * Statements. `sql` is a string literal. Numbers travel as uint64_t, so that arithmetic on damaged
 * ones is defined; whoever uses one as a size or a position checks it first.
 */
struct sql_args {
    const uint64_t *values;
    size_t count;
};

#define ARGS(...)                                                                                  \
    ((struct sql_args){(const uint64_t[]){__VA_ARGS__},                                            \
                       sizeof(uint64_t[]){__VA_ARGS__} / sizeof(uint64_t)})
#define NO_ARGS ((struct sql_args){NULL, 0})

/* A uint64_t, or a struct of nothing else, that takes a row's first columns. */
#define INTO(object) &(object), sizeof(object)

/* Runs statements that are needed only once. */
int sql_script(struct catalog *catalog, const char *sql);

/* Binds the first parameters. The caller binds any others, and then steps. */
int sql_start(struct catalog *catalog, const char *sql, struct sql_args args,
              sqlite3_stmt **out_statement);

/* Binds borrowed bytes; NULL for a NULL string. */
void sql_bind_bytes(sqlite3_stmt *statement, int parameter, const void *bytes, size_t size);
void sql_bind_string(sqlite3_stmt *statement, int parameter, const char *string);

/* Returns 1 for a row and 0 at the end. */
int sql_step(sqlite3_stmt *statement, void *out_numbers, size_t size);

/* Gives the first columns of the row that the statement is on. */
void sql_numbers(sqlite3_stmt *statement, void *out_numbers, size_t size);

/* sql_step() for a statement of which only the first row is wanted. */
int sql_first(sqlite3_stmt *statement, void *out_numbers, size_t size);
int sql_row(struct catalog *catalog, const char *sql, struct sql_args args, void *out_numbers,
            size_t size);

int sql_run(struct catalog *catalog, const char *sql, struct sql_args args);

/* Runs a statement that changes exactly one row unless the catalog is damaged. */
int sql_finish_change(sqlite3_stmt *statement);
int sql_change(struct catalog *catalog, const char *sql, struct sql_args args);

/* A column of the present row as a string, valid until the next step. NULL for NULL. */
int sql_string(sqlite3_stmt *statement, int column, const char **out_string);

#endif
