#include "arena/catalog.h"

#include "arena/image.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* The log is folded into the catalog at the first length, and also cut back at the second. */
#define LOG_FOLD_PAGES 512
#define LOG_CUT_PAGES 4096
#define LOG_CAP (64 * MIB)

static int failure(sqlite3 *db, int code)
{
    int system = db ? sqlite3_system_errno(db) : 0;
    switch (code & 0xff) {
    case SQLITE_NOMEM:
        return error_no_memory();
    case SQLITE_BUSY:
    case SQLITE_PROTOCOL:
        return error_set(ETIMEDOUT, "timed out on the catalog: a process that uses the arena may "
                                    "be stopped; resume or end it");
    case SQLITE_FULL:
        return error_set(ENOSPC, "the arena's filesystem is full");
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
        if (code == SQLITE_IOERR_NOMEM)
            return error_no_memory();
        if (code == SQLITE_IOERR_DATA)
            return catalog_damaged("a page does not match its checksum; `npyfs salvage` copies "
                                   "what is sound");
        /* A missing file must not pass for a missing tensor. */
        errno = system && system != ENOENT ? system : EIO;
        return error_from_errno("cannot use the catalog (%s)", sqlite3_errstr(code));
    default:
        return catalog_damaged("%s", sqlite3_errmsg(db));
    }
}

/* Takes the place of SQLite's own checkpoints, which would not be under the writer lock. */
static int note_log_length(void *context, sqlite3 *db, const char *name, int pages)
{
    (void)db;
    (void)name;
    ((struct catalog *)context)->log_pages = pages;
    return SQLITE_OK;
}

static int configure(struct catalog *catalog, enum durability durability)
{
    static const char *const sync_modes[] = {
        [DURABILITY_MEMORY] = "PRAGMA synchronous = OFF",
        [DURABILITY_RELAXED] = "PRAGMA synchronous = NORMAL",
        [DURABILITY_FULL] = "PRAGMA synchronous = FULL",
    };
    sqlite3 *db = catalog->db;
    sqlite3_extended_result_codes(db, 1);
    sqlite3_busy_timeout(db, catalog->timeout_ms);
    sqlite3_wal_hook(db, note_log_length, catalog);
    /* Closing then writes nothing: it needs no lock, and a child may close what it inherited. */
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    /* Otherwise a statement whose plan could depend on a parameter is compiled anew for each run.
     */
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_QPSG, 1, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    int rc = sql_script(catalog, "PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0;"
                                 "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = OFF;"
                                 "PRAGMA cache_size = -1500; PRAGMA journal_size_limit = 2097152");
    return rc < 0 ? rc : sql_script(catalog, sync_modes[durability]);
}

static int open_database(const char *path, int timeout_ms, struct catalog **out_catalog)
{
    struct catalog *catalog = *out_catalog = calloc(1, sizeof *catalog);
    if (!catalog)
        return error_no_memory();
    catalog->timeout_ms = timeout_ms;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_PRIVATECACHE |
                SQLITE_OPEN_NOFOLLOW;
    int code = sqlite3_open_v2(path, &catalog->db, flags, NULL);
    return code == SQLITE_OK ? 0 : failure(catalog->db, code);
}

static int close_on_failure(int rc, struct catalog **catalog)
{
    if (rc < 0) {
        catalog_close(*catalog);
        *catalog = NULL;
    }
    return rc;
}

int catalog_connect(const char *path, enum durability durability, int timeout_ms, struct seal *seal,
                    struct catalog **out_catalog)
{
    int rc = open_database(path, timeout_ms, out_catalog);
    struct catalog *catalog = *out_catalog;
    if (rc == 0 && sqlite3_db_readonly(catalog->db, "main"))
        rc = error_set(EIO, "cannot open the catalog for writing");
    if (rc == 0 && seal)
        pages_attach(&catalog->pages, catalog->db, seal);
    if (rc == 0)
        rc = configure(catalog, durability);
    return close_on_failure(rc, out_catalog);
}

int catalog_connect_image(const struct image *image, struct catalog **out_catalog)
{
    int rc = open_database(":memory:", 0, out_catalog);
    if (rc == 0) {
        sqlite3 *db = (*out_catalog)->db;
        sqlite3_int64 size = (sqlite3_int64)image->size;
        int code =
            sqlite3_deserialize(db, "main", image->bytes, size, size, SQLITE_DESERIALIZE_READONLY);
        rc = code == SQLITE_OK ? configure(*out_catalog, DURABILITY_MEMORY) : failure(db, code);
    }
    return close_on_failure(rc, out_catalog);
}

void catalog_close(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (size_t i = 0; i < COUNT_OF(catalog->prepared); i++)
        sqlite3_finalize(catalog->prepared[i].statement);
    sqlite3_close(catalog->db);
    free(catalog);
}

static sqlite3_stmt *prepare(struct catalog *catalog, const char *sql, int *out_code)
{
    size_t i = (uintptr_t)sql * UINT64_C(0x9e3779b97f4a7c15) >> 56;
    while (catalog->prepared[i].sql && catalog->prepared[i].sql != sql)
        i = (i + 1) % COUNT_OF(catalog->prepared);
    catalog->prepared[i].sql = sql;
    sqlite3_stmt **statement = &catalog->prepared[i].statement;
    if (!*statement)
        *out_code =
            sqlite3_prepare_v3(catalog->db, sql, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL);
    return *statement;
}

void catalog_rollback(struct catalog *catalog)
{
    /* A statement that was left on a row would keep the transaction open. */
    for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(catalog->db, each));)
        if (sqlite3_stmt_busy(each))
            sqlite3_reset(each);
    if (sqlite3_get_autocommit(catalog->db))
        return;
    int code;
    sqlite3_stmt *rollback = prepare(catalog, "ROLLBACK", &code);
    if (rollback) {
        sqlite3_step(rollback);
        sqlite3_reset(rollback);
    }
}

uint64_t catalog_changes(const struct catalog *catalog)
{
    return (uint64_t)sqlite3_total_changes64(catalog->db);
}

int catalog_limit_log(struct catalog *catalog)
{
    sqlite3_file *log = NULL;
    sqlite3_int64 size = 0;
    sqlite3_file_control(catalog->db, NULL, SQLITE_FCNTL_JOURNAL_POINTER, &log);
    if (log && log->pMethods)
        log->pMethods->xFileSize(log, &size);
    if ((uint64_t)size < LOG_CAP)
        return 0;
    int code = sqlite3_wal_checkpoint_v2(catalog->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    return code == SQLITE_OK ? 0 : failure(catalog->db, code);
}

bool catalog_fold_log(struct catalog *catalog, bool now)
{
    if (!now && catalog->log_pages < LOG_FOLD_PAGES)
        return false;
    bool cut = now || catalog->log_pages >= LOG_CUT_PAGES;
    catalog->log_pages = 0;
    sqlite3_busy_timeout(catalog->db, 0);
    int code = sqlite3_wal_checkpoint_v2(
        catalog->db, NULL, cut ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_PASSIVE, NULL,
        NULL);
    sqlite3_busy_timeout(catalog->db, catalog->timeout_ms);
    return cut && code == SQLITE_OK;
}

int sql_script(struct catalog *catalog, const char *sql)
{
    int code = sqlite3_exec(catalog->db, sql, NULL, NULL, NULL);
    return code == SQLITE_OK ? 0 : failure(catalog->db, code);
}

int sql_start(struct catalog *catalog, const char *sql, struct sql_args args,
              sqlite3_stmt **out_statement)
{
    int code = SQLITE_OK;
    sqlite3_stmt *statement = *out_statement = prepare(catalog, sql, &code);
    if (!statement)
        return failure(catalog->db, code);
    sqlite3_reset(statement);
    for (size_t i = 0; i < args.count; i++)
        sqlite3_bind_int64(statement, (int)i + 1, (sqlite3_int64)args.values[i]);
    return 0;
}

void sql_bind_bytes(sqlite3_stmt *statement, int parameter, const void *bytes, size_t size)
{
    sqlite3_bind_blob64(statement, parameter, bytes, size, SQLITE_STATIC);
}

void sql_bind_string(sqlite3_stmt *statement, int parameter, const char *string)
{
    sql_bind_bytes(statement, parameter, string, string ? strlen(string) : 0);
}

void sql_numbers(sqlite3_stmt *statement, void *out_numbers, size_t size)
{
    for (size_t i = 0; i < size / sizeof(uint64_t); i++) {
        sqlite3_int64 number = sqlite3_column_int64(statement, (int)i);
        memcpy((char *)out_numbers + i * sizeof number, &number, sizeof number);
    }
}

int sql_step(sqlite3_stmt *statement, void *out_numbers, size_t size)
{
    int code = sqlite3_step(statement);
    if (code != SQLITE_ROW) {
        int rc = code == SQLITE_DONE ? 0 : failure(sqlite3_db_handle(statement), code);
        sqlite3_reset(statement);
        return rc;
    }
    sql_numbers(statement, out_numbers, size);
    return 1;
}

int sql_first(sqlite3_stmt *statement, void *out_numbers, size_t size)
{
    int rc = sql_step(statement, out_numbers, size);
    if (rc > 0)
        sqlite3_reset(statement);
    return rc;
}

int sql_row(struct catalog *catalog, const char *sql, struct sql_args args, void *out_numbers,
            size_t size)
{
    sqlite3_stmt *statement;
    int rc = sql_start(catalog, sql, args, &statement);
    if (rc == 0 && (rc = sql_first(statement, out_numbers, size)) < 0)
        catalog->unfit |= (sqlite3_errcode(catalog->db) & 0xff) == SQLITE_READONLY;
    return rc;
}

int sql_run(struct catalog *catalog, const char *sql, struct sql_args args)
{
    int rc = sql_row(catalog, sql, args, NULL, 0);
    return rc < 0 ? rc : 0;
}

int sql_finish_change(sqlite3_stmt *statement)
{
    int rc = sql_first(statement, NULL, 0);
    if (rc < 0)
        return rc;
    if (sqlite3_changes(sqlite3_db_handle(statement)) != 1)
        return catalog_damaged("found no row for %s", sqlite3_sql(statement));
    return 0;
}

int sql_change(struct catalog *catalog, const char *sql, struct sql_args args)
{
    sqlite3_stmt *statement;
    int rc = sql_start(catalog, sql, args, &statement);
    return rc < 0 ? rc : sql_finish_change(statement);
}

int sql_string(sqlite3_stmt *statement, int column, const char **out_string)
{
    *out_string = NULL;
    if (sqlite3_column_type(statement, column) == SQLITE_NULL)
        return 0;
    const char *string = (const char *)sqlite3_column_text(statement, column);
    if (!string)
        return error_no_memory();
    if (strlen(string) != (size_t)sqlite3_column_bytes(statement, column))
        return catalog_damaged("found a NUL inside a string");
    *out_string = string;
    return 0;
}
