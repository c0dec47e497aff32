/* Keeping a job's tensors in the arena: in a snapshot, or in the present tree. */
#include "offer/inside.h"

#include "base/grow.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A served copy of this size is worth a transaction of its own to free it early. */
#define MOVED_ALONE MIB

struct changes {
    struct change *items;
    size_t count, capacity;
};

static int add_change(struct changes *changes, struct change change)
{
    int rc = grow(&changes->items, &changes->capacity, changes->count + 1);
    if (rc == 0)
        changes->items[changes->count++] = change;
    return rc;
}

/* An arena gives out stamps in the order of the changes, which is how the order is kept. */
static int add_put(struct changes *changes, const struct item *item)
{
    return add_change(changes, (struct change){
                                   .kind = CHANGE_PUT,
                                   .flags = CHANGE_PARENTS,
                                   .path = item->path,
                                   .name = item->cut ? item->name : NULL,
                                   .tensors = &item->tensor,
                                   .tensor_count = 1,
                                   .set = SET_TAG,
                                   .attributes.tag = item->flags & ITEM_COMPUTED ? TAG_COMPUTED : 0,
                               });
}

/* The change gets a path of its own, for free(). */
static int add_removal(struct changes *changes, const char *name)
{
    struct text path = {0};
    int rc = name_to_path(name, &path);
    if (rc >= 0)
        rc =
            add_change(changes, (struct change){CHANGE_REMOVE_FILE, CHANGE_PARENTS | CHANGE_LENIENT,
                                                .path = path.data});
    if (rc < 0)
        text_deinit(&path);
    return rc;
}

static int add_all(struct changes *changes, const struct keeping *keeping)
{
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < keeping->removed_size;
         at += strlen(keeping->removed + at) + 1)
        rc = add_removal(changes, keeping->removed + at);
    for (size_t i = 0; rc == 0 && i < keeping->values->count; i++)
        rc = add_put(changes, &keeping->values->items[i]);
    if (rc == 0 && keeping->metadata)
        rc = add_change(
            changes, (struct change){CHANGE_METADATA, .path = "", .metadata = keeping->metadata});
    return rc;
}

static void changes_deinit(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].kind == CHANGE_REMOVE_FILE)
            free((char *)changes->items[i].path);
    free(changes->items);
}

int offers_store(npyfs_provider *provider, const struct keeping *keeping, uint64_t *out_version)
{
    struct changes changes = {0};
    int rc = add_all(&changes, keeping);
    if (rc == 0)
        rc =
            provider_commit(offers_of(provider)->stored, changes.items, changes.count, out_version);
    changes_deinit(&changes);
    return rc;
}

static int snapshot_with(npyfs_provider *stored, const char *name, const struct changes *changes)
{
    if (changes->count == 0 || !stored->ops->snapshot_with)
        return provider_snapshot_make(stored, name);
    return stored->ops->snapshot_with(stored, name, changes->items, changes->count);
}

int offers_snapshot(npyfs_provider *provider, const char *name, const struct keeping *keeping)
{
    struct changes changes = {0};
    int rc = add_all(&changes, keeping);
    if (rc == 0)
        rc = snapshot_with(offers_of(provider)->stored, name, &changes);
    changes_deinit(&changes);
    return rc;
}

/*
 * Replaces a served copy, which nobody else has seen, with a draft in the arena, and frees its
 * pages. So a snapshot needs room for the job's state and one tensor, not for the state twice.
 */
static int move_to_draft(npyfs_provider *stored, struct item *item)
{
    npyfs_tensor *served = item->tensor, *draft;
    uint64_t bytes = served->layout.bytes, page = (uint64_t)getpagesize();
    int rc = provider_allocate(stored, item->path, &served->layout, &draft);
    if (rc < 0 || (rc = npyfs_tensor_read(served, 0, draft->data, bytes)) < 0) {
        npyfs_tensor_release(draft);
        return rc;
    }
    uint64_t skipped = -(uintptr_t)served->data % page;
    madvise((char *)served->data + skipped, (bytes - skipped) / page * page, MADV_REMOVE);
    item->tensor = draft;
    npyfs_tensor_release(served);
    return 0;
}

static int add_served(struct changes *changes, npyfs_provider *stored, const struct census *census,
                      struct manifest *answer)
{
    int rc = 0;
    for (struct item *item = answer->items; rc == 0 && item < answer->items + answer->count;
         item++) {
        if (!(item->flags & ITEM_FILLED) || census_find(census, item->path).item != item)
            continue;
        if (item->tensor->layout.bytes >= MOVED_ALONE)
            rc = move_to_draft(stored, item);
        if (rc == 0)
            rc = add_put(changes, item);
    }
    return rc;
}

static int refuse_existing(void *context, const char *path, const char *name,
                           const struct entry *entry)
{
    (void)context;
    (void)name;
    (void)entry;
    return error_set(EEXIST, "the snapshot %s exists already", path);
}

int offers_snapshot_make(npyfs_provider *provider, const char *name)
{
    struct offers *offers = offers_of(provider);
    struct census *listed, *answered = NULL;
    int rc = offers_census(offers, &listed);
    /* The jobs are not troubled for a snapshot that cannot be made. */
    if (listed && name)
        rc = provider_snapshot_list(offers->stored, name, refuse_existing, NULL);
    if (listed && name && rc == 0)
        rc = request_part(&offers->requester, listed, (const char *[]){""}, 1, &answered);
    census_release(listed);

    struct changes changes = {0};
    for (size_t i = answered ? answered->count : 0; rc == 0 && i-- > 0;)
        rc = add_served(&changes, offers->stored, answered, answered->offerers[i].manifest);
    if (rc == 0)
        rc = snapshot_with(offers->stored, name, &changes);
    changes_deinit(&changes);
    census_release(answered);
    return rc;
}
