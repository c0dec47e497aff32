/* A lock among all threads of all processes, with a deadline, that a death releases. */
#ifndef ARENA_GATE_H
#define ARENA_GATE_H

#include "arena/leases.h"

struct gate {
    struct leases *leases;
    enum gate_kind kind;
    int fd; /* a description of the lease file that is this gate's own */
    /* An entry times out at once behind a process that is stopped. A fork keeps this. */
    bool shuns_stopped;

    pthread_mutex_t mutex; /* held with the lock; guards the rest */
    /* Another process was waiting when this one left, which made the count of exits `left_at`. */
    bool contended;
    uint32_t left_at;
};

/* Deinit accepts a gate whose init failed. */
int gate_init(struct gate *gate, struct leases *leases, enum gate_kind kind);
void gate_deinit(struct gate *gate);

/* -ETIMEDOUT names the process that is in the way. */
int gate_enter(struct gate *gate, int timeout_ms);
void gate_leave(struct gate *gate);

/* Whether the process that entered last is stopped. It explains an entry that has timed out. */
bool gate_holder_is_stopped(const struct gate *gate);

/* In the child of a fork: whoever held the gate stayed in the parent. */
void gate_reset(struct gate *gate);

#endif
