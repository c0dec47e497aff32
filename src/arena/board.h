/* The start of the lease file, which every user of the arena maps. It is part of the format. */
#ifndef ARENA_BOARD_H
#define ARENA_BOARD_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define BOARD_SIZE 8192
#define LEASES_SLOTS 1024
#define LEDGER_BUCKETS 960

enum gate_kind {
    GATE_WRITE, /* the writer lock */
    GATE_FILL,  /* held to fill shared tensors or to copy them, so that neither tears */
    GATE_COUNT
};

/* What writers note outside the catalog, so that its loss shows. See seal.h. */
struct ledger {
    /* The `serial` of the last commit, and a hash of it without which it does not count. */
    _Atomic uint64_t serial;
    _Atomic uint64_t serial_hash;
    /* The rest counts only while this is derived from the board's `writes`. */
    _Atomic uint32_t writes;
    _Atomic uint32_t flags;
    /* The catalog proper may hold pages of commits up to this serial. */
    _Atomic uint64_t folded;
    /* By the hash of a name, the low bits of the serial at which it was last replaced or removed.
     */
    _Atomic uint32_t changed[LEDGER_BUCKETS];
};

/* Any content is valid. */
struct board {
    /* Changes with each write transaction; odd while one is open, or was left in doubt. */
    _Atomic uint32_t writes;
    /* Counts sweeps: a reader that saw none begin needs no second look. */
    _Atomic uint32_t sweeps;
    /* Counts leases being copied to a child, which a probe could otherwise miss in both slots. */
    _Atomic uint32_t forks;
    struct {
        _Atomic uint32_t exits;
        _Atomic uint32_t holder; /* a process id, for messages alone */
    } gates[GATE_COUNT];
    /* For each slot, a bound on the objects whose bits it may have set. */
    _Atomic uint32_t reach[LEASES_SLOTS];

    /* The first release leaves the rest alone. */
    _Atomic uint32_t reserve_spent;
    struct ledger ledger;
};

_Static_assert(offsetof(struct board, ledger) == 4128 && sizeof(struct board) <= BOARD_SIZE,
               "the board's layout is fixed");

#endif
