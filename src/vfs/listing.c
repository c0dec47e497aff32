/* Reading folders. A listing is taken whole at position 0, so it shows one commit. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "base/grow.h"
#include "provider/name.h"
#include "vfs/lookup.h"
#include "vfs/view.h"

#include <stdlib.h>
#include <string.h>

/*
 * `ls -l` examines each entry just after it is listed. In a large folder of an arena the kernel may
 * keep the names for that long, at the price that stat(2) lags the library's commits a little.
 */
#define LARGE_FOLDER 4096
#define LISTED_NAME_SECONDS 0.05
#define LISTING_TRUSTED_NS (400 * NS_PER_MS)

struct item {
    size_t leaf; /* an offset into `leaves` */
    struct entry entry;
};

struct listing {
    LIST_ENTRY(listing) link;
    struct item *items;
    size_t count;
    size_t capacity;
    struct text leaves;
    int64_t taken_ns;
    uint64_t changes;
};

/* "." and ".." come first. */
enum {
    DOTS = 2
};

int vfs_opendir(struct vfs *vfs, struct listing **out_listing)
{
    struct listing *listing = *out_listing = calloc(1, sizeof *listing);
    if (!listing)
        return error_no_memory();
    vfs_lock(vfs);
    LIST_INSERT_HEAD(&vfs->listings, listing, link);
    vfs_unlock(vfs);
    return 0;
}

static void clear(struct listing *listing)
{
    listing->count = 0;
    text_deinit(&listing->leaves);
}

void vfs_closedir(struct vfs *vfs, struct listing *listing)
{
    vfs_lock(vfs);
    LIST_REMOVE(listing, link);
    vfs_unlock(vfs);
    clear(listing);
    free(listing->items);
    free(listing);
}

static int add_item(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    struct listing *listing = context;
    int rc = grow(&listing->items, &listing->capacity, listing->count + 1);
    if (rc < 0)
        return rc;
    listing->items[listing->count++] = (struct item){listing->leaves.size, *entry};
    const char *leaf = path_leaf(path);
    text_add(&listing->leaves, leaf, strlen(leaf) + 1);
    return text_status(&listing->leaves);
}

static bool has_item(const struct listing *listing, const char *leaf)
{
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->leaves.data + listing->items[i].leaf, leaf) == 0)
            return true;
    return false;
}

static int add_own_drafts(struct vfs *vfs, pid_t thread, struct node *folder,
                          struct listing *listing)
{
    int rc = 0;
    vfs_lock(vfs);
    for (struct edit *edit = LIST_FIRST(&vfs->edits); edit && rc == 0;
         edit = LIST_NEXT(edit, link)) {
        const char *leaf = edit->node->leaf->text;
        if (edit->node->parent == folder && edit->makes_name &&
            !edit_state_is_refused(edit->state) &&
            edit_seen_locked(vfs, thread, folder, leaf, false) == edit && !has_item(listing, leaf))
            rc = add_item(listing, leaf, NULL, &edit->node->entry);
    }
    vfs_unlock(vfs);
    return rc;
}

static int list_folder(struct vfs *vfs, struct node *folder, struct listing *listing,
                       bool *out_moved)
{
    struct site site;
    int rc = site_init(&site, vfs, folder, NULL);
    if (rc == 0) {
        rc = views_list(vfs, &site, add_item, listing);
        *out_moved = site_has_moved(vfs, &site, folder);
    }
    site_deinit(&site);
    return rc;
}

static int take(struct vfs *vfs, pid_t thread, struct node *folder, struct listing *listing)
{
    clear(listing);
    edits_await(vfs, folder, NULL);
    vfs_lock(vfs);
    listing->changes = vfs->changes;
    vfs_unlock(vfs);
    listing->taken_ns = clock_now(CLOCK_MONOTONIC);

    int rc = 0;
    for (int i = 0; i < DOTS && rc == 0; i++)
        rc = add_item(listing, i == 0 ? "." : "..", NULL, &(struct entry){.folder = true});
    if (rc < 0 || folder->kind == NODE_SNAPSHOTS)
        return rc < 0 ? rc : provider_snapshot_list(vfs->config.provider, NULL, add_item, listing);

    bool moved = false;
    rc = list_folder(vfs, folder, listing, &moved);
    if (moved) {
        /* A long listing could lose every race, so the second attempt keeps renames out. */
        listing->count = DOTS;
        pthread_rwlock_rdlock(&vfs->names);
        rc = list_folder(vfs, folder, listing, &moved);
        pthread_rwlock_unlock(&vfs->names);
    }
    return rc < 0 ? rc : add_own_drafts(vfs, thread, folder, listing);
}

/* How far the entries of a listing may be passed on as the answers to lookups. */
enum trust {
    TRUST_NONE,
    TRUST_AFTER_STAT,
    TRUST_FULL
};

static enum trust trust_locked(struct vfs *vfs, const struct node *folder,
                               const struct listing *listing)
{
    if (folder->kind == NODE_SNAPSHOTS)
        return TRUST_NONE;
    for (struct edit *edit = LIST_FIRST(&vfs->edits); edit; edit = LIST_NEXT(edit, link))
        if (edit->node->parent == folder)
            return TRUST_NONE;
    bool fresh = listing->changes == vfs->changes &&
                 clock_now(CLOCK_MONOTONIC) - listing->taken_ns < LISTING_TRUSTED_NS;
    return fresh ? TRUST_FULL : TRUST_AFTER_STAT;
}

/* Gives the entry a node if the kernel may keep its name. Without one, the kernel looks it up. */
static void attach_node(struct vfs *vfs, struct node *folder, const struct listing *listing,
                        const struct item *item, enum trust trust, struct node_info *info)
{
    const char *leaf = listing->leaves.data + item->leaf;
    struct entry entry = item->entry;
    if (trust == TRUST_NONE || (!entry.read_only && listing->count <= LARGE_FOLDER + DOTS))
        return;
    if (trust == TRUST_AFTER_STAT && site_stat(vfs, folder, leaf, &entry) < 0)
        return;
    bool is_view = !entry.folder && entry.stamp == 0;
    if (!entry.offered && !is_view)
        (void)lookup_give(vfs, 0, folder, leaf, &entry, LISTED_NAME_SECONDS, info);
}

int vfs_readdir(struct vfs *vfs, const struct caller *caller, struct node *folder,
                struct listing *listing, uint64_t position, bool plus, listing_fn *add,
                void *context)
{
    int rc = position == 0 || listing->count == 0 ? take(vfs, caller->thread, folder, listing) : 0;
    if (rc < 0) {
        clear(listing);
        return rc == -EIO ? refuse(vfs, folder, NULL, rc) : rc;
    }
    vfs_lock(vfs);
    uint64_t dots[DOTS] = {node_number(folder),
                           node_number(folder->parent ? folder->parent : folder)};
    enum trust trust = plus ? trust_locked(vfs, folder, listing) : TRUST_NONE;
    vfs_unlock(vfs);

    for (; position < listing->count; position++) {
        const struct item *item = &listing->items[position];
        const char *leaf = listing->leaves.data + item->leaf;
        struct node_info info = {.status.st_mode = item->entry.folder ? S_IFDIR : S_IFREG};
        if (position >= DOTS)
            attach_node(vfs, folder, listing, item, trust, &info);
        if (!info.node)
            info.status.st_ino =
                position < DOTS ? dots[position] : node_child_number(dots[0], leaf);
        if (!add(context, leaf, &info, position + 1)) {
            vfs_forget(vfs, info.node, 1);
            break;
        }
    }
    return 0;
}
