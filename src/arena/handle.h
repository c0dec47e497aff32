/* The inside of an open arena. npyfs(5) explains how the parts work together. */
#ifndef ARENA_HANDLE_H
#define ARENA_HANDLE_H

#include "arena/arena.h"
#include "arena/connections.h"
#include "arena/folder.h"
#include "arena/gate.h"
#include "arena/heap.h"

struct snapshot {
    uint64_t object; /* 0 stands for the present state */
    uint64_t version;
    uint64_t stamp;
    uint64_t time;
};

/* The arena as a provider: its present state, or one snapshot. */
struct view {
    npyfs_provider provider;
    npyfs_arena *arena;
    struct snapshot snapshot;
};

/*
 * It lives as long as the provider of `present`, which its tensors and snapshots retain.
 * The order of locks: the fill gate, the write gate, a connection, the leases' mutex.
 */
struct npyfs_arena {
    struct view present;
    /* What users get: `present` under the offers of jobs, and this handle's own. Until the close.
     */
    npyfs_provider *offers;
    struct server *server;
    bool read_only;
    bool durable; /* commits are synced */
    int timeout_ms;
    struct folder folder;
    struct heap heap;
    struct leases leases;
    struct gate gates[GATE_COUNT];
    struct connections pool;
    npyfs_arena *next; /* in the list of those that a fork must see to */
};

static inline struct view *view_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct view, provider);
}

static inline npyfs_arena *arena_retain(npyfs_arena *arena)
{
    npyfs_provider_retain(&arena->present.provider);
    return arena;
}

static inline void arena_release(npyfs_arena *arena)
{
    npyfs_provider_release(&arena->present.provider);
}

#endif
