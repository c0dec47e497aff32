/*
 * Leases: which process still uses which object. The lease file has a row of bits for each object,
 * and each handle that leases owns one column, its slot. A lock on the slot's byte proves that the
 * owner lives, so the leases of the dead lapse by themselves. Thread-safe.
 */
#ifndef ARENA_LEASES_H
#define ARENA_LEASES_H

#include "arena/board.h"
#include "arena/lease_set.h"
#include "arena/windows.h"

#include <pthread.h>

#define LEASES_WORDS (LEASES_SLOTS / 64)

struct slot {
    int fd; /* holds the lock; -1 while there is no slot */
    uint32_t index;
};

struct leases {
    int folder; /* borrowed */
    int fd;     /* borrowed; mapped, so it never holds a lock: the mapping would keep that alive */
    struct board *board;
    struct windows rows;

    pthread_mutex_t mutex; /* guards the rest */
    struct slot slot;
    struct slot child; /* during a fork */
    /*
     * Bits stay set until the slot is given up, with the last lease: one could not be cleared, or a
     * fork found no slot for the child, which therefore shares this one.
     */
    bool stuck;
    uint32_t *counts; /* by object */
    size_t count_capacity;
    size_t held;
};

/* Deinit accepts leases whose init failed. */
int leases_init(struct leases *leases, int folder, int fd);
void leases_deinit(struct leases *leases);

/* -EIO unless the file has the board and the rows up to `object`. Call before touching either. */
int leases_verify(struct leases *leases, uint64_t object);

/* The same for the board alone, with no message. */
bool leases_have_board(const struct leases *leases);

/* Makes the rows up to `object`, with their pages: taking a lease never needs space. */
int leases_extend(struct leases *leases, uint64_t object);

/* The same at open: a file that was cut short is made whole if nobody can have lost a lease. */
int leases_repair(const struct leases *leases, uint64_t object);

/* Leases nest. One protects an object only if it was taken before the object was last looked up. */
int leases_take(struct leases *leases, uint64_t object);
/* True if that was this handle's last. Object 0 stands for none. */
bool leases_drop(struct leases *leases, uint64_t object);

/* Leases every number that has a row and is in neither set, and adds it to `leased`. */
int leases_take_all(struct leases *leases, const struct lease_set *except,
                    struct lease_set *leased);

/* Drops the leases on the members of `leased`, and removes them, unless they are in `kept`. */
void leases_keep_only(struct leases *leases, struct lease_set *leased,
                      const struct lease_set *kept);

/* What a series of probes has learnt about the slots. Starts as {0}. */
struct probe {
    uint32_t forks;
    uint64_t known[LEASES_WORDS];
    uint64_t alive[LEASES_WORDS];
};

/* Whether a live process leases an object whose row is verified. */
bool leases_probe(const struct leases *leases, struct probe *probe, uint64_t object);

/* A new description of the file, for locks; or -1 with errno set. */
int leases_reopen(const struct leases *leases);

/* Locks, with F_WRLCK or F_UNLCK, the byte that stands for a gate. Never waits. */
int leases_lock_gate(int fd, enum gate_kind gate, short type);
bool leases_gate_is_locked(int fd, enum gate_kind gate);

/* Takes the shared lock by which a later version can tell that the arena is in use. */
int leases_lock_presence(int fd);

/* The child gets a slot of its own with the same leases. */
void leases_before_fork(struct leases *leases);
void leases_after_fork(struct leases *leases, bool child);

#endif
