/*
 * A commit to an overlay is one commit to its arena: first the copying up of whatever the changes
 * involve, then the changes as they came. A mark is made exclusively, so of two processes that take
 * one entry the later fails, and plans again.
 */
#include "base/grow.h"
#include "compose/overlay_inside.h"
#include "provider/name.h"
#include "provider/tree.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <stdlib.h>
#include <string.h>

#define SET_ALL (SET_MODE | SET_UID | SET_GID | SET_ATIME | SET_MTIME | SET_TAG)

/* What the plan has done about a path. */
enum {
    PATH_SETTLED = 1 << 0, /* it is taken, by now or by this plan, or the store has none */
    PATH_TAKING = 1 << 1,  /* by this plan */
    PATH_CHANGED = 1 << 2, /* one of the caller's changes has replaced or removed its file */
};

/* What a change that the plan made up points to. */
struct holding {
    struct holding *next;
    npyfs_tensor *tensor;
    char *name;
    char path[];
};

struct plan {
    const struct overlay *overlay;
    struct change *changes;
    size_t count, capacity;
    struct holding *holdings;
    struct tree paths;
    size_t taken_count;
    bool renamed;
    /* It rests on a stamp that the caller did not ask for. */
    bool guarded;
};

/* Makes the change point to copies of its strings, and to `tensor`, which it retains, if any. */
static int hold(struct plan *plan, struct change *change, npyfs_tensor *tensor)
{
    size_t size = strlen(change->path) + 1;
    struct holding *holding = calloc(1, sizeof *holding + size);
    if (!holding)
        return error_no_memory();
    holding->next = plan->holdings;
    plan->holdings = holding;
    change->path = memcpy(holding->path, change->path, size);
    if (tensor) {
        holding->tensor = npyfs_tensor_retain(tensor);
        change->tensors = &holding->tensor;
        change->tensor_count = 1;
    }
    if (change->name && !(change->name = holding->name = strdup(change->name)))
        return error_no_memory();
    return 0;
}

static int add(struct plan *plan, struct change change, npyfs_tensor *tensor)
{
    int rc = grow(&plan->changes, &plan->capacity, plan->count + 1);
    if (rc == 0 && (rc = hold(plan, &change, tensor)) == 0)
        plan->changes[plan->count++] = change;
    return rc;
}

static int note(struct plan *plan, const char *path, uint32_t what)
{
    uint32_t node;
    int rc = tree_insert(&plan->paths, path, &node);
    if (rc == 0)
        plan->paths.nodes[node].value |= what;
    return rc;
}

static int make_link(const char *path, npyfs_tensor **out_link)
{
    struct layout layout;
    int64_t size = (int64_t)strlen(path);
    int rc = layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &size, false);
    if (rc == 0 && (rc = tensor_new(&layout, out_link)) == 0)
        memcpy((*out_link)->data, path, layout.bytes);
    return rc;
}

/* Takes one entry, whose folder is taken. A file that is `doomed` needs only its attributes. */
static int take_one(struct plan *plan, const char *path, const char *name, bool doomed)
{
    if (tree_value(&plan->paths, path) & PATH_SETTLED)
        return 0;
    struct entry entry;
    int rc = overlay_find_untaken(plan->overlay, path, &entry);
    if (rc <= 0)
        return rc < 0 ? rc : note(plan, path, PATH_SETTLED);

    char *mark;
    npyfs_tensor *link = NULL;
    struct change change = {.kind = entry.folder ? CHANGE_MAKE_FOLDER : CHANGE_PUT,
                            .flags = CHANGE_EXCLUSIVE};
    rc = path_join(OVERLAY_MARKS, path, &mark);
    change.path = mark;
    if (rc == 0)
        rc = add(plan, change, NULL);
    free(mark);
    if (rc == 0 && !entry.folder && !doomed)
        rc = make_link(path, &link);

    change.path = path;
    change.name = name;
    change.set = SET_ALL;
    change.attributes = entry.attributes;
    change.attributes.tag = link ? OVERLAY_TAG_LINK : 0;
    if (rc == 0)
        rc = add(plan, change, link);
    npyfs_tensor_release(link);
    plan->taken_count++;
    return rc < 0 ? rc : note(plan, path, PATH_SETTLED | PATH_TAKING);
}

struct name_search {
    const char *path;
    char *name;
};

static int match_name(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)entry;
    struct name_search *search = context;
    if (!name || strcmp(path, search->path) != 0)
        return 0;
    search->name = strdup(name);
    return search->name ? 1 : error_no_memory();
}

/* Takes an entry and the folders that it is in. */
static int take(struct plan *plan, const char *path, bool doomed)
{
    char *folder = strdup(path);
    if (!folder)
        return error_no_memory();
    int rc = 0;
    for (char *slash = folder; rc == 0 && (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        rc = take_one(plan, folder, NULL, false);
    }
    /* Only a listing tells the name of a file whose path was cut. */
    struct name_search search = {path, NULL};
    struct entry entry;
    folder[path_parent_size(path)] = '\0';
    if (rc == 0 && strstr(path, "%~") && overlay_find_untaken(plan->overlay, path, &entry) > 0)
        rc = provider_list(plan->overlay->store, folder, false, match_name, &search);
    if (rc >= 0)
        rc = take_one(plan, path, search.name, doomed);
    free(search.name);
    free(folder);
    return rc;
}

static int take_each(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)entry;
    return take_one(context, path, name, false);
}

/* Takes what the store has in a folder, so that the arena sees all that is there. */
static int take_inside(struct plan *plan, const char *folder, bool deep)
{
    int rc = provider_list(plan->overlay->store, folder, deep, take_each, plan);
    return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
}

/*
 * Opens the file at `path` as it is before the commit, or gives NULL. `out_stamp` is what it will
 * have in the arena, where that is known; else 0, as the mark vouches for it.
 */
static int open_before(const struct plan *plan, const char *path, uint64_t *out_stamp,
                       struct content **out_content)
{
    *out_stamp = 0;
    int rc = tree_value(&plan->paths, path) & PATH_TAKING
                 ? provider_open(plan->overlay->store, path, out_content)
                 : overlay_open_taken(plan->overlay, path, out_stamp, out_content);
    if (rc == 0 && *out_stamp == 0)
        (*out_content)->entry = overlay_lift(&(*out_content)->entry);
    return rc == -ENOENT || rc == -EISDIR ? 0 : rc;
}

/* The arena does not know the stamps of the store's files. */
static int translate_stamp(struct plan *plan, struct change *change)
{
    if (!(change->expected_stamp & OVERLAY_STORE_STAMP))
        return 0;
    struct content *content;
    uint64_t stamp;
    int rc = open_before(plan, change->path, &stamp, &content);
    if (rc == 0 && (!content || content->entry.stamp != change->expected_stamp ||
                    tree_value(&plan->paths, change->path) & PATH_CHANGED))
        rc = error_set(ESTALE, "%s was replaced meanwhile", change->path);
    content_release(content);
    change->expected_stamp = stamp;
    return rc;
}

/* Gives `tensor` in the type of the file at `path`, if that is what saving it there means. */
static int round_for(const struct plan *plan, const char *path, npyfs_tensor *tensor,
                     npyfs_tensor **out_rounded)
{
    *out_rounded = NULL;
    /* A file that the commit has already removed or replaced has no type to keep. */
    if (tensor->layout.dtype->id != DTYPE_FLOAT32 || tree_value(&plan->paths, path) & PATH_CHANGED)
        return 0;
    struct content *content;
    npyfs_tensor *old = NULL;
    uint64_t stamp;
    int rc = open_before(plan, path, &stamp, &content);
    if (content && content->entry.array_count == 1)
        rc = content->ops->array(content, 0, &old);
    if (old && narrow_kernel(old->layout.dtype->id) &&
        convert_check(&tensor->layout, &old->layout) == 0)
        rc = convert_tensor(tensor, &old->layout, out_rounded);
    npyfs_tensor_release(old);
    content_release(content);
    return rc;
}

static int plan_put(struct plan *plan, struct change *change)
{
    change->set |= SET_TAG;
    npyfs_tensor *rounded = NULL;
    int rc = 0;
    if (change->tensor_count == 1)
        rc = round_for(plan, change->path, change->tensors[0], &rounded);
    if (rounded)
        rc = hold(plan, change, rounded);
    npyfs_tensor_release(rounded);
    return rc;
}

/*
 * Readies the file that a change starts from: with no `target`, makes a link a real file; with one,
 * rounds the file for it.
 */
static int rewrite_first(struct plan *plan, struct change *change, const char *target)
{
    struct content *content;
    npyfs_tensor *tensor = NULL, *rewritten = NULL;
    struct change put = {.kind = CHANGE_PUT, .path = change->path, .set = SET_ALL};
    int rc = open_before(plan, change->path, &put.expected_stamp, &content);
    if (!content)
        return rc;
    if (change->expected_stamp && change->expected_stamp != put.expected_stamp)
        rc = error_set(ESTALE, "%s was replaced meanwhile", change->path);
    plan->guarded |= !change->expected_stamp;
    change->expected_stamp = put.expected_stamp;

    bool stored = content->entry.stamp & OVERLAY_STORE_STAMP;
    if (rc == 0 && content->entry.array_count == 1 && (target || stored))
        rc = content->ops->array(content, 0, &tensor);
    if (tensor && target)
        rc = round_for(plan, target, tensor, &rewritten);
    else if (tensor)
        rewritten = npyfs_tensor_retain(tensor);
    if (rewritten) {
        put.attributes = content->entry.attributes;
        change->expected_stamp = 0;
        rc = add(plan, put, rewritten);
    }
    npyfs_tensor_release(rewritten);
    npyfs_tensor_release(tensor);
    content_release(content);
    return rc;
}

static int plan_append(struct plan *plan, struct change *change, bool first)
{
    if (plan->renamed)
        return error_set(ENOTSUP, "an overlay cannot append after a rename in one commit");
    return first ? rewrite_first(plan, change, NULL) : 0;
}

static int plan_rename(struct plan *plan, struct change *change, bool first)
{
    bool exchange = change->flags & CHANGE_EXCHANGE;
    int rc = take(plan, change->target, false);
    if (rc == 0)
        rc = take_inside(plan, change->path, true);
    if (rc == 0)
        rc = take_inside(plan, change->target, exchange);
    /* Renaming a temporary file into place is how many programs save. */
    if (rc == 0 && first && !plan->renamed && !exchange && !path_is_tensor(change->path))
        rc = rewrite_first(plan, change, change->target);
    plan->renamed = true;
    return rc < 0 ? rc : note(plan, change->target, PATH_CHANGED);
}

static int plan_change(struct plan *plan, struct change *change)
{
    npyfs_provider *overlay = (npyfs_provider *)&plan->overlay->provider;
    enum change_kind kind = change->kind;
    change->set &= ~(unsigned)SET_TAG;
    change->attributes.tag = 0;
    int rc = provider_writable(overlay, change->path);
    if (rc == 0 && kind == CHANGE_RENAME)
        rc = provider_writable(overlay, change->target);
    if (rc == 0)
        rc = take(plan, change->path, kind == CHANGE_PUT || kind == CHANGE_REMOVE_FILE);
    if (rc == 0)
        rc = translate_stamp(plan, change);
    if (rc < 0)
        return rc;

    bool first = !(tree_value(&plan->paths, change->path) & PATH_CHANGED);
    switch (kind) {
    case CHANGE_PUT:
        rc = plan_put(plan, change);
        break;
    case CHANGE_APPEND:
        rc = plan_append(plan, change, first);
        break;
    case CHANGE_RENAME:
        rc = plan_rename(plan, change, first);
        break;
    case CHANGE_REMOVE_FILE:
        break;
    case CHANGE_REMOVE_FOLDER:
        return take_inside(plan, change->path, false);
    default:
        return 0;
    }
    return rc < 0 ? rc : note(plan, change->path, PATH_CHANGED);
}

static int make_plan(struct plan *plan, const struct change *changes, size_t count)
{
    struct change *passed = calloc(count + 1, sizeof *passed);
    if (!passed)
        return error_no_memory();
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        passed[i] = changes[i];
        rc = plan_change(plan, &passed[i]);
    }
    if (rc == 0)
        rc = grow(&plan->changes, &plan->capacity, plan->count + count);
    for (size_t i = 0; rc == 0 && i < count; i++)
        plan->changes[plan->count++] = passed[i];
    free(passed);
    return rc;
}

static void plan_deinit(struct plan *plan)
{
    for (struct holding *holding = plan->holdings, *next; holding; holding = next) {
        next = holding->next;
        npyfs_tensor_release(holding->tensor);
        free(holding->name);
        free(holding);
    }
    free(plan->changes);
    tree_deinit(&plan->paths);
}

static void give_results(const struct plan *plan, struct change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct change *change = &changes[i];
        change->result = plan->changes[plan->count - count + i].result;
        /* The commit is made. If its link is gone already, so is any use for the result. */
        if (is_link(&change->result))
            overlay_follow(plan->overlay,
                           change->kind == CHANGE_RENAME ? change->target : change->path,
                           &change->result);
    }
}

int overlay_commit(npyfs_provider *provider, struct change *changes, size_t count,
                   uint64_t *out_version)
{
    int rc = 0;
    size_t taken_before = SIZE_MAX;
    bool again = true;
    for (int attempt = 0; again && attempt < PROVIDER_MAX_ATTEMPTS; attempt++) {
        struct plan plan = {.overlay = overlay_of(provider)};
        rc = make_plan(&plan, changes, count);
        again = rc == 0;
        if (rc == 0)
            rc = provider_commit(plan.overlay->arena, plan.changes, plan.count, out_version);
        if (rc == 0)
            give_results(&plan, changes, count);
        /* If a plan with as much to take failed alike, -EEXIST is about the caller's changes. */
        again &= (rc == -EEXIST && plan.taken_count > 0 && plan.taken_count < taken_before) ||
                 (rc == -ESTALE && plan.guarded);
        taken_before = plan.taken_count;
        plan_deinit(&plan);
    }
    return rc;
}
