#include "arena/image.h"

#include "arena/log.h"
#include "arena/seal.h"
#include "base/file.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This is about twice the catalog of an arena that has all the objects that it may. */
#define MAX_SIZE (2 * GIB)
/* Each try takes some 20 ms, and damage to so many pages is no matter of single bits. */
#define MAX_REPAIR_TRIES 16

/* Two bytes of the header say that a database has a log, which one in memory cannot have. */
static void mark_without_log(struct image *image)
{
    image->bytes[18] = image->bytes[19] = 1;
}

int image_copy(struct catalog *catalog, struct image *out_image)
{
    struct pages *pages = &catalog->pages;
    sqlite3_int64 size = 0;
    pages->lenient = true;
    pages->damaged_count = 0;
    /* SQLite puts zeros for a page that it cannot get, and only errno tells of that. */
    errno = 0;
    unsigned char *bytes = sqlite3_serialize(catalog->db, "main", &size, 0);
    int failure = errno == ENOMEM || errno == EIO ? errno : 0;
    pages->lenient = false;
    catalog->unfit |= pages->damaged_count > 0; /* Its cache has the zeros too. */

    int rc = failure == ENOMEM ? error_no_memory() : 0;
    if (rc == 0 && (failure || !bytes || size < CATALOG_PAGE))
        rc = error_set(EIO, "cannot read the catalog");
    /* SQLite's allocator has a mutex, which a fork avoids only while a connection is held. */
    *out_image = (struct image){0};
    if (rc == 0 && !(out_image->bytes = malloc((size_t)size)))
        rc = error_no_memory();
    if (rc == 0) {
        memcpy(out_image->bytes, bytes, (size_t)size);
        out_image->size = (uint64_t)size;
        out_image->damaged_pages = pages->damaged_count;
        mark_without_log(out_image);
    }
    sqlite3_free(bytes);
    return rc;
}

/* Gives at least `least` bytes, with zeros behind the file's own. A missing file is empty. */
static int read_file(const struct folder *folder, const char *name, uint64_t least,
                     struct image *out)
{
    struct stat status = {0};
    int fd;
    int rc = folder_open_for_reading(folder, name, &fd);
    if (fd >= 0 && fstat(fd, &status) < 0)
        rc = error_from_errno("cannot examine its file %s", name);
    out->size = max_u64((uint64_t)status.st_size, least);
    if (rc == 0 && out->size > MAX_SIZE)
        rc = error_set(EFBIG, "found %" PRIu64 " bytes in its file %s, expected at most 2 GiB",
                       out->size, name);
    if (rc == 0 && !(out->bytes = malloc(out->size + 1)))
        rc = error_no_memory();
    if (rc == 0) {
        memset(out->bytes + status.st_size, 0, out->size - (uint64_t)status.st_size);
        rc = file_read_at(fd, 0, out->bytes, (size_t)status.st_size);
    }
    if (fd >= 0)
        close(fd);
    return rc;
}

/* Takes each page from the log if that has it, and otherwise checks the catalog's own. */
static int assemble(struct seal *seal, const struct log *log, bool repair, struct image *image,
                    uint64_t *repairs)
{
    uint64_t count = image->size / CATALOG_PAGE, tries = 0;
    bool *logged = calloc(count, sizeof *logged);
    if (!logged)
        return error_no_memory();
    for (size_t frame = 0; frame < log->frame_count; frame++) {
        uint64_t number;
        const void *page = log_page(log, frame, &number);
        if (number < count) {
            memcpy(image->bytes + number * CATALOG_PAGE, page, CATALOG_PAGE);
            logged[number] = true;
        }
    }
    for (uint64_t number = 0; number < count; number++) {
        unsigned char *page = image->bytes + number * CATALOG_PAGE;
        if (logged[number] || seal_accepts(seal, number, page))
            continue;
        if (repair && tries++ < MAX_REPAIR_TRIES && seal_repair(seal, number, page)) {
            ++*repairs;
        } else {
            memset(page, 0, CATALOG_PAGE);
            image->damaged_pages++;
        }
    }
    free(logged);
    return 0;
}

int image_load(struct seal *seal, unsigned flags, struct image *out_image,
               struct image_findings *out_findings)
{
    *out_image = (struct image){0};
    struct image log_file = {0};
    int rc = flags & IMAGE_WITHOUT_LOG ? 0 : read_file(seal->folder, FILE_LOG, 0, &log_file);
    struct log log = log_scan(log_file.bytes, rc < 0 ? 0 : log_file.size, flags & IMAGE_REPAIR);
    *out_findings = (struct image_findings){log.repairs, log.broken};

    /* A catalog that was cut short gets its length back, or SQLite would refuse all of it. */
    uint64_t pages = max_u64(1, max_u64(log.page_count, seal_page_count(seal)));
    if (rc == 0)
        rc = read_file(seal->folder, FILE_CATALOG, pages * CATALOG_PAGE, out_image);
    if (rc == 0)
        rc = assemble(seal, &log, flags & IMAGE_REPAIR, out_image, &out_findings->repairs);
    image_free(&log_file);
    if (rc < 0)
        image_free(out_image);
    else
        mark_without_log(out_image);
    return rc;
}

void image_free(struct image *image)
{
    free(image->bytes);
    *image = (struct image){0};
}
