#include "vfs/view.h"

#include "base/util.h"
#include "npy/describe.h"
#include "provider/name.h"
#include "vfs/edit.h"
#include "vfs/lookup.h"
#include "vfs/view_access.h"
#include "vfs/view_feeder.h"
#include "view/view.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

int view_options_list(struct view_options *options, const char *endings)
{
    for (const char *at = endings, *end; at; at = *end ? end + 1 : NULL) {
        end = strchrnul(at, ':');
        size_t i = 0, size = (size_t)(end - at);
        while (view_kinds[i] && (strncmp(view_kinds[i]->ending, at, size) != 0 ||
                                 view_kinds[i]->ending[size] != '\0'))
            i++;
        if (!view_kinds[i] || view_kinds[i] == &view_npy)
            return error_set(EINVAL,
                             "found views=%s, expected some of txt, csv, png, json and bin, with "
                             "colons between them",
                             endings);
        options->listed |= 1u << i;
    }
    return 0;
}

/* The first check spares a job the request. The second covers what was committed meanwhile. */
static int open_for(const struct site *site, const struct caller *reader, struct entry *out_entry,
                    struct view **out_view)
{
    int rc = view_check_access(site, reader);
    if (rc == 0)
        rc = view_open(site->provider, site->path.data, site->view, out_entry, out_view);
    return rc == 0 ? view_check_access(site, reader) : rc;
}

/* Describes the view at a site, and opens it too unless `reader` is NULL. */
static int reach_view(struct vfs *vfs, const struct node *node, const char *leaf,
                      const struct caller *reader, struct entry *out_entry, struct view **out_view)
{
    if (vfs->config.views.off)
        return -ENOENT;
    for (;;) {
        struct site site;
        struct view *view = NULL;
        bool again = false;
        int rc = site_init(&site, vfs, node, leaf);
        if (rc == 0) {
            rc = reader ? open_for(&site, reader, out_entry, &view)
                        : view_stat(site.provider, site.path.data, site.view, out_entry);
            again = site_has_moved(vfs, &site, node);
        }
        site_deinit(&site);
        if (!again && rc == 0 && reader)
            *out_view = view;
        else
            view_release(view);
        if (!again)
            return rc;
    }
}

static int find_view(struct vfs *vfs, const struct node *node, const char *leaf,
                     struct entry *out_entry)
{
    return reach_view(vfs, node, leaf, NULL, out_entry, NULL);
}

/* A save to the tensor's own name may have been closed and not have committed yet. */
static void await_saves(struct vfs *vfs, const struct node *parent, const char *leaf)
{
    struct view_name name;
    if (!view_name_parse(leaf, &name))
        return;
    char file[NAME_MAX + sizeof NAME_SUFFIX];
    snprintf(file, sizeof file, "%.*s" NAME_SUFFIX, (int)name.stem_size, leaf);
    edits_await(vfs, parent, file);
}

static bool is_bad_index(int rc)
{
    return rc == -ERANGE || rc == -EINVAL;
}

/*
 * The kernel answers a new node for a name that it knows with a second lookup, which would measure
 * the view again. So a thread gets its last node back, unless that was opened.
 */
static int give_view(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                     const struct entry *entry, struct node_info *out_info)
{
    int rc = 0;
    vfs_lock(vfs);
    struct node *node = node_find_unopened_view(vfs, parent, leaf, thread);
    if (node)
        node_retain(node)->entry = *entry;
    else
        rc = node_new(vfs, parent, leaf, NODE_VIEW, parent->view, entry, &node);
    if (rc == 0) {
        node->is_private = true;
        node_note_lookup(node, thread, out_info);
    }
    vfs_unlock(vfs);
    return rc;
}

int views_look_up(struct vfs *vfs, pid_t thread, struct node *parent, const char *leaf,
                  struct node_info *out_info)
{
    struct entry entry;
    await_saves(vfs, parent, leaf);
    int rc = report_failure(vfs, parent, leaf, find_view(vfs, parent, leaf, &entry));
    if (rc != 0)
        return is_bad_index(rc) ? -ENOENT : rc;
    if (entry.folder)
        return lookup_give(vfs, 0, parent, leaf, &entry, 0, out_info);
    return give_view(vfs, thread, parent, leaf, &entry, out_info);
}

bool views_cover(struct vfs *vfs, const struct node *node)
{
    struct entry entry;
    return find_view(vfs, node, NULL, &entry) == 0;
}

int views_locate_tensor(struct site *site)
{
    struct view_name name;
    if (!view_name_parse(site->path.data, &name))
        return -EPERM;
    text_truncate(&site->path, name.stem_size);
    text_add_string(&site->path, NAME_SUFFIX);
    struct entry entry;
    int rc = text_status(&site->path);
    if (rc == 0)
        rc = provider_stat(site->provider, site->path.data, &entry);
    return rc == -ENOENT ? -EPERM : rc;
}

int views_check_new(struct vfs *vfs, struct node *parent, const char *leaf)
{
    struct view_name name;
    if (vfs->config.views.off || !view_name_parse(leaf, &name) || !name.index)
        return 0;
    struct entry entry;
    /* The lookup before this has reported an index that does not fit. */
    if (is_bad_index(find_view(vfs, parent, leaf, &entry)))
        return -EINVAL;
    return refuse(vfs, parent, leaf,
                  error_set(ENOENT, "found no tensor %.*s, expected one to write a slice of",
                            (int)name.stem_size, leaf));
}

void views_advise(struct vfs *vfs, const struct node *node, const void *bytes, size_t size)
{
    if (vfs->config.views.off || classify_bytes(bytes, size) != BYTES_TEXT)
        return;
    vfs_lock(vfs);
    const char *leaf = node->leaf->text;
    if (path_is_tensor(leaf))
        error_record("%s; numbers as text go to %.*s.txt", npyfs_last_error(),
                     (int)(strlen(leaf) - strlen(NAME_SUFFIX)), leaf);
    vfs_unlock(vfs);
}

bool views_will_open(struct vfs *vfs, const struct node *node, int flags)
{
    if (node->kind != NODE_VIEW)
        return false;
    if (!flags_write(flags))
        return true;
    struct view_name name = {0};
    vfs_lock(vfs);
    bool blank = node_is_blank(node);
    view_name_parse(node->leaf->text, &name);
    vfs_unlock(vfs);
    bool updates = (flags & (O_ACCMODE | O_TRUNC | O_APPEND)) == O_RDWR;
    return name.index || updates || !blank;
}

static void report_notice(struct vfs *vfs, const struct node *node, const char *notice)
{
    for (const char *end; notice && (end = strchr(notice, '\n')); notice = end + 1) {
        error_record("%.*s", (int)(end - notice), notice);
        refuse(vfs, node, NULL, 0);
    }
}

/* The view of a folder holds all below it, and the lookup has awaited the saves of one name. */
static void await_all_saves(struct vfs *vfs, const struct node *node)
{
    struct view_name name;
    vfs_lock(vfs);
    bool of_tensor = view_name_parse(node->leaf->text, &name);
    vfs_unlock(vfs);
    if (!of_tensor)
        edits_await(vfs, NULL, NULL);
}

/* The first handle of a node decides what it shows. Another comes only through /proc/PID/fd. */
static int open_version(struct vfs *vfs, const struct caller *caller, struct handle *handle)
{
    struct node *node = handle->node;
    vfs_lock(vfs);
    handle->view = node->shown_view ? view_retain(node->shown_view) : NULL;
    vfs_unlock(vfs);
    if (handle->view)
        return 0;

    struct entry entry;
    await_all_saves(vfs, node);
    int rc = reach_view(vfs, node, NULL, caller, &entry, &handle->view);
    vfs_lock(vfs);
    if (rc == 0 && node->readers == 1) {
        node->entry = entry;
        node->shown_view = view_retain(handle->view);
    }
    vfs_unlock(vfs);
    if (rc == 0 && handle->view)
        report_notice(vfs, node, handle->view->notice);
    return rc;
}

int views_open(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
               struct handle **out_handle)
{
    struct handle *handle;
    int rc = handle_new(caller, flags, &handle);
    if (rc < 0)
        return rc;
    vfs_lock(vfs);
    if (node->kind == NODE_VIEW) {
        handle->node = node_retain(node);
        node->readers++;
        node->looked_up_by = 0;
    }
    vfs_unlock(vfs);

    if (!handle->node)
        rc = -ESTALE;
    else if (handle->writer)
        rc = feeder_open(vfs, handle);
    else
        rc = report_failure(vfs, node, NULL, open_version(vfs, caller, handle));
    if (rc < 0)
        handle_drop(vfs, handle);
    *out_handle = rc < 0 ? NULL : handle;
    return rc == -ERANGE ? -ENOENT : rc;
}

bool vfs_size_is_unknown(struct vfs *vfs, const struct node *node)
{
    if (node->kind != NODE_VIEW)
        return false;
    vfs_lock(vfs);
    const struct view *view = node->shown_view;
    bool unknown = view && view->size == VIEW_SIZE_UNKNOWN;
    vfs_unlock(vfs);
    return unknown;
}

enum caching views_caching(const struct handle *handle)
{
    if (handle->writer)
        return handle_is_write_only(handle) ? CACHE_NEVER : CACHE_UNSAFE;
    /* The page cache would end every read at the size that the kernel was told, which is 0. */
    return handle->view->size == VIEW_SIZE_UNKNOWN ? CACHE_NEVER : CACHE_AVOID;
}

void views_close(struct vfs *vfs, struct handle *handle)
{
    struct view *shown = NULL;
    vfs_lock(vfs);
    if (--handle->node->readers == 0) {
        shown = handle->node->shown_view;
        handle->node->shown_view = NULL;
    }
    vfs_unlock(vfs);
    view_release(shown);
    view_release(handle->view);
}

int views_read(struct handle *handle, uint64_t offset, size_t size, void *scratch,
               deliver_fn *deliver, void *context)
{
    /* The release can come before the delivery has returned. */
    struct view *view = view_retain(handle->view);
    struct iovec parts[VIEW_MAX_PARTS];
    int count = view_point(view, offset, size, scratch, parts);
    if (count >= 0)
        deliver(context, parts, count);
    if (count > 0)
        view_prepare(view, offset + size, size);
    view_release(view);
    return count < 0 ? count : 0;
}

struct view_listing {
    npyfs_provider *provider;
    unsigned listed;
    entry_fn *visit;
    void *context;
};

/* Visits a tensor's view, unless its name is too long or a real entry has that. */
static int visit_view(const struct view_listing *listing, const char *path, const char *ending)
{
    struct text view = {0};
    struct entry entry;
    text_add(&view, path, strlen(path) - strlen(NAME_SUFFIX));
    text_add_format(&view, ".%s", ending);
    int rc = text_status(&view);
    if (rc == 0 && strlen(path_leaf(view.data)) <= NAME_MAX &&
        provider_stat(listing->provider, view.data, &entry) == -ENOENT)
        rc = listing->visit(listing->context, view.data, NULL, &(struct entry){0});
    text_deinit(&view);
    return rc;
}

static int visit_with_views(void *context, const char *path, const char *name,
                            const struct entry *entry)
{
    const struct view_listing *listing = context;
    int rc = listing->visit(listing->context, path, name, entry);
    bool tensor = !entry->folder && entry->array_count == 1 && path_is_tensor(path);
    for (size_t i = 0; rc == 0 && tensor && view_kinds[i]; i++)
        if (listing->listed >> i & 1)
            rc = visit_view(listing, path, view_kinds[i]->ending);
    return rc;
}

int views_list(struct vfs *vfs, const struct site *folder, entry_fn *visit, void *context)
{
    const struct view_options *options = &vfs->config.views;
    const char *path = folder->path.data;
    struct view_listing listing = {folder->provider, options->off ? 0 : options->listed, visit,
                                   context};
    int rc = provider_list(folder->provider, path, false, visit_with_views, &listing);
    /* A folder that holds only views lists nothing. */
    struct entry entry;
    if (rc == -ENOENT && !options->off &&
        view_stat(folder->provider, path, folder->view, &entry) == 0 && entry.folder)
        return 0;
    return rc;
}
