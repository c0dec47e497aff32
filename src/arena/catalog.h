/* One connection to the catalog, a SQLite database. It serves one thread at a time. */
#ifndef ARENA_CATALOG_H
#define ARENA_CATALOG_H

#include "base/error.h"

#include <sqlite3.h>
#include <stdbool.h>

enum durability {
    DURABILITY_MEMORY,  /* nothing outlasts the machine anyway */
    DURABILITY_RELAXED, /* on a disk, without a sync for each commit */
    DURABILITY_FULL,
};

struct catalog {
    sqlite3 *db;
    int timeout_ms;
    int log_pages; /* as of this connection's last commit */
    /* SQLite settles for reading when it cannot open a file for writing. A new one may do better.
     */
    bool unfit;
    struct catalog *next;
    /* Keyed by the address of their text. Far more places than the arena has statements. */
    struct {
        const char *sql;
        sqlite3_stmt *statement;
    } prepared[256];
};

int catalog_connect(const char *path, enum durability durability, int timeout_ms,
                    struct catalog **out_catalog);
void catalog_close(struct catalog *catalog);

/* Ends the open transaction, if there is one, and keeps none of its changes. */
void catalog_rollback(struct catalog *catalog);

/* These need the writer lock and no open transaction. */

/* Waits for readers that keep the log from shrinking, once it has reached its cap. */
int catalog_limit_log(struct catalog *catalog);
/* Empties a log that is due, or with `now` any log, as far as is possible without waiting. */
void catalog_fold_log(struct catalog *catalog, bool now);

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

/* The same for a statement of which only the first row is wanted. */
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
