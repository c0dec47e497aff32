/* The inside of an open arena. npyfs(5) explains how the parts work together. */
#ifndef ARENA_HANDLE_H
#define ARENA_HANDLE_H

#include "arena/arena.h"
#include "arena/connections.h"
#include "arena/folder.h"
#include "arena/gate.h"
#include "arena/heap.h"
#include "arena/pins.h"
#include "arena/schema.h"
#include "arena/seal.h"

struct snapshot {
    uint64_t object; /* 0 stands for the present state */
    uint64_t version;
    uint64_t stamp;
    uint64_t time;
};

/* The arena as a provider: its present state, one snapshot, or an image (see frozen.h). */
struct view {
    npyfs_provider provider;
    npyfs_arena *arena;
    struct connections *pool;
    struct snapshot snapshot;
    /* Not 0 in an image, where shared tensors show as copies, whose stamps are higher by this. */
    uint64_t copy_stamps;
};

/*
 * It lives as long as the provider of `present`, which its tensors and snapshots retain.
 * The order of locks: the fill gate, the write gate, a connection, the leases' mutex.
 */
struct npyfs_arena {
    struct view present;
    /* Until the close: what users get, which is `present` under all offers, and its own offers. */
    npyfs_provider *offers;
    struct server *server;
    bool read_only;
    bool durable; /* commits are synced */
    int timeout_ms;
    /* Added to every stamp that is shown; see arena_succeed(). */
    uint64_t stamp_base;
    /* fork_generation() + 1 of the process whose write through this handle succeeded last. */
    _Atomic unsigned wrote_in;
    struct folder folder;
    struct heap heap;
    struct leases leases;
    struct gate gates[GATE_COUNT];
    struct seal seal;
    struct pins pins;
    struct connections pool;
    struct image image; /* the whole catalog, if the folder is detached */
    npyfs_arena *next;  /* in the list of those that a fork must see to */
};

static inline struct view *view_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct view, provider);
}

/* Makes a handle and opens its folder, but not yet its catalog. arena_release() undoes that. */
int arena_attach(const char *path, const npyfs_options *options, enum folder_access access,
                 npyfs_arena **out_arena);

/* Reads the catalog afresh, for the only user of a handle. The flags are those of image_load(). */
int arena_load(npyfs_arena *arena, unsigned flags, struct image_findings *out_findings,
               struct totals *out_totals);

/* Sets the capacity, which may be below what the arena holds. */
int arena_resize(npyfs_arena *arena, uint64_t capacity);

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
