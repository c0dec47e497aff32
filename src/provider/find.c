/* Tensors by name, over a tree of files: finding, loading and listing. */
#include "base/grow.h"
#include "provider/name.h"
#include "provider/provider.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The length of NAME in "NAME/INDEX", with INDEX as a listing spells it; else -1. */
static ptrdiff_t split_index(const char *name, uint64_t *out_index)
{
    const char *leaf = path_leaf(name);
    size_t digits = strspn(leaf, "0123456789");
    if (leaf == name || digits == 0 || digits > 18 || leaf[digits] || (*leaf == '0' && digits > 1))
        return -1;
    *out_index = strtoull(leaf, NULL, 10);
    return leaf - name - 1;
}

static bool holds(const struct entry *entry, bool several, uint64_t index)
{
    if (entry->folder)
        return false;
    return several ? entry->array_count > 1 && index < entry->array_count : entry->array_count == 1;
}

/* Makes `path` the place, and takes its string, if the file there holds what is looked for. */
static int try_path(npyfs_provider *provider, struct text *path, bool cut, bool several,
                    uint64_t index, struct place *place)
{
    struct entry entry;
    int rc = provider_stat(provider, path->data, &entry);
    if (rc < 0 || !holds(&entry, several, index))
        return rc == -ENOENT ? 0 : rc;
    free(place->path);
    *place = (struct place){path->data, cut, true, index, entry};
    *path = (struct text){0};
    return 0;
}

static int try_name(npyfs_provider *provider, const char *name, bool several, uint64_t index,
                    struct place *place)
{
    struct text own = {0}, plain = {0};
    text_add_string(&plain, name);
    text_add_string(&plain, NAME_SUFFIX);
    int cut = plain.failed ? error_no_memory() : name_to_path(name, &own);
    bool escaped = cut >= 0 && strcmp(own.data, plain.data) != 0;

    int rc = cut < 0 ? cut : try_path(provider, &own, cut, several, index, place);
    if (rc == 0 && !place->exists && escaped && path_is_valid(plain.data))
        rc = try_path(provider, &plain, false, several, index, place);
    text_deinit(&own);
    text_deinit(&plain);
    return rc;
}

static int try_array(npyfs_provider *provider, const char *name, struct place *place)
{
    uint64_t index;
    ptrdiff_t size = split_index(name, &index);
    if (size < 0)
        return 0;
    char *file = strndup(name, (size_t)size);
    if (!file)
        return error_no_memory();
    int rc = try_name(provider, file, true, index, place);
    if (rc == 0 && !place->exists && path_is_tensor(file)) {
        file[(size_t)size - strlen(NAME_SUFFIX)] = '\0';
        rc = try_name(provider, file, true, index, place);
    }
    free(file);
    return rc;
}

static int own_place(const char *name, struct place *out_place)
{
    *out_place = (struct place){0};
    struct text path = {0};
    int cut = name_to_path(name, &path);
    if (cut < 0) {
        text_deinit(&path);
        return error_prefix(cut, "tensor %s", name);
    }
    *out_place = (struct place){.path = path.data, .cut = cut};
    return 0;
}

static int search(npyfs_provider *provider, const char *name, struct place *place)
{
    int rc = try_name(provider, name, false, 0, place);
    if (rc == 0 && !place->exists)
        rc = try_array(provider, name, place);
    if (rc < 0) {
        free(place->path);
        *place = (struct place){0};
    }
    return rc;
}

int provider_find(npyfs_provider *provider, const char *name, struct place *out_place)
{
    int rc = own_place(name, out_place);
    return rc < 0 ? rc : search(provider, name, out_place);
}

int provider_find_target(npyfs_provider *provider, const char *name, struct place *out_place)
{
    int rc = own_place(name, out_place);
    if (rc < 0)
        return rc;
    uint64_t index;
    bool plain = !strstr(out_place->path, "%%") && split_index(name, &index) < 0;
    return plain ? 0 : search(provider, name, out_place);
}

/* Returns 1 with the tensor, or 0 if the file at the place does not hold it. */
static int load_at(npyfs_provider *provider, const struct place *place, struct entry *out_entry,
                   npyfs_tensor **out_tensor)
{
    struct content *content;
    int rc = provider_open(provider, place->path, &content);
    if (rc < 0)
        return rc == -ENOENT || rc == -EISDIR || rc == -ENOTDIR ? 0 : rc;
    if (holds(&content->entry, place->entry.array_count > 1, place->index)) {
        *out_entry = content->entry;
        rc = content->ops->array(content, place->index, out_tensor);
        rc = rc < 0 ? rc : 1;
    }
    content_release(content);
    return rc;
}

int provider_load(npyfs_provider *provider, const char *name, struct entry *out_entry,
                  npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct place place;
    int rc = own_place(name, &place);
    if (rc == 0)
        rc = load_at(provider, &place, out_entry, out_tensor);
    /* The name is elsewhere, or missing; or its file changed between the search and the open. */
    for (int attempt = 0; rc == 0 && attempt < PROVIDER_MAX_ATTEMPTS; attempt++) {
        free(place.path);
        rc = provider_find(provider, name, &place);
        if (rc < 0 || !place.exists)
            break;
        /* An offer that is listed but did not open was refused, and the job's reason is the error.
         */
        rc = place.entry.offered ? -ENOENT : load_at(provider, &place, out_entry, out_tensor);
    }
    free(place.path);
    if (rc == 0)
        return error_set(ENOENT, "there is no tensor %s", name);
    return rc < 0 ? rc : 0;
}

int npyfs_provider_load(npyfs_provider *provider, const char *scope, const char *key,
                        npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    char *name;
    struct entry entry;
    int rc = name_in_scope(scope, key, &name);
    if (rc == 0)
        rc = provider_load(provider, name, &entry, out_tensor);
    free(name);
    return rc;
}

int provider_freeze_names(npyfs_provider *provider, const char *const *names, size_t count,
                          npyfs_provider **out_frozen)
{
    *out_frozen = NULL;
    if (!provider->ops->freeze_part)
        return npyfs_provider_freeze(provider, out_frozen);
    /* An offer is one array at its name's own path, so no other place has to be searched. */
    char **paths = calloc(count + 1, sizeof *paths);
    int rc = paths ? 0 : error_no_memory();
    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct place place;
        rc = own_place(names[i], &place);
        paths[i] = place.path;
    }
    if (rc == 0)
        rc = provider_freeze_part(provider, (const char *const *)paths, count, out_frozen);
    for (size_t i = 0; paths && i < count; i++)
        free(paths[i]);
    free(paths);
    return rc;
}

int provider_is_computed(npyfs_provider *provider, const char *name)
{
    struct place place;
    int rc = provider_find(provider, name, &place);
    free(place.path);
    return rc < 0 ? rc : place.exists && place.entry.attributes.tag == TAG_COMPUTED;
}

/* Returns 1 and the path of the scope's folder, or 0 if there is none. */
static int find_scope(npyfs_provider *provider, const char *scope, struct text *folder)
{
    struct entry entry;
    int rc = name_to_folder(scope, folder);
    if (rc < 0)
        return rc == -ENAMETOOLONG ? 0 : rc;
    rc = provider_stat(provider, folder->data, &entry);
    if (rc == -ENOENT && strcmp(scope, folder->data) != 0 && path_is_valid(scope)) {
        text_truncate(folder, 0);
        text_add_string(folder, scope);
        rc = folder->failed ? text_status(folder) : provider_stat(provider, scope, &entry);
    }
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    return entry.folder;
}

/* Returns 1 if the scope is a file of several arrays, whose keys are their numbers. */
static int find_arrays(npyfs_provider *provider, const char *scope, uint64_t *out_count)
{
    struct place place = {0};
    int rc = *scope ? try_name(provider, scope, true, 0, &place) : 0;
    free(place.path);
    *out_count = place.entry.array_count;
    return rc < 0 && rc != -ENAMETOOLONG ? rc : place.exists;
}

int npyfs_provider_has_scope(npyfs_provider *provider, const char *scope)
{
    struct text folder = {0};
    uint64_t count;
    scope = scope ? scope : "";
    int rc = find_scope(provider, scope, &folder);
    text_deinit(&folder);
    return rc != 0 ? rc : find_arrays(provider, scope, &count);
}

/* A tensor with TAG_COMPUTED, which is visited after all others. */
struct computed {
    uint64_t stamp;
    size_t name; /* where it starts in `computed_names` */
};

struct walk {
    npyfs_provider *provider;
    npyfs_visit_fn *visit;
    void *context;
    /* What every name that is visited begins with, and is visited without. */
    const char *scope;
    struct text name;
    /* Whether the visitor ended the listing, so that the result is its own. */
    bool ended;
    struct computed *computed;
    size_t computed_count, computed_capacity;
    struct text computed_names;
};

static int visit_name(struct walk *walk)
{
    if (walk->name.failed)
        return text_status(&walk->name);
    const char *key = path_within(walk->name.data, walk->scope);
    int rc = key ? walk->visit(walk->context, key) : 0;
    walk->ended = rc != 0;
    return rc;
}

/* Visits the arrays of the file whose name the walk holds. */
static int visit_arrays(struct walk *walk, uint64_t count)
{
    struct text folder = {0};
    size_t size = walk->name.size;
    int has_folder = find_scope(walk->provider, walk->name.data, &folder);
    int rc = has_folder < 0 ? has_folder : 0;
    for (uint64_t index = 0; rc == 0 && index < count; index++) {
        struct place rival = {0};
        text_truncate(&walk->name, size);
        text_add_format(&walk->name, "/%" PRIu64, index);
        if (has_folder && !walk->name.failed)
            rc = try_name(walk->provider, walk->name.data, false, 0, &rival);
        free(rival.path);
        if (rival.exists) {
            text_truncate(&walk->name, size);
            text_add_format(&walk->name, NAME_SUFFIX "/%" PRIu64, index);
        }
        if (rc == 0)
            rc = visit_name(walk);
    }
    text_deinit(&folder);
    return rc;
}

static int hold_back(struct walk *walk, uint64_t stamp)
{
    int rc = grow(&walk->computed, &walk->computed_capacity, walk->computed_count + 1);
    if (rc < 0)
        return rc;
    walk->computed[walk->computed_count++] = (struct computed){stamp, walk->computed_names.size};
    text_add(&walk->computed_names, walk->name.data, walk->name.size + 1);
    return text_status(&walk->computed_names);
}

static int by_stamp(const void *a, const void *b)
{
    const struct computed *left = a, *right = b;
    return (left->stamp > right->stamp) - (left->stamp < right->stamp);
}

static int visit_computed(struct walk *walk)
{
    if (walk->computed_count > 1)
        qsort(walk->computed, walk->computed_count, sizeof *walk->computed, by_stamp);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < walk->computed_count; i++) {
        text_truncate(&walk->name, 0);
        text_add_string(&walk->name, walk->computed_names.data + walk->computed[i].name);
        rc = visit_name(walk);
    }
    return rc;
}

static int visit_file(void *context, const char *path, const char *kept, const struct entry *entry)
{
    struct walk *walk = context;
    if (entry->folder || entry->array_count == 0 || !path_is_tensor(path))
        return 0;
    text_truncate(&walk->name, 0);
    int rc = name_restore(path, kept, &walk->name);
    if (rc < 0)
        return rc;
    if (entry->array_count > 1)
        return visit_arrays(walk, entry->array_count);
    return entry->attributes.tag == TAG_COMPUTED ? hold_back(walk, entry->stamp) : visit_name(walk);
}

int npyfs_provider_list(npyfs_provider *provider, const char *scope, npyfs_visit_fn *visit,
                        void *context)
{
    struct walk walk = {provider, visit, context, .scope = scope ? scope : ""};
    struct text folder = {0};
    uint64_t count;
    int rc = find_arrays(provider, walk.scope, &count);
    if (rc > 0) {
        text_add_string(&walk.name, walk.scope);
        rc = walk.name.failed ? text_status(&walk.name) : visit_arrays(&walk, count);
    }
    if (rc == 0 && (rc = find_scope(provider, walk.scope, &folder)) > 0) {
        rc = provider_list(provider, folder.data, true, visit_file, &walk);
        /* A scope that is gone has no keys, like one that never was. */
        if (!walk.ended && (rc == -ENOENT || rc == -ENOTDIR))
            rc = 0;
    }
    if (rc == 0)
        rc = visit_computed(&walk);
    free(walk.computed);
    text_deinit(&walk.computed_names);
    text_deinit(&folder);
    text_deinit(&walk.name);
    return rc;
}

static int visit_scope(void *context, const char *path, const char *kept, const struct entry *entry)
{
    struct walk *walk = context;
    struct text other = {0};
    int rc = 0;
    text_truncate(&walk->name, 0);
    if (entry->folder) {
        /* A folder's name is what the names of its tensors begin with. */
        text_add_format(&other, "%s/0" NAME_SUFFIX, path);
        rc = other.failed ? text_status(&other) : name_from_path(other.data, &walk->name);
        if (rc == 0 && walk->name.size > 2) {
            text_truncate(&walk->name, walk->name.size - 2);
            rc = visit_name(walk);
        }
    } else if (entry->array_count > 1 && path_is_tensor(path)) {
        rc = name_restore(path, kept, &walk->name);
        if (rc == 0)
            rc = find_scope(walk->provider, walk->name.data, &other);
        if (rc >= 0)
            rc = rc ? 0 : visit_name(walk);
    }
    text_deinit(&other);
    return rc;
}

int npyfs_provider_scopes(npyfs_provider *provider, npyfs_visit_fn *visit, void *context)
{
    struct walk walk = {provider, visit, context, .scope = ""};
    int rc = provider_list(provider, "", false, visit_scope, &walk);
    text_deinit(&walk.name);
    return rc;
}
