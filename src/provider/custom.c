/*
 * Providers that a program brings. They have only names, so folders are worked out from a listing,
 * whose entries carry no sizes: those would take a load of every tensor.
 */
#include "base/grow.h"
#include "base/util.h"
#include "provider/lock.h"
#include "provider/name.h"
#include "provider/provider.h"
#include "provider/tree.h"

#include <stdlib.h>
#include <string.h>

struct custom {
    npyfs_provider provider;
    npyfs_provider_ops ops;
    void *self;
    /* Held through a commit. Each one changes the stamp of every file. */
    struct lock lock;
    uint64_t version;
};

/* The names that a provider had at one time. */
struct roll {
    /* A file's value is the number of its item, from 1. */
    struct tree paths;
    struct roll_item {
        char *name;
        npyfs_tensor *tensor; /* only in a frozen provider */
    } * items;
    size_t count, capacity;
    struct text path;
    int status;
};

static struct custom *custom_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct custom, provider);
}

/* The program's functions have no way to leave a message. */
static int outcome(int rc, const char *what, const char *name)
{
    if (rc == 0)
        return 0;
    errno = rc < 0 && rc > -4096 ? -rc : EIO;
    return error_from_errno("the program's provider failed to %s%s", what, name);
}

static int roll_add(void *context, const char *name)
{
    struct roll *roll = context;
    uint32_t node = 0;
    text_truncate(&roll->path, 0);
    int rc = roll->status < 0 ? roll->status : name_to_path(name, &roll->path);
    if (rc >= 0)
        rc = tree_insert(&roll->paths, roll->path.data, &node);
    if (rc == 0)
        rc = grow(&roll->items, &roll->capacity, roll->count + 1);
    if (rc == 0 && roll->paths.nodes[node].value == 0) {
        roll->items[roll->count] = (struct roll_item){.name = strdup(name)};
        if (roll->items[roll->count].name)
            roll->paths.nodes[node].value = (uint32_t)++roll->count;
        else
            rc = error_no_memory();
    }
    return roll->status = rc;
}

static int roll_take(struct roll *roll, const struct custom *custom)
{
    *roll = (struct roll){0};
    int rc = custom->ops.list(custom->self, roll_add, roll);
    return roll->status < 0 ? roll->status : outcome(rc, "list", "");
}

static void roll_deinit(struct roll *roll)
{
    for (size_t i = 0; i < roll->count; i++) {
        free(roll->items[i].name);
        npyfs_tensor_release(roll->items[i].tensor);
    }
    free(roll->items);
    tree_deinit(&roll->paths);
    text_deinit(&roll->path);
}

static int name_at(const struct custom *custom, const char *path, const char *kept, char **out_name)
{
    struct roll roll = {0};
    int rc = 0;
    if (!kept && strstr(path, "%~") && (rc = roll_take(&roll, custom)) == 0) {
        uint32_t number = tree_value(&roll.paths, path);
        kept = number ? roll.items[number - 1].name : NULL;
    }
    struct text name = {0};
    if (rc == 0)
        rc = name_restore(path, kept, &name);
    roll_deinit(&roll);
    *out_name = name.data;
    return rc;
}

static struct entry current_entry(struct custom *custom, bool folder)
{
    lock_take(&custom->lock);
    uint64_t version = custom->version;
    lock_drop(&custom->lock);
    return (struct entry){.folder = folder,
                          .attributes.mode = folder ? 0755 : 0644,
                          .version = version,
                          .stamp = version,
                          .array_count = !folder};
}

static int load(const struct custom *custom, const char *name, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    int rc = custom->ops.load(custom->self, name, out_tensor);
    return outcome(rc == 0 && !*out_tensor ? -EIO : rc, "load ", name);
}

static int find_folder(const struct roll *roll, const char *path, uint32_t *out_node)
{
    if (!tree_find(&roll->paths, path, out_node))
        return error_set(ENOENT, "there is no %s", path);
    return tree_value(&roll->paths, path) ? error_set(ENOTDIR, "%s is no folder", path) : 0;
}

static int stat_folder(struct custom *custom, const char *path, struct entry *out_entry)
{
    struct roll roll = {0};
    uint32_t node;
    int rc = *path ? roll_take(&roll, custom) : 0;
    if (rc == 0)
        rc = find_folder(&roll, path, &node);
    roll_deinit(&roll);
    *out_entry = current_entry(custom, true);
    return rc;
}

static int custom_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    struct custom *custom = custom_of(provider);
    /* The stamp comes first, so that it is never newer than the tensor. */
    struct entry entry = current_entry(custom, false);
    if (!path_is_tensor(path)) {
        int rc = stat_folder(custom, path, &entry);
        return rc < 0 ? rc : error_set(EISDIR, "%s is a folder", path);
    }
    char *name;
    npyfs_tensor *tensor = NULL;
    int rc = name_at(custom, path, NULL, &name);
    if (rc == 0 && (rc = load(custom, name, &tensor)) == 0) {
        entry_measure(&entry, tensor);
        rc = content_new(&entry, tensor, out_content);
        npyfs_tensor_release(tensor);
    }
    free(name);
    return rc;
}

static int custom_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    if (!path_is_tensor(path))
        return stat_folder(custom_of(provider), path, out_entry);
    struct content *content = NULL;
    int rc = custom_open(provider, path, &content);
    if (content)
        *out_entry = content->entry;
    content_release(content);
    return rc;
}

struct listing {
    struct roll roll;
    struct entry file, folder;
    entry_fn *visit;
    void *context;
};

static int visit_node(void *context, const char *path, uint32_t number)
{
    const struct listing *listing = context;
    if (number == 0)
        return listing->visit(listing->context, path, NULL, &listing->folder);
    return listing->visit(listing->context, path, listing->roll.items[number - 1].name,
                          &listing->file);
}

static int custom_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                       void *context)
{
    struct custom *custom = custom_of(provider);
    struct listing listing = {.file = current_entry(custom, false),
                              .folder = current_entry(custom, true),
                              .visit = visit,
                              .context = context};
    uint32_t node;
    lock_take(&custom->lock);
    int rc = roll_take(&listing.roll, custom);
    lock_drop(&custom->lock);
    if (rc == 0)
        rc = find_folder(&listing.roll, folder, &node);
    if (rc == 0)
        rc = tree_walk(&listing.roll.paths, node, deep, visit_node, &listing);
    roll_deinit(&listing.roll);
    return rc;
}

static int frozen_list(void *self, npyfs_visit_fn *visit, void *context)
{
    const struct roll *roll = self;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < roll->count; i++)
        rc = visit(context, roll->items[i].name);
    return rc;
}

static int frozen_load(void *self, const char *name, npyfs_tensor **out_tensor)
{
    const struct roll *roll = self;
    struct text path = {0};
    int rc = name_to_path(name, &path);
    uint32_t number = rc < 0 ? 0 : tree_value(&roll->paths, path.data);
    text_deinit(&path);
    if (number == 0)
        return rc < 0 ? rc : -ENOENT;
    *out_tensor = npyfs_tensor_retain(roll->items[number - 1].tensor);
    return 0;
}

static void frozen_destroy(void *self)
{
    roll_deinit(self);
    free(self);
}

static int custom_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    static const npyfs_provider_ops ops = {.struct_size = sizeof ops,
                                           .list = frozen_list,
                                           .load = frozen_load,
                                           .destroy = frozen_destroy};
    struct custom *custom = custom_of(provider);
    struct roll *roll = malloc(sizeof *roll);
    if (!roll)
        return error_no_memory();
    lock_take(&custom->lock);
    int rc = roll_take(roll, custom);
    for (size_t i = 0; rc == 0 && i < roll->count; i++)
        rc = load(custom, roll->items[i].name, &roll->items[i].tensor);
    lock_drop(&custom->lock);
    if (rc == 0)
        rc = npyfs_provider_new(&ops, roll, out_frozen);
    if (rc < 0)
        frozen_destroy(roll);
    return rc;
}

static int custom_notify(npyfs_provider *provider, npyfs_event event)
{
    const struct custom *custom = custom_of(provider);
    return outcome(custom->ops.notify ? custom->ops.notify(custom->self, event) : 0, "notify", "");
}

static int custom_writable(npyfs_provider *provider, const char *path)
{
    (void)path;
    if (!custom_of(provider)->ops.commit)
        return error_set(EROFS, "the program's provider is read-only");
    return 0;
}

static int custom_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                           npyfs_tensor **out_draft)
{
    int rc = custom_writable(provider, path);
    return rc < 0 ? rc : tensor_new(layout, out_draft);
}

/* The program may keep the tensor, so it gets a copy that nobody else can write. */
static int prepare(const struct custom *custom, const struct change *change, char **out_name,
                   npyfs_tensor **out_tensor)
{
    bool put = change->kind == CHANGE_PUT && change->tensor_count == 1;
    if ((!put && change->kind != CHANGE_REMOVE_FILE) || !path_is_tensor(change->path))
        return error_set(ENOTSUP, "the program's provider can only put and remove tensors");
    int rc = name_at(custom, change->path, change->name, out_name);
    if (rc < 0 || !put)
        return rc;
    npyfs_tensor *source = change->tensors[0];
    rc = tensor_new(&source->layout, out_tensor);
    if (rc < 0)
        return rc;
    (*out_tensor)->flags = 0;
    return npyfs_tensor_read(source, 0, (*out_tensor)->data, source->layout.bytes);
}

static int commit_locked(struct custom *custom, const struct change *changes, char **names,
                         npyfs_tensor **tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (changes[i].expected_stamp && changes[i].expected_stamp != custom->version)
            return error_set(ESTALE, "tensor %s was replaced meanwhile", names[i]);
        if (tensors[i])
            tensors[i]->version = custom->version + 1;
    }
    if (count == 0)
        return 0;
    int rc = custom->ops.commit(custom->self, (const char *const *)names, tensors, count);
    custom->version += rc == 0;
    return outcome(rc, "commit", "");
}

static int custom_commit(npyfs_provider *provider, struct change *changes, size_t count,
                         uint64_t *out_version)
{
    struct custom *custom = custom_of(provider);
    char **names = calloc(count + 1, sizeof *names);
    npyfs_tensor **tensors = calloc(count + 1, sizeof(npyfs_tensor *));
    int rc = names && tensors ? custom_writable(provider, "") : error_no_memory();
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = prepare(custom, &changes[i], &names[i], &tensors[i]);
    if (rc == 0) {
        lock_take(&custom->lock);
        rc = commit_locked(custom, changes, names, tensors, count);
        *out_version = custom->version;
        lock_drop(&custom->lock);
    }
    for (size_t i = 0; names && tensors && i < count; i++) {
        free(names[i]);
        npyfs_tensor_release(tensors[i]);
    }
    free(names);
    free(tensors);
    return rc;
}

static void custom_destroy(npyfs_provider *provider)
{
    struct custom *custom = custom_of(provider);
    if (custom->ops.destroy)
        custom->ops.destroy(custom->self);
    free(custom);
}

static const struct provider_ops custom_ops = {
    .stat = custom_stat,
    .open = custom_open,
    .list = custom_list,
    .freeze = custom_freeze,
    .notify = custom_notify,
    .writable = custom_writable,
    .allocate = custom_allocate,
    .commit = custom_commit,
    .destroy = custom_destroy,
};

int npyfs_provider_new(const npyfs_provider_ops *ops, void *self, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    npyfs_provider_ops known = {0};
    int rc = ops ? struct_read(ops, ops->struct_size, offsetof(npyfs_provider_ops, commit), &known,
                               sizeof known)
                 : 0;
    if (rc < 0)
        return rc;
    if (!known.list || !known.load)
        return error_set(EINVAL, "a provider needs both list and load");
    struct custom *custom = malloc(sizeof *custom);
    if (!custom)
        return error_no_memory();
    *custom = (struct custom){.ops = known, .self = self, .version = 1};
    provider_init(&custom->provider, &custom_ops);
    *out_provider = &custom->provider;
    return 0;
}
