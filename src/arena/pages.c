#include "arena/pages.h"

#include "arena/catalog.h"
#include "arena/seal.h"
#include "base/util.h"

#include <string.h>

static struct pages *pages_of(sqlite3_file *file)
{
    return CONTAINER_OF(file->pMethods, struct pages, methods);
}

static int found_damage(struct pages *pages, void *buffer, int size)
{
    pages->damaged_count++;
    memset(buffer, 0, (size_t)size);
    return pages->lenient ? SQLITE_OK : SQLITE_IOERR_DATA;
}

static int read_checked(sqlite3_file *file, void *buffer, int size, sqlite3_int64 offset)
{
    struct pages *pages = pages_of(file);
    uint64_t number = (uint64_t)offset / CATALOG_PAGE, within = (uint64_t)offset % CATALOG_PAGE;
    /* SQLite peeks at the first page with no lock, so a checkpoint may be writing it just then. */
    if (number == 0 && (!pages->log_is_open || size < CATALOG_PAGE))
        return pages->plain->xRead(file, buffer, size, offset);
    if (!range_fits(within, (uint64_t)size, CATALOG_PAGE))
        return found_damage(pages, buffer, size); /* The header gives a wrong page size. */

    unsigned char page[CATALOG_PAGE];
    int code = pages->plain->xRead(file, page, CATALOG_PAGE, offset - (sqlite3_int64)within);
    if (code != SQLITE_OK && code != SQLITE_IOERR_SHORT_READ)
        return code;
    if (!seal_accepts(pages->seal, number, page))
        return found_damage(pages, buffer, size);
    memcpy(buffer, page + within, (size_t)size);
    return code;
}

/* Until a checkpoint is over its pages are read from the log, so the order here does not matter. */
static int write_summed(sqlite3_file *file, const void *buffer, int size, sqlite3_int64 offset)
{
    struct pages *pages = pages_of(file);
    if (size != CATALOG_PAGE)
        return SQLITE_IOERR_DATA;
    seal_note_page(pages->seal, (uint64_t)offset / CATALOG_PAGE, buffer);
    return pages->plain->xWrite(file, buffer, size, offset);
}

static int sync_both(sqlite3_file *file, int flags)
{
    struct pages *pages = pages_of(file);
    return seal_sync(pages->seal) ? pages->plain->xSync(file, flags) : SQLITE_IOERR_FSYNC;
}

static int map_log_index(sqlite3_file *file, int region, int size, int extend, void volatile **out)
{
    struct pages *pages = pages_of(file);
    pages->log_is_open = true;
    return pages->plain->xShmMap(file, region, size, extend, out);
}

void pages_attach(struct pages *pages, sqlite3 *db, struct seal *seal)
{
    sqlite3_file *file = NULL;
    sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    *pages = (struct pages){*file->pMethods, file->pMethods, .file = file, .seal = seal};
    pages->methods.xRead = read_checked;
    pages->methods.xWrite = write_summed;
    pages->methods.xSync = sync_both;
    pages->methods.xShmMap = map_log_index;
    file->pMethods = &pages->methods;
}

static bool read_unchecked(void *context, uint64_t number, void *out_page)
{
    const struct pages *pages = context;
    return pages->plain->xRead(pages->file, out_page, CATALOG_PAGE,
                               (sqlite3_int64)number * (sqlite3_int64)CATALOG_PAGE) == SQLITE_OK;
}

void pages_sum_all(struct pages *pages)
{
    sqlite3_int64 size;
    if (pages->plain->xFileSize(pages->file, &size) == SQLITE_OK)
        seal_complete(pages->seal, (uint64_t)size / CATALOG_PAGE, read_unchecked, pages);
}
