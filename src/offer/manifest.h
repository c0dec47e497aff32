/*
 * A manifest is an ordered set of named tensors: what a job offers, what it answered to a request,
 * or what a reader saved over its offers. Threads may share one that no longer changes.
 */
#ifndef OFFER_MANIFEST_H
#define OFFER_MANIFEST_H

#include "provider/provider.h"
#include "provider/tree.h"

#define MANIFEST_MAX_ITEMS (1u << 20)

/* These are written to files, so their values are fixed. */
enum {
    /* The item is one of those that are in the order of their computation. */
    ITEM_COMPUTED = 1 << 0,
    /* A save over it must fit, and goes to the job. With neither of these two, it is refused. */
    ITEM_TAKES_SAVES = 1 << 1,
    /* Any save over it succeeds, and the job hears only the name. */
    ITEM_NOTES_SAVES = 1 << 2,
    /* It is not offered. The job stores copies of it, and lists it only to hear of saves. */
    ITEM_STORED = 1 << 3,
    /* Its tensor has values, and is not just an outline. */
    ITEM_FILLED = 1 << 4,
    /* The job is paused, and will not change it while this list is the present one. */
    ITEM_AT_REST = 1 << 5,
    ITEM_ALL_FLAGS = (1 << 6) - 1,
};

struct item {
    char *name;
    char *path;
    bool cut; /* The name has to be kept beside the path. */
    unsigned flags;
    /* NULL if the job had none to give, in which case `error` and `reason` say why. */
    npyfs_tensor *tensor;
    int error;
    char *reason;
};

struct manifest {
    struct refs refs;
    struct item *items;
    size_t count, capacity;
    /* From paths to the numbers of their items, counted from 1. A folder has the value 0. */
    struct tree offered;
    struct tree stored;
    /* Which of its job's files it was read from, and the step at which that was written. */
    uint64_t serial;
    uint64_t version;
    int64_t time_ns;
};

int manifest_new(struct manifest **out_manifest);
struct manifest *manifest_retain(struct manifest *manifest);
void manifest_release(struct manifest *manifest);

/* These add an item, and copy or retain what they are given. -EEXIST for a name that is there. */
int manifest_add(struct manifest *manifest, const char *name, unsigned flags, npyfs_tensor *tensor);
int manifest_add_outline(struct manifest *manifest, const char *name, unsigned flags,
                         const struct layout *layout);
int manifest_add_refusal(struct manifest *manifest, const char *name, int error,
                         const char *reason);

/* The item at a path in one of the manifest's two trees, or NULL. */
struct item *manifest_find(const struct manifest *manifest, const struct tree *tree,
                           const char *path);

/* Sets `chosen[i]` for each offered item that is at or below `path`. */
int manifest_choose(const struct manifest *manifest, const char *path, bool *chosen);

#endif
