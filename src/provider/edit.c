#include "provider/edit.h"

#include "base/grow.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A file of several arrays, some of which are edited. */
struct bundle {
    const struct place *place;
    const char *array_name; /* of any one of them */
    struct content *content;
    /* What becomes of each array; NULL if it is removed. */
    npyfs_tensor **arrays;
    /* Whether that is the file's own array, loaded and held here. */
    bool *kept;
    /* The commit also puts a tensor at the file's path. */
    bool replaced;
};

struct plan {
    npyfs_provider *provider;
    struct place *places; /* one for each edit */
    size_t place_count;
    struct change *changes;
    size_t change_count, change_capacity;
    struct bundle *bundles;
    size_t bundle_count, bundle_capacity;
    struct tree bundle_paths; /* to their numbers, from 1 */
    char **strings;           /* that the changes point to */
    size_t string_count, string_capacity;
};

static int add_change(struct plan *plan, struct change change)
{
    int rc = grow(&plan->changes, &plan->change_capacity, plan->change_count + 1);
    if (rc == 0)
        plan->changes[plan->change_count++] = change;
    return rc;
}

/* Hands the text's string to the plan. */
static int keep_string(struct plan *plan, struct text *text, const char **out_string)
{
    int rc = grow(&plan->strings, &plan->string_capacity, plan->string_count + 1);
    if (rc == 0)
        rc = text_finish(text, &plan->strings[plan->string_count]);
    text_deinit(text);
    *out_string = rc == 0 ? plan->strings[plan->string_count++] : NULL;
    return rc;
}

static int changed_meanwhile(const char *name)
{
    return error_set(ESTALE, "tensor %s: another writer kept changing it", name);
}

static int open_bundle(struct plan *plan, struct bundle *bundle)
{
    const struct entry *found = &bundle->place->entry;
    int rc = provider_open(plan->provider, bundle->place->path, &bundle->content);
    if (rc == -ENOENT || rc == -EISDIR || (rc == 0 && bundle->content->entry.stamp != found->stamp))
        return changed_meanwhile(bundle->array_name);
    if (rc < 0)
        return rc;
    bundle->arrays = calloc(found->array_count, sizeof(npyfs_tensor *));
    bundle->kept = malloc(found->array_count * sizeof *bundle->kept);
    if (!bundle->arrays || !bundle->kept)
        return error_no_memory();
    for (uint64_t i = 0; i < found->array_count; i++)
        bundle->kept[i] = true;
    return 0;
}

static int edit_bundle(struct plan *plan, const struct tensor_edit *edit, const struct place *place)
{
    uint32_t node;
    int rc = tree_insert(&plan->bundle_paths, place->path, &node);
    if (rc == 0)
        rc = grow(&plan->bundles, &plan->bundle_capacity, plan->bundle_count + 1);
    if (rc < 0)
        return rc;
    uint32_t *number = &plan->bundle_paths.nodes[node].value;
    if (*number == 0) {
        plan->bundles[plan->bundle_count] =
            (struct bundle){.place = place, .array_name = edit->name};
        *number = (uint32_t)++plan->bundle_count;
        rc = open_bundle(plan, &plan->bundles[*number - 1]);
        if (rc < 0)
            return rc;
    }
    struct bundle *bundle = &plan->bundles[*number - 1];
    uint64_t stamp = bundle->content->entry.stamp;
    if (place->entry.stamp != stamp || (edit->expected_stamp && edit->expected_stamp != stamp))
        return changed_meanwhile(edit->name);
    bundle->arrays[place->index] = edit->tensor;
    bundle->kept[place->index] = false;
    return 0;
}

/* Gives one array a file of its own, under the name that it has now. */
static int split_off(struct plan *plan, struct bundle *bundle, const char *file_name, size_t index)
{
    struct change change = {.kind = CHANGE_PUT,
                            .flags = CHANGE_PARENTS | CHANGE_EXCLUSIVE,
                            .tensors = &bundle->arrays[index],
                            .tensor_count = 1,
                            .set = SET_MODE | SET_UID | SET_GID,
                            .attributes = bundle->content->entry.attributes};
    struct text name = {0}, path = {0};
    text_add_format(&name, "%s/%zu", file_name, index);
    int rc = keep_string(plan, &name, &change.name);
    int cut = rc < 0 ? rc : name_to_path(change.name, &path);
    rc = cut < 0 ? cut : keep_string(plan, &path, &change.path);
    text_deinit(&path);
    if (cut == 0)
        change.name = NULL;
    return rc < 0 ? rc : add_change(plan, change);
}

static int plan_bundle(struct plan *plan, struct bundle *bundle)
{
    struct content *content = bundle->content;
    size_t count = content->entry.array_count, left = 0, leading = 0;
    for (size_t i = 0; i < count; i++) {
        int rc = bundle->kept[i] && !bundle->replaced
                     ? content->ops->array(content, i, &bundle->arrays[i])
                     : 0;
        if (rc < 0)
            return rc;
        left += bundle->arrays[i] != NULL;
        leading += left == i + 1;
    }

    struct change change = {.path = bundle->place->path, .expected_stamp = content->entry.stamp};
    struct text name = {0};
    text_add(&name, bundle->array_name, path_parent_size(bundle->array_name));
    const char *file_name;
    int rc = keep_string(plan, &name, &file_name);
    if (rc == 0 && left > 1 && left == leading && !bundle->replaced) {
        change.kind = CHANGE_PUT;
        change.name = bundle->place->cut ? file_name : NULL;
        change.tensors = bundle->arrays;
        change.tensor_count = left;
        return add_change(plan, change);
    }
    for (size_t i = 0; rc == 0 && i < count; i++)
        if (bundle->arrays[i])
            rc = split_off(plan, bundle, file_name, i);
    change.kind = CHANGE_REMOVE_FILE;
    change.flags = CHANGE_PARENTS;
    return rc < 0 ? rc : add_change(plan, change);
}

static int plan_file(struct plan *plan, const struct tensor_edit *edit, const struct place *place)
{
    struct change change = {.path = place->path, .expected_stamp = edit->expected_stamp};
    if (edit->metadata) {
        change = (struct change){.kind = CHANGE_METADATA, .path = "", .metadata = edit->metadata};
    } else if (edit->touch) {
        change.kind = CHANGE_TOUCH;
    } else if (edit->tensor) {
        change.kind = CHANGE_PUT;
        change.flags = CHANGE_PARENTS;
        change.name = place->cut ? edit->name : NULL;
        change.tensors = &edit->tensor;
        change.tensor_count = 1;
    } else {
        /* What is at the path of a missing name is no tensor, and has to stay. */
        struct entry other;
        if (!place->exists && provider_stat(plan->provider, place->path, &other) == 0 &&
            (other.folder || other.array_count != 1))
            return 0;
        change.kind = CHANGE_REMOVE_FILE;
        change.flags = CHANGE_PARENTS | CHANGE_LENIENT;
    }
    return add_change(plan, change);
}

static bool in_bundle(const struct place *place)
{
    return place->exists && place->entry.array_count > 1;
}

static int make_plan(struct plan *plan, const struct tensor_edit *edits, size_t count)
{
    int rc = 0;
    plan->places = calloc(count + 1, sizeof *plan->places);
    if (!plan->places)
        return error_no_memory();
    plan->place_count = count;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct place *place = &plan->places[i];
        if (edits[i].metadata)
            continue;
        rc = edits[i].tensor ? provider_find_target(plan->provider, edits[i].name, place)
                             : provider_find(plan->provider, edits[i].name, place);
        if (rc == 0 && in_bundle(place))
            rc = edit_bundle(plan, &edits[i], place);
    }
    for (size_t i = 0; rc == 0 && plan->bundle_count > 0 && i < count; i++) {
        const char *path = plan->places[i].path;
        uint32_t number = edits[i].tensor ? tree_value(&plan->bundle_paths, path) : 0;
        if (number && !in_bundle(&plan->places[i]))
            plan->bundles[number - 1].replaced = true;
    }
    for (size_t i = 0; rc == 0 && i < plan->bundle_count; i++)
        rc = plan_bundle(plan, &plan->bundles[i]);
    for (size_t i = 0; rc == 0 && i < count; i++)
        if (!in_bundle(&plan->places[i]))
            rc = plan_file(plan, &edits[i], &plan->places[i]);
    return rc;
}

static void close_bundle(struct bundle *bundle)
{
    for (size_t i = 0; bundle->arrays && bundle->kept && i < bundle->content->entry.array_count;
         i++)
        if (bundle->kept[i])
            npyfs_tensor_release(bundle->arrays[i]);
    free(bundle->arrays);
    free(bundle->kept);
    content_release(bundle->content);
}

static void plan_deinit(struct plan *plan)
{
    for (size_t i = 0; i < plan->bundle_count; i++)
        close_bundle(&plan->bundles[i]);
    for (size_t i = 0; i < plan->place_count; i++)
        free(plan->places[i].path);
    for (size_t i = 0; i < plan->string_count; i++)
        free(plan->strings[i]);
    free(plan->bundles);
    free(plan->places);
    free(plan->strings);
    free(plan->changes);
    tree_deinit(&plan->bundle_paths);
}

int edit_commit(npyfs_provider *provider, const struct tensor_edit *edits, size_t count,
                uint64_t *out_version)
{
    /* Edits that depend on old values have to be made anew, which is for the caller to do. */
    int attempts = PROVIDER_MAX_ATTEMPTS;
    for (size_t i = 0; i < count; i++)
        if (edits[i].expected_stamp)
            attempts = 1;

    int rc;
    do {
        struct plan plan = {.provider = provider};
        rc = make_plan(&plan, edits, count);
        if (rc == 0)
            rc = provider_commit(provider, plan.changes, plan.change_count, out_version);
        plan_deinit(&plan);
    } while (rc == -ESTALE && --attempts > 0);
    return rc;
}

int edit_allocate(npyfs_provider *provider, const char *name, const struct layout *layout,
                  npyfs_tensor **out_draft)
{
    *out_draft = NULL;
    struct text path = {0};
    int rc = name_to_path(name, &path);
    if (rc >= 0)
        rc = provider_allocate(provider, path.data, layout, out_draft);
    text_deinit(&path);
    return rc < 0 ? error_prefix(rc, "tensor %s", name) : 0;
}
