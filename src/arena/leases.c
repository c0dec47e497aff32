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

#define ROW_SIZE (LEASES_WORDS * sizeof(uint64_t))
#define GROWTH (32 * KIB)

/* Locked bytes: the slots, then the gates, then the one that every handle shares. */
#define FIRST_GATE_BYTE LEASES_SLOTS
#define PRESENCE_BYTE (FIRST_GATE_BYTE + GATE_COUNT)

static uint64_t size_through(uint64_t object)
{
    return BOARD_SIZE + (object + 1) * ROW_SIZE;
}

static _Atomic uint64_t *row_of(const struct leases *leases, uint64_t object)
{
    uint64_t end = size_through(object);
    return (void *)(windows_find(&leases->rows, end) + end - ROW_SIZE);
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
static bool any_locked(int fd, uint32_t first, uint32_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int leases_lock_gate(int fd, enum gate_kind gate, short type)
{
    return lock_byte(fd, FIRST_GATE_BYTE + gate, type);
}

bool leases_gate_is_locked(int fd, enum gate_kind gate)
{
    return any_locked(fd, FIRST_GATE_BYTE + gate, 1);
}

int leases_lock_presence(int fd)
{
    int rc = lock_byte(fd, PRESENCE_BYTE, F_RDLCK);
    return rc == -EAGAIN ? error_set(EBUSY, "a newer npyfs has the arena to itself") : rc;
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
    void *map = mmap(NULL, BOARD_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED)
        return error_from_errno("cannot map the lease file");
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
    if (leases->slot.fd >= 0 && !leases->stuck && leases_have_board(leases))
        leases->board->reach[leases->slot.index] = 0;
    close_slot(&leases->slot);
    if (leases->board)
        munmap(leases->board, BOARD_SIZE);
    windows_deinit(&leases->rows);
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

/* Maps the rows that there are, and gives their number, which is above `object`. */
static int map_rows(struct leases *leases, uint64_t object, uint64_t *out_rows)
{
    *out_rows = row_count(leases);
    if (object >= *out_rows)
        return no_row(object);
    uint64_t size = size_through(*out_rows - 1);
    if (!windows_reach(&leases->rows, leases->fd, PROT_READ | PROT_WRITE, size, size))
        return error_from_errno("cannot map the lease file");
    return 0;
}

int leases_verify(struct leases *leases, uint64_t object)
{
    uint64_t rows;
    return map_rows(leases, object, &rows);
}

bool leases_have_board(const struct leases *leases)
{
    return row_count(leases) > 0;
}

static int reserve_rows(const struct leases *leases, uint64_t from, uint64_t object)
{
    uint64_t size = align_up(size_through(object), GROWTH);
    while (fallocate(leases->fd, 0, (off_t)from, (off_t)(size - from)) < 0)
        if (errno != EINTR)
            return error_from_errno("cannot lengthen the lease file");
    return 0;
}

int leases_extend(struct leases *leases, uint64_t object)
{
    if (object >= LEASES_MAX_OBJECTS)
        return error_set(ENOSPC, "the arena has reached its limit of %u versions and drafts",
                         LEASES_MAX_OBJECTS - 1);
    int rc =
        object < row_count(leases) ? 0 : reserve_rows(leases, size_through(object - 1), object);
    return rc < 0 ? rc : leases_verify(leases, object);
}

int leases_repair(const struct leases *leases, uint64_t object)
{
    if (object < row_count(leases))
        return 0;
    return any_locked(leases->fd, 0, LEASES_SLOTS) ? no_row(object)
                                                   : reserve_rows(leases, 0, object);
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

/* Gets ready to lease objects up to that one, and gives the number of rows. */
static int prepare_locked(struct leases *leases, uint64_t object, uint64_t *out_rows)
{
    int rc = map_rows(leases, object, out_rows);
    size_t old = leases->count_capacity;
    if (rc == 0)
        rc = grow(&leases->counts, &leases->count_capacity, object + 1);
    if (rc < 0)
        return rc;
    memset(leases->counts + old, 0, (leases->count_capacity - old) * sizeof *leases->counts);
    return leases->slot.fd < 0 ? claim_slot(leases, *out_rows, &leases->slot) : 0;
}

static void take_locked(struct leases *leases, uint64_t object)
{
    if (leases->counts[object]++ > 0)
        return;
    set_bit(leases, &leases->slot, object);
    leases->held++;
}

int leases_take(struct leases *leases, uint64_t object)
{
    if (object == 0)
        return error_set(EIO, "the catalog is damaged: it refers to object 0");
    pthread_mutex_lock(&leases->mutex);
    uint64_t rows;
    bool first = object >= leases->count_capacity || leases->counts[object] == 0;
    int rc = first ? prepare_locked(leases, object, &rows) : 0;
    if (rc == 0)
        take_locked(leases, object);
    pthread_mutex_unlock(&leases->mutex);
    return rc;
}

int leases_take_all(struct leases *leases, const struct lease_set *except, struct lease_set *leased)
{
    pthread_mutex_lock(&leases->mutex);
    uint64_t last = max_u64(row_count(leases), 1) - 1, rows;
    int rc = prepare_locked(leases, last, &rows);
    for (uint64_t object = 1; rc == 0 && object <= last; object++) {
        if (lease_set_has(except, object) || lease_set_has(leased, object))
            continue;
        rc = lease_set_add(leased, object);
        if (rc == 0)
            take_locked(leases, object);
    }
    pthread_mutex_unlock(&leases->mutex);
    return rc;
}

/* Ends the last lease on an object, in a file of that many rows. */
static void let_go_locked(struct leases *leases, uint64_t object, uint64_t rows)
{
    leases->held--;
    if (!leases->stuck && object < rows)
        clear_bit(leases, &leases->slot, object);
    else
        leases->stuck = true;
    if (leases->stuck && leases->held == 0) {
        close_slot(&leases->slot);
        leases->stuck = false;
    }
}

bool leases_drop(struct leases *leases, uint64_t object)
{
    if (object == 0)
        return false;
    pthread_mutex_lock(&leases->mutex);
    bool last = --leases->counts[object] == 0;
    if (last)
        let_go_locked(leases, object, row_count(leases));
    pthread_mutex_unlock(&leases->mutex);
    return last;
}

void leases_keep_only(struct leases *leases, struct lease_set *leased, const struct lease_set *kept)
{
    pthread_mutex_lock(&leases->mutex);
    uint64_t rows = row_count(leases);
    for (uint64_t object = 1; object < leased->limit; object++) {
        if (!lease_set_has(leased, object) || (kept && lease_set_has(kept, object)))
            continue;
        lease_set_remove(leased, object);
        if (--leases->counts[object] == 0)
            let_go_locked(leases, object, rows);
    }
    pthread_mutex_unlock(&leases->mutex);
}

static bool any_owner_alive(const struct leases *leases, struct probe *probe, uint64_t object)
{
    for (uint32_t i = 0; i < LEASES_WORDS; i++) {
        for (uint64_t bits = row_of(leases, object)[i]; bits; bits &= bits - 1) {
            uint32_t place = (uint32_t)__builtin_ctzll(bits);
            uint64_t bit = UINT64_C(1) << place;
            if (!(probe->known[i] & bit) && any_locked(leases->fd, i * 64 + place, 1))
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
    uint64_t rows;
    if (map_rows(leases, 0, &rows) < 0 || claim_slot(leases, rows, &leases->child) < 0) {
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
