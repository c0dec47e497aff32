/* What join.c, join_list.c and join_write.c share. */
#ifndef COMPOSE_JOIN_INSIDE_H
#define COMPOSE_JOIN_INSIDE_H

#include "base/util.h"
#include "compose/join.h"

struct join {
    npyfs_provider provider;
    /* For the folders that only lead to members. */
    struct entry passage;
    size_t count;
    /* Deepest first. Their strings are the join's own. */
    struct join_member members[];
};

static inline struct join *join_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct join, provider);
}

/* join_new() without its search for duplicates. */
int join_assemble(const struct join_member *members, size_t count, npyfs_provider **out_provider);

/* Returns 1 and the member's own path for `path`, for free(); or 0 if that lies outside it. */
int member_path(const struct join_member *member, const char *path, char **out_path);

/* Returns 1 if the member has something at `path`, else 0. */
int member_stat(const struct join_member *member, const char *path, struct entry *out_entry);

/* Whether no earlier member has the same provider. */
bool join_is_first_use(const struct join *join, size_t member);

int join_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
              void *context);
int join_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context);
int join_check_overlaps(const struct join *join);

int join_writable(npyfs_provider *provider, const char *path);
int join_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                  npyfs_tensor **out_draft);
int join_scratch(npyfs_provider *provider);
int join_commit(npyfs_provider *provider, struct change *changes, size_t count,
                uint64_t *out_version);
int join_snapshot_make(npyfs_provider *provider, const char *name);
int join_snapshot_drop(npyfs_provider *provider, const char *name);

#endif
