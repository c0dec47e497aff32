#include "arena/seal.h"

#include "arena/catalog.h"
#include "base/file.h"
#include "base/table.h"

#include <fcntl.h>
#include <unistd.h>

/* So that a board of zeros does not pass for an unbroken seal. */
#define WRITES_MASK UINT32_C(0x5ea1ed00)
/* The ledger's `folded` during a checkpoint, and after one whose end was not seen. */
#define FOLDED_UNKNOWN UINT64_MAX

/* The ledger's flags. */
enum {
    LOG_HAS_COMMITS = 1 << 0,
    ALL_PAGES_SUMMED = 1 << 1,
};

/* A page's place in the file. Unless the two agree, as in a hole, the page has no checksum. */
struct checksum {
    uint64_t hash;
    uint64_t complement;
};

static struct ledger *ledger_of(const struct seal *seal)
{
    return &seal->leases->board->ledger;
}

void seal_init(struct seal *seal, const struct folder *folder, struct leases *leases)
{
    seal->folder = folder;
    seal->leases = leases;
    seal->fd = folder_open_extra(folder, FILE_CHECKSUMS, false);
}

void seal_deinit(struct seal *seal)
{
    if (seal->folder && seal->fd >= 0)
        close(seal->fd);
}

static bool in_step(const struct seal *seal)
{
    return (seal->leases->board->writes ^ WRITES_MASK) == ledger_of(seal)->writes;
}

void seal_break(struct seal *seal)
{
    ledger_of(seal)->writes = ~(seal->leases->board->writes ^ WRITES_MASK);
}

/* A file that was deleted may have been made again, and others would then be using that one. */
static bool has_file(const struct seal *seal)
{
    struct stat status;
    return fstat(seal->fd, &status) == 0 && status.st_nlink > 0;
}

/* Any program that opens an idle catalog with SQLite folds its log when it closes it. */
static bool folded_by_stranger(const struct seal *seal)
{
    struct stat log;
    return (ledger_of(seal)->flags & LOG_HAS_COMMITS) &&
           (fstatat(seal->folder->fd, FILE_LOG, &log, 0) < 0 || log.st_size == 0);
}

bool seal_is_unbroken(struct seal *seal)
{
    return leases_have_board(seal->leases) && in_step(seal) && has_file(seal) &&
           !folded_by_stranger(seal);
}

bool seal_is_complete(struct seal *seal)
{
    return seal_is_unbroken(seal) && (ledger_of(seal)->flags & ALL_PAGES_SUMMED);
}

static uint64_t hash_page(uint64_t number, const void *page)
{
    return hash_keyed(number, page, CATALOG_PAGE);
}

static bool read_checksum(const struct seal *seal, uint64_t number, uint64_t *out_hash)
{
    struct checksum sum = {0};
    ssize_t size = pread(seal->fd, &sum, sizeof sum, (off_t)(number * sizeof sum));
    *out_hash = sum.hash;
    return size == sizeof sum && sum.complement == ~sum.hash;
}

static bool write_checksum(const struct seal *seal, uint64_t number, const void *page)
{
    uint64_t hash = hash_page(number, page);
    struct checksum sum = {hash, ~hash};
    return pwrite(seal->fd, &sum, sizeof sum, (off_t)(number * sizeof sum)) == sizeof sum;
}

static bool contradicts(const struct seal *seal, uint64_t number, const void *page)
{
    uint64_t hash;
    return seal->fd >= 0 && read_checksum(seal, number, &hash) && hash != hash_page(number, page);
}

bool seal_accepts(struct seal *seal, uint64_t number, const void *page)
{
    /* The second look is for a seal that was broken at the first, and has been renewed since. */
    return seal->unheeded || !contradicts(seal, number, page) || !seal_is_unbroken(seal) ||
           !contradicts(seal, number, page);
}

bool seal_repair(struct seal *seal, uint64_t number, unsigned char *page)
{
    uint64_t hash;
    if (!read_checksum(seal, number, &hash))
        return false;
    for (size_t bit = 0; bit < 8 * CATALOG_PAGE; bit++) {
        unsigned char mask = (unsigned char)(1 << bit % 8);
        page[bit / 8] ^= mask;
        if (hash_page(number, page) == hash)
            return true;
        page[bit / 8] ^= mask;
    }
    return false;
}

uint64_t seal_page_count(const struct seal *seal)
{
    struct stat status;
    return fstat(seal->fd, &status) < 0 ? 0 : (uint64_t)status.st_size / sizeof(struct checksum);
}

static uint64_t hash_serial(uint64_t serial)
{
    return hash_keyed(0, &serial, sizeof serial);
}

uint64_t seal_last_serial(const struct seal *seal)
{
    if (!leases_have_board(seal->leases))
        return 0;
    uint64_t serial = ledger_of(seal)->serial;
    return ledger_of(seal)->serial_hash == hash_serial(serial) ? serial : 0;
}

bool seal_is_behind(const struct seal *seal, uint64_t serial)
{
    /* While `writes` is odd, a writer that keeps the seal may not have noted its commit. */
    return leases_have_board(seal->leases) && in_step(seal) && !(seal->leases->board->writes & 1) &&
           serial > seal_last_serial(seal);
}

bool seal_vouches_for_state(const struct seal *seal, uint64_t serial)
{
    return in_step(seal) && serial >= ledger_of(seal)->folded;
}

static _Atomic uint32_t *bucket_of(const struct seal *seal, uint64_t parent, const char *leaf,
                                   size_t size)
{
    return &ledger_of(seal)->changed[hash_keyed(parent, leaf, size) % LEDGER_BUCKETS];
}

bool seal_vouches_for_name(const struct seal *seal, uint64_t serial, uint64_t parent,
                           const char *leaf, size_t size)
{
    return (uint32_t)serial - *bucket_of(seal, parent, leaf, size) <= INT32_MAX;
}

static bool forget_checksums(struct seal *seal)
{
    if (seal->fd < 0)
        seal->fd = folder_open_extra(seal->folder, FILE_CHECKSUMS, true);
    if (!has_file(seal))
        return false;
    return seal_page_count(seal) == 0 || (ftruncate(seal->fd, 0) == 0 && seal_sync(seal));
}

void seal_renew(struct seal *seal, bool first)
{
    if (seal->fd >= 0 && (first ? seal_is_unbroken(seal) : in_step(seal)))
        return;
    seal_break(seal);
    if (!forget_checksums(seal))
        return;
    struct ledger *ledger = ledger_of(seal);
    ledger->flags = LOG_HAS_COMMITS;
    ledger->folded = FOLDED_UNKNOWN;
    for (size_t i = 0; i < LEDGER_BUCKETS; i++)
        atomic_store_explicit(&ledger->changed[i], 0, memory_order_relaxed);
    ledger->writes = seal->leases->board->writes ^ WRITES_MASK;
}

void seal_set_writes(struct seal *seal, uint32_t writes)
{
    bool unbroken = in_step(seal);
    seal->leases->board->writes = writes;
    if (unbroken)
        ledger_of(seal)->writes = writes ^ WRITES_MASK;
    else
        seal_break(seal);
}

void seal_note_change(struct seal *seal, uint64_t serial, uint64_t parent, const char *leaf,
                      size_t size)
{
    atomic_store_explicit(bucket_of(seal, parent, leaf, size), (uint32_t)serial + 1,
                          memory_order_relaxed);
}

void seal_note_commit(struct seal *seal, uint64_t serial, bool logged)
{
    struct ledger *ledger = ledger_of(seal);
    uint64_t hash = hash_serial(serial);
    if (logged)
        ledger->flags |= LOG_HAS_COMMITS;
    ledger->serial = serial;
    ledger->serial_hash = hash;
}

void seal_note_page(struct seal *seal, uint64_t number, const void *page)
{
    ledger_of(seal)->folded = FOLDED_UNKNOWN;
    if (!has_file(seal) || !write_checksum(seal, number, page))
        seal_break(seal);
}

void seal_note_folded(struct seal *seal, bool emptied)
{
    struct ledger *ledger = ledger_of(seal);
    if (ledger->folded == FOLDED_UNKNOWN && !(seal->leases->board->writes & 1))
        ledger->folded = ledger->serial;
    if (emptied)
        ledger->flags &= ~(uint32_t)LOG_HAS_COMMITS;
}

bool seal_sync(const struct seal *seal)
{
    return seal->folder->in_memory || seal->fd < 0 || fdatasync(seal->fd) == 0;
}

void seal_complete(struct seal *seal, uint64_t count, page_reader_fn *read, void *context)
{
    bool complete = in_step(seal);
    for (uint64_t number = 0; complete && number < count; number++) {
        unsigned char page[CATALOG_PAGE];
        uint64_t hash;
        complete = read_checksum(seal, number, &hash) ||
                   (read(context, number, page) && write_checksum(seal, number, page));
    }
    if (complete)
        ledger_of(seal)->flags |= ALL_PAGES_SUMMED;
}
