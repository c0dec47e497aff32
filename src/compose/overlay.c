#include "compose/overlay_inside.h"

#include "provider/name.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define LINK_MAX_SIZE ((uint64_t)2 * NAME_MAX_DEPTH * (NAME_MAX + 1))

struct entry overlay_lift(const struct entry *stored)
{
    struct entry entry = *stored;
    entry.read_only = false;
    entry.version = 1; /* also if it was loaded again */
    entry.stamp |= OVERLAY_STORE_STAMP;
    return entry;
}

int overlay_find_untaken(const struct overlay *overlay, const char *path, struct entry *out_entry)
{
    struct entry stored, mark;
    int rc = *path ? provider_stat(overlay->store, path, &stored) : -ENOENT;
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    char *mark_path;
    rc = path_join(OVERLAY_MARKS, path, &mark_path);
    if (rc == 0)
        rc = provider_stat(overlay->arena, mark_path, &mark);
    free(mark_path);
    if (rc != -ENOENT)
        return rc;
    *out_entry = overlay_lift(&stored);
    return 1;
}

/* Gives the store's path, for free() also on failure. */
static int read_link(struct content *link, char **out_target)
{
    *out_target = NULL;
    npyfs_tensor *tensor = NULL;
    int rc = link->entry.array_count == 1 ? link->ops->array(link, 0, &tensor) : 0;
    if (rc == 0 && (!tensor || tensor->layout.bytes > LINK_MAX_SIZE))
        rc = error_set(EIO, "the overlay is damaged: found a link that holds no path");
    if (rc == 0) {
        *out_target = calloc(1, tensor->layout.bytes + 1);
        rc = *out_target ? npyfs_tensor_read(tensor, 0, *out_target, tensor->layout.bytes)
                         : error_no_memory();
    }
    npyfs_tensor_release(tensor);
    return rc;
}

static int dangling(int rc, const char *path, const char *target)
{
    if (rc != -ENOENT && rc != -EISDIR)
        return rc;
    return error_set(EIO, "the overlay is damaged: %s stands for %s, which its store lacks", path,
                     target);
}

/* A link has attributes of its own, and the bytes of the store's file. */
static struct entry linked_entry(const struct entry *link, const struct entry *stored)
{
    struct entry entry = *link;
    entry.attributes.tag = 0;
    entry.stamp = stored->stamp | OVERLAY_STORE_STAMP;
    memcpy(entry.size, stored->size, sizeof entry.size);
    return entry;
}

/* `link` is NULL for a file that is not taken. */
static int open_stored(const struct overlay *overlay, const char *path, const struct entry *link,
                       struct content **out_content)
{
    struct content *stored;
    npyfs_tensor *tensor = NULL;
    int rc = provider_open(overlay->store, path, &stored);
    if (rc == 0)
        rc = stored->ops->array(stored, 0, &tensor);
    if (rc == 0) {
        struct entry entry =
            link ? linked_entry(link, &stored->entry) : overlay_lift(&stored->entry);
        tensor->version = entry.version;
        rc = content_new(&entry, tensor, out_content);
    }
    npyfs_tensor_release(tensor);
    content_release(stored);
    return rc;
}

int overlay_open_taken(const struct overlay *overlay, const char *path, uint64_t *out_stamp,
                       struct content **out_content)
{
    *out_content = NULL;
    struct content *own;
    int rc = provider_open(overlay->arena, path, &own);
    if (rc < 0)
        return rc;
    *out_stamp = own->entry.stamp;
    if (!is_link(&own->entry)) {
        *out_content = own;
        return 0;
    }
    char *target;
    rc = read_link(own, &target);
    if (rc == 0)
        rc = dangling(open_stored(overlay, target, &own->entry, out_content), path, target);
    free(target);
    content_release(own);
    return rc;
}

int overlay_follow(const struct overlay *overlay, const char *path, struct entry *entry)
{
    struct content *link;
    char *target = NULL;
    struct entry stored;
    int rc = provider_open(overlay->arena, path, &link);
    if (rc == -ENOENT || rc == -EISDIR || (rc == 0 && link->entry.stamp != entry->stamp))
        rc = error_set(ESTALE, "%s keeps changing", path);
    if (rc == 0)
        rc = read_link(link, &target);
    if (rc == 0)
        rc = dangling(provider_stat(overlay->store, target, &stored), path, target);
    if (rc == 0)
        *entry = linked_entry(entry, &stored);
    free(target);
    content_release(link);
    return rc;
}

static int check_visible(const char *path)
{
    return path_within(path, OVERLAY_MARKS) ? error_set(ENOENT, "there is no %s", path) : 0;
}

static int overlay_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    const struct overlay *overlay = overlay_of(provider);
    int rc = check_visible(path);
    if (rc == 0)
        rc = overlay_find_untaken(overlay, path, out_entry);
    if (rc != 0)
        return rc < 0 ? rc : 0;
    int attempts = PROVIDER_MAX_ATTEMPTS;
    do {
        rc = provider_stat(overlay->arena, path, out_entry);
        if (rc == 0 && is_link(out_entry))
            rc = overlay_follow(overlay, path, out_entry);
    } while (rc == -ESTALE && --attempts > 0);
    return rc;
}

static int overlay_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    const struct overlay *overlay = overlay_of(provider);
    struct entry entry;
    uint64_t stamp;
    int rc = check_visible(path);
    if (rc == 0)
        rc = overlay_find_untaken(overlay, path, &entry);
    if (rc < 0)
        return rc;
    return rc ? open_stored(overlay, path, NULL, out_content)
              : overlay_open_taken(overlay, path, &stamp, out_content);
}

static int overlay_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    npyfs_provider *store, *arena = NULL;
    int rc = npyfs_provider_freeze(overlay_of(provider)->store, &store);
    if (rc == 0)
        rc = npyfs_provider_freeze(overlay_of(provider)->arena, &arena);
    if (rc == 0)
        rc = overlay_new(store, arena, out_frozen);
    npyfs_provider_release(arena);
    npyfs_provider_release(store);
    return rc;
}

static int overlay_snapshot_open(npyfs_provider *provider, const char *name,
                                 npyfs_provider **out_frozen)
{
    npyfs_provider *arena;
    int rc = provider_snapshot_open(overlay_of(provider)->arena, name, &arena);
    if (rc == 0)
        rc = overlay_new(overlay_of(provider)->store, arena, out_frozen);
    npyfs_provider_release(arena);
    return rc;
}

static int overlay_snapshot_make(npyfs_provider *provider, const char *name)
{
    return provider_snapshot_make(overlay_of(provider)->arena, name);
}

static int overlay_snapshot_drop(npyfs_provider *provider, const char *name)
{
    return provider_snapshot_drop(overlay_of(provider)->arena, name);
}

static int overlay_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                                 void *context)
{
    return provider_snapshot_list(overlay_of(provider)->arena, name, visit, context);
}

/* The arena's keys lie over the store's. */
static int overlay_metadata(npyfs_provider *provider, json_t **out_object)
{
    json_t *stored = NULL, *own = NULL;
    int rc = provider_metadata(overlay_of(provider)->store, &stored);
    if (rc == 0)
        rc = provider_metadata(overlay_of(provider)->arena, &own);
    json_t *merged = rc == 0 ? json_copy(stored) : NULL;
    if (rc == 0 && json_object_update(merged, own) < 0)
        rc = error_no_memory();
    *out_object = rc == 0 ? json_incref(merged) : NULL;
    json_decref(merged);
    json_decref(own);
    json_decref(stored);
    return rc;
}

static int overlay_usage(npyfs_provider *provider, struct usage *out_usage)
{
    return provider_usage(overlay_of(provider)->arena, out_usage);
}

struct audit {
    const struct overlay *overlay;
    npyfs_visit_fn *report;
    void *context;
    int faults;
};

static int audit_entry(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    struct audit *audit = context;
    struct entry shown = *entry;
    int rc = is_link(entry) ? overlay_follow(audit->overlay, path, &shown) : 0;
    if (rc == 0 && overlay_find_untaken(audit->overlay, path, &shown) > 0)
        rc = error_set(EIO, "the overlay is damaged: its store's %s hides its own", path);
    if (rc != -EIO)
        return rc == -ESTALE ? 0 : rc;
    audit->faults++;
    return audit->report(audit->context, npyfs_last_error());
}

static int overlay_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    struct audit audit = {overlay_of(provider), report, context, 0};
    int rc = provider_check(audit.overlay->arena, report, context);
    if (rc == 0)
        rc = provider_list(audit.overlay->arena, "", true, audit_entry, &audit);
    return rc < 0 || audit.faults == 0 ? rc : audit.faults;
}

static int overlay_notify(npyfs_provider *provider, npyfs_event event)
{
    int rc = npyfs_provider_notify(overlay_of(provider)->store, event);
    return rc < 0 ? rc : npyfs_provider_notify(overlay_of(provider)->arena, event);
}

static int overlay_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect)
{
    npyfs_provider *store = overlay_of(provider)->store;
    if (aspect != ASPECT_EDITED && aspect != ASPECT_UNEDITED)
        return provider_aspect(store, aspect, out_aspect);
    *out_aspect = npyfs_provider_retain(aspect == ASPECT_EDITED ? provider : store);
    return 0;
}

static int overlay_writable(npyfs_provider *provider, const char *path)
{
    if (path_within(path, OVERLAY_MARKS))
        return error_set(EROFS, "an overlay keeps the name %s to itself", OVERLAY_MARKS);
    return provider_writable(overlay_of(provider)->arena, path);
}

static int overlay_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                            npyfs_tensor **out_draft)
{
    return provider_allocate(overlay_of(provider)->arena, path, layout, out_draft);
}

static int overlay_scratch(npyfs_provider *provider)
{
    return provider_scratch(overlay_of(provider)->arena);
}

static void overlay_destroy(npyfs_provider *provider)
{
    struct overlay *overlay = overlay_of(provider);
    npyfs_provider_release(overlay->store);
    npyfs_provider_release(overlay->arena);
    free(overlay);
}

static const struct provider_ops overlay_ops = {
    .stat = overlay_stat,
    .open = overlay_open,
    .list = overlay_list,
    .freeze = overlay_freeze,
    .metadata = overlay_metadata,
    .usage = overlay_usage,
    .check = overlay_check,
    .notify = overlay_notify,
    .aspect = overlay_aspect,
    .writable = overlay_writable,
    .allocate = overlay_allocate,
    .scratch = overlay_scratch,
    .commit = overlay_commit,
    .snapshot_make = overlay_snapshot_make,
    .snapshot_drop = overlay_snapshot_drop,
    .snapshot_open = overlay_snapshot_open,
    .snapshot_list = overlay_snapshot_list,
    .destroy = overlay_destroy,
};

/* This is a commit of its own, so that the first change has a later version than the store. */
static int make_marks(npyfs_provider *arena)
{
    struct entry entry;
    int rc = provider_stat(arena, OVERLAY_MARKS, &entry);
    if (rc != -ENOENT)
        return rc;
    struct change change = {
        .kind = CHANGE_MAKE_FOLDER, .flags = CHANGE_LENIENT, .path = OVERLAY_MARKS};
    return provider_writable(arena, "") == 0 ? provider_commit(arena, &change, 1, NULL) : 0;
}

int overlay_new(npyfs_provider *store, npyfs_provider *arena, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    int rc = make_marks(arena);
    if (rc < 0)
        return rc;
    struct overlay *overlay = malloc(sizeof *overlay);
    if (!overlay)
        return error_no_memory();
    provider_init(&overlay->provider, &overlay_ops);
    overlay->store = npyfs_provider_retain(store);
    overlay->arena = npyfs_provider_retain(arena);
    *out_provider = &overlay->provider;
    return 0;
}
