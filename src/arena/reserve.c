#include "arena/reserve.h"

#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

#define STEP (256 * KIB)
/* So many changed rows grow the catalog by far less than the half of the heap's part that is spare.
 */
#define ROWS_BETWEEN_LOOKS 1000

/* Twice the catalog: for the log, and for the rows that a snapshot keeps of what is removed. */
static int wanted_size(struct catalog *catalog, uint64_t *out_size)
{
    uint64_t pages = 0, free_pages = 0;
    int rc = sql_row(catalog, "PRAGMA page_count", NO_ARGS, INTO(pages));
    if (rc >= 0)
        rc = sql_row(catalog, "PRAGMA freelist_count", NO_ARGS, INTO(free_pages));
    uint64_t total = 2 * CATALOG_PAGE * (pages - min_u64(free_pages, pages));
    *out_size = align_up(total - min_u64(total, HEAP_RESERVE / 2), STEP);
    return rc < 0 ? rc : 0;
}

static int resize_file(const struct folder *folder, uint64_t wanted)
{
    int fd = folder_open_extra(folder, FILE_RESERVE, wanted > 0);
    struct stat status;
    int rc = 0;
    /* Only a lack of space is a reason to refuse a commit. Other trouble just leaves no reserve. */
    if (fd < 0 || fstat(fd, &status) < 0)
        status.st_size = (off_t)wanted;
    uint64_t size = (uint64_t)status.st_size;
    if (size > wanted && (wanted == 0 || size > wanted + STEP) && ftruncate(fd, (off_t)wanted) == 0)
        size = wanted;
    for (size -= size % STEP; size < wanted; size += STEP) {
        if (TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)size, STEP)) == 0)
            continue;
        if (errno == ENOSPC || errno == EDQUOT)
            rc = error_from_errno("the arena's filesystem is full");
        break;
    }
    if (fd >= 0)
        close(fd);
    return rc;
}

void reserve_spend(struct writer *writer)
{
    npyfs_arena *arena = writer->arena;
    arena->leases.board->reserve_spent = true;
    heap_punch(&arena->heap, 0, HEAP_RESERVE);
    resize_file(&arena->folder, 0);
}

int reserve_restore(struct writer *writer)
{
    npyfs_arena *arena = writer->arena;
    uint64_t wanted;
    int rc = wanted_size(writer->catalog, &wanted);
    if (rc == 0 && arena->leases.board->reserve_spent)
        rc = heap_restore_reserve(&arena->heap);
    if (rc == 0)
        rc = resize_file(&arena->folder, wanted);
    arena->leases.board->reserve_spent = rc < 0;
    writer->catalog->next_reserve_look = catalog_changes(writer->catalog) + ROWS_BETWEEN_LOOKS;
    return rc;
}

int reserve_maintain(struct writer *writer)
{
    bool due = catalog_changes(writer->catalog) >= writer->catalog->next_reserve_look;
    return due || writer->arena->leases.board->reserve_spent ? reserve_restore(writer) : 0;
}
