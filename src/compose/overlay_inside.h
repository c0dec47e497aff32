/* What overlay.c, overlay_list.c and overlay_commit.c share. */
#ifndef COMPOSE_OVERLAY_INSIDE_H
#define COMPOSE_OVERLAY_INSIDE_H

#include "base/util.h"
#include "compose/overlay.h"

struct overlay {
    npyfs_provider provider;
    npyfs_provider *store;
    npyfs_provider *arena;
};

static inline struct overlay *overlay_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct overlay, provider);
}

static inline bool is_link(const struct entry *entry)
{
    return entry->attributes.tag == OVERLAY_TAG_LINK;
}

/* An entry of the store as the overlay shows it. */
struct entry overlay_lift(const struct entry *stored);

/* Returns 1, with the lifted entry, if the store has `path` and that is not taken; else 0. */
int overlay_find_untaken(const struct overlay *overlay, const char *path, struct entry *out_entry);

/* Opens a file of the arena, or what it links to. `out_stamp` is that of the arena's file. */
int overlay_open_taken(const struct overlay *overlay, const char *path, uint64_t *out_stamp,
                       struct content **out_content);

/* Turns the arena's entry for a link into what shows. -ESTALE if that link is no longer there. */
int overlay_follow(const struct overlay *overlay, const char *path, struct entry *entry);

int overlay_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                 void *context);
int overlay_commit(npyfs_provider *provider, struct change *changes, size_t count,
                   uint64_t *out_version);

#endif
