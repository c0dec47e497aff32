/* Listings of the tree, sorted by leaf, with each folder followed by what is in it. */
#ifndef ARENA_LIST_H
#define ARENA_LIST_H

#include "arena/record.h"

struct listed_record {
    const char *path;
    const char *name; /* the one that is kept, or NULL */
    size_t depth;     /* 1 for a child of the listed folder */
    uint64_t moved;
    struct record record;
};

/* Runs within the transaction. Any result but 0 ends the walk. */
typedef int listed_fn(void *context, const struct listed_record *listed);

/* Visits what is in the folder at `spot`, whose path is `path`. */
int list_records(struct lens lens, const char *path, const struct spot *spot, bool deep,
                 listed_fn *visit, void *context);

/* Entries that are gathered in a transaction and shown after it. Starts as {0}. */
struct gathered {
    struct gathered_entry {
        struct entry entry;
        bool named;
    } * entries;
    size_t count, capacity;
    struct text strings; /* each one's path and then its name, if any, with their NULs */
};

int gathered_add(struct gathered *gathered, const char *path, const char *name,
                 const struct entry *entry);

/* Visits them, unless `rc` is a failure, and frees them. */
int gathered_finish(struct gathered *gathered, int rc, entry_fn *visit, void *context);

/* Fits a visitor of names into the place of an entry_fn, as the context of visit_path_only(). */
struct path_visitor {
    npyfs_visit_fn *visit;
    void *context;
};

entry_fn visit_path_only;

int arena_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
               void *context);

#endif
