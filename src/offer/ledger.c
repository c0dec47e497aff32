#include "offer/ledger.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/table.h"
#include "base/util.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each claim starts a slot of its own. The first slot is left to any other use of the file. */
#define SLOT_SIZE (INT64_C(1) << 42)
#define SLOT_COUNT (INT64_MAX / SLOT_SIZE)

static int open_ledger(int arena)
{
    int fd = openat(arena, "npyfs-arena", O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return fd < 0 ? error_from_errno("cannot open the arena's marker") : fd;
}

/* Returns 1 and some lock that touches the range, or 0 if there is none. */
static int find_lock(int fd, off_t start, off_t end, struct flock *out_lock)
{
    *out_lock = (struct flock){.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
    if (fcntl(fd, F_OFD_GETLK, out_lock) < 0)
        return error_from_errno("cannot count the served copies");
    return out_lock->l_type != F_UNLCK;
}

static int lock_free_slot(int fd, uint64_t bytes)
{
    int64_t seed[] = {clock_now(CLOCK_MONOTONIC), gettid()};
    struct flock lock;
    off_t start;
    int rc;
    do {
        start = (off_t)(1 + table_hash(seed, sizeof seed) % (SLOT_COUNT - 1)) * SLOT_SIZE;
        seed[0]++;
        rc = find_lock(fd, start, start + SLOT_SIZE, &lock);
    } while (rc > 0 && lock.l_start == start);
    if (rc < 0)
        return rc;
    lock = (struct flock){
        .l_type = F_RDLCK, .l_start = start, .l_len = (off_t)min_u64(bytes, SLOT_SIZE)};
    return fcntl(fd, F_OFD_SETLK, &lock) < 0 ? error_from_errno("cannot count a served copy") : 0;
}

/* A mapping keeps an open file and its locks alive, so a claim need not use up a descriptor. */
int ledger_claim(int arena, uint64_t bytes, struct claim **out_claim)
{
    *out_claim = NULL;
    if (bytes == 0)
        return 0;
    int fd = open_ledger(arena);
    if (fd < 0)
        return fd;
    int rc = lock_free_slot(fd, bytes);
    void *mapping = rc < 0 ? NULL : mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    if (mapping == MAP_FAILED)
        rc = error_from_errno("cannot count a served copy");
    else
        *out_claim = mapping;
    close(fd);
    return rc;
}

void ledger_drop(struct claim *claim)
{
    if (claim)
        munmap(claim, 1);
}

/* The slots are chosen at random, which keeps the recursion shallow. */
static int add_locks(int fd, off_t start, off_t end, uint64_t *total)
{
    struct flock lock;
    int rc = 0;
    while (start < end && (rc = find_lock(fd, start, end, &lock)) > 0) {
        bool is_claim = lock.l_start >= start && lock.l_len > 0 && lock.l_len <= SLOT_SIZE;
        if (!is_claim)
            return 0; /* Someone else has locked the file, and hides the rest. */
        *total += (uint64_t)lock.l_len;
        rc = add_locks(fd, start, lock.l_start, total);
        if (rc < 0)
            return rc;
        start = lock.l_start + lock.l_len;
    }
    return rc;
}

int ledger_total(int arena, uint64_t *out_bytes)
{
    *out_bytes = 0;
    int fd = open_ledger(arena);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd; /* An arena that was deleted can still be used. */
    int rc = add_locks(fd, SLOT_SIZE, SLOT_COUNT * SLOT_SIZE, out_bytes);
    close(fd);
    return rc;
}
