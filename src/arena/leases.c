#include "arena/leases.h"

#include "arena/folder.h"
#include "base/error.h"
#include "base/grow.h"
#include "base/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BOARD_SIZE (8 * KIB)
#define ROW_SIZE (LEASES_WORDS * sizeof(uint64_t))
#define MAPPED_SIZE (BOARD_SIZE + LEASES_MAX_OBJECTS * ROW_SIZE)
#define GROWTH (32 * KIB)

/* Locked bytes: the slots, then the gates. */
#define FIRST_GATE_BYTE LEASES_SLOTS

_Static_assert(sizeof(struct board) <= BOARD_SIZE, "the rows follow the board");

static uint64_t size_through(uint64_t object)
{
    return BOARD_SIZE + (object + 1) * ROW_SIZE;
}

static _Atomic uint64_t *row_of(const struct leases *leases, uint64_t object)
{
    return (void *)((char *)leases->board + BOARD_SIZE + object * ROW_SIZE);
}

/* How many objects have a row. */
static uint64_t row_count(const struct leases *leases)
{
    off_t size = lseek(leases->fd, 0, SEEK_END);
    if (size < (off_t)BOARD_SIZE)
        return 0;
    return min_u64(((uint64_t)size - BOARD_SIZE) / ROW_SIZE, LEASES_MAX_OBJECTS);
}

static int lock_byte(int fd, uint32_t byte, short type)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES ? -EAGAIN : error_from_errno("cannot lock the arena");
}

/* In doubt, yes. */
static bool any_locked(const struct leases *leases, uint32_t first, uint32_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    return fcntl(leases->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int leases_lock_gate(int fd, enum gate_kind gate, short type)
{
    return lock_byte(fd, FIRST_GATE_BYTE + gate, type);
}

bool leases_gate_is_locked(const struct leases *leases, enum gate_kind gate)
{
    return any_locked(leases, FIRST_GATE_BYTE + gate, 1);
}

int leases_reopen(const struct leases *leases)
{
    /* This finds the file even once it has been removed; its name serves where /proc is missing. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", leases->fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        fd = openat(leases->folder, FILE_LEASES, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    return fd;
}

int leases_init(struct leases *leases, int folder, int fd)
{
    *leases = (struct leases){.folder = folder, .fd = fd, .slot.fd = -1, .child.fd = -1};
    pthread_mutex_init(&leases->mutex, NULL);
    void *map = mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED)
        return error_from_errno("cannot map the lease file");
    madvise(map, MAPPED_SIZE, MADV_DONTDUMP);
    leases->board = map;
    return 0;
}

static void close_slot(struct slot *slot)
{
    /* Never an unlock: another process may share the description. */
    if (slot->fd >= 0)
        close(slot->fd);
    slot->fd = -1;
}

void leases_deinit(struct leases *leases)
{
    if (leases->slot.fd >= 0 && !leases->stuck && row_count(leases) > 0)
        leases->board->reach[leases->slot.index] = 0;
    close_slot(&leases->slot);
    if (leases->board)
        munmap(leases->board, MAPPED_SIZE);
    free(leases->counts);
    pthread_mutex_destroy(&leases->mutex);
}

static int no_row(uint64_t object)
{
    return error_set(EIO,
                     "the lease file has no row for object %" PRIu64
                     ": it is cut short, which mends once every process has closed the arena, or "
                     "the catalog is damaged",
                     object);
}

int leases_verify(const struct leases *leases, uint64_t object)
{
    return object < row_count(leases) ? 0 : no_row(object);
}

static int reserve_rows(const struct leases *leases, uint64_t from, uint64_t object)
{
    uint64_t size = align_up(size_through(object), GROWTH);
    while (fallocate(leases->fd, 0, (off_t)from, (off_t)(size - from)) < 0)
        if (errno != EINTR)
            return error_from_errno("cannot lengthen the lease file");
    return 0;
}

int leases_extend(const struct leases *leases, uint64_t object)
{
    if (object >= LEASES_MAX_OBJECTS)
        return error_set(ENOSPC, "the arena has reached its limit of %u versions and drafts",
                         LEASES_MAX_OBJECTS - 1);
    return object < row_count(leases) ? 0 : reserve_rows(leases, size_through(object - 1), object);
}

int leases_repair(const struct leases *leases, uint64_t object)
{
    if (object < row_count(leases))
        return 0;
    return any_locked(leases, 0, LEASES_SLOTS) ? no_row(object) : reserve_rows(leases, 0, object);
}

static void set_bit(const struct leases *leases, const struct slot *slot, uint64_t object)
{
    _Atomic uint32_t *reach = &leases->board->reach[slot->index];
    if (*reach <= object)
        *reach = (uint32_t)object + 1;
    row_of(leases, object)[slot->index / 64] |= UINT64_C(1) << slot->index % 64;
}

static void clear_bit(const struct leases *leases, const struct slot *slot, uint64_t object)
{
    _Atomic uint64_t *word = &row_of(leases, object)[slot->index / 64];
    uint64_t bit = UINT64_C(1) << slot->index % 64;
    if (*word & bit)
        *word &= ~bit;
}

/* Finds a free slot, and clears what its last owner left in the first `rows` rows. */
static int claim_slot(const struct leases *leases, uint64_t rows, struct slot *slot)
{
    slot->fd = leases_reopen(leases);
    if (slot->fd < 0)
        return error_from_errno("cannot open the lease file");
    int rc = -EAGAIN;
    for (uint32_t i = 0; rc == -EAGAIN && i < LEASES_SLOTS; i++) {
        slot->index = i;
        rc = lock_byte(slot->fd, i, F_WRLCK);
    }
    if (rc < 0) {
        close_slot(slot);
        return rc != -EAGAIN
                   ? rc
                   : error_set(EUSERS, "the arena has reached its limit of %d users", LEASES_SLOTS);
    }
    uint64_t reach = min_u64(leases->board->reach[slot->index], rows);
    for (uint64_t object = 0; object < reach; object++)
        clear_bit(leases, slot, object);
    leases->board->reach[slot->index] = 0;
    return 0;
}

static int take_first_locked(struct leases *leases, uint64_t object)
{
    uint64_t rows = row_count(leases);
    if (object >= rows)
        return no_row(object);
    size_t old = leases->count_capacity;
    int rc = grow(&leases->counts, &leases->count_capacity, object + 1);
    if (rc < 0)
        return rc;
    memset(leases->counts + old, 0, (leases->count_capacity - old) * sizeof *leases->counts);
    if (leases->slot.fd < 0 && (rc = claim_slot(leases, rows, &leases->slot)) < 0)
        return rc;
    set_bit(leases, &leases->slot, object);
    leases->held++;
    return 0;
}

int leases_take(struct leases *leases, uint64_t object)
{
    if (object == 0)
        return error_set(EIO, "the catalog is damaged: it refers to object 0");
    pthread_mutex_lock(&leases->mutex);
    bool first = object >= leases->count_capacity || leases->counts[object] == 0;
    int rc = first ? take_first_locked(leases, object) : 0;
    if (rc == 0)
        leases->counts[object]++;
    pthread_mutex_unlock(&leases->mutex);
    return rc;
}

bool leases_drop(struct leases *leases, uint64_t object)
{
    if (object == 0)
        return false;
    pthread_mutex_lock(&leases->mutex);
    bool last = --leases->counts[object] == 0;
    leases->held -= last;
    if (last && !leases->stuck && object < row_count(leases))
        clear_bit(leases, &leases->slot, object);
    else if (last)
        leases->stuck = true;
    if (leases->stuck && leases->held == 0) {
        close_slot(&leases->slot);
        leases->stuck = false;
    }
    pthread_mutex_unlock(&leases->mutex);
    return last;
}

static bool any_owner_alive(const struct leases *leases, struct probe *probe, uint64_t object)
{
    for (uint32_t i = 0; i < LEASES_WORDS; i++) {
        for (uint64_t bits = row_of(leases, object)[i]; bits; bits &= bits - 1) {
            uint32_t place = (uint32_t)__builtin_ctzll(bits);
            uint64_t bit = UINT64_C(1) << place;
            if (!(probe->known[i] & bit) && any_locked(leases, i * 64 + place, 1))
                probe->alive[i] |= bit;
            probe->known[i] |= bit;
            if (probe->alive[i] & bit)
                return true;
        }
    }
    return false;
}

bool leases_probe(const struct leases *leases, struct probe *probe, uint64_t object)
{
    while (!any_owner_alive(leases, probe, object)) {
        uint32_t forks = leases->board->forks;
        if (forks == probe->forks)
            return false;
        *probe = (struct probe){.forks = forks};
    }
    return true;
}

void leases_before_fork(struct leases *leases)
{
    pthread_mutex_lock(&leases->mutex);
    if (leases->held == 0)
        return;
    uint64_t rows = row_count(leases);
    if (rows == 0 || claim_slot(leases, rows, &leases->child) < 0) {
        leases->stuck = true;
        return;
    }
    for (uint64_t object = 0; object < min_u64(leases->count_capacity, rows); object++)
        if (leases->counts[object] > 0)
            set_bit(leases, &leases->child, object);
    leases->board->forks++;
}

void leases_after_fork(struct leases *leases, bool child)
{
    if (!child) {
        close_slot(&leases->child);
    } else if (leases->child.fd >= 0 || leases->held == 0) {
        close_slot(&leases->slot);
        leases->slot = leases->child;
        leases->child.fd = -1;
        leases->stuck = false;
    }
    pthread_mutex_unlock(&leases->mutex);
}
