#include "arena/metadata.h"

#include "arena/kept_error.h"

#include <jansson.h>
#include <npyfs/transaction.h>
#include <stdlib.h>
#include <string.h>

static int parse(struct content *file, json_t **out_object)
{
    npyfs_tensor *text = NULL;
    int rc = file->entry.array_count == 1 ? file->ops->array(file, 0, &text) : 0;
    if (rc < 0)
        return rc;
    json_error_t error = {0};
    errno = 0;
    json_t *object =
        text ? json_loadb(text->data, text->layout.bytes, JSON_ALLOW_NUL, &error) : NULL;
    bool no_memory = !object && errno == ENOMEM;
    npyfs_tensor_release(text);
    if (!json_is_object(object)) {
        json_decref(object);
        return no_memory ? error_no_memory()
                         : error_set(EIO, "the arena's metadata is damaged: it is no JSON object");
    }
    *out_object = object;
    return 0;
}

/* Gives an object that the caller may change, and the stamp of its file or 0 if there is none. */
static int load(npyfs_provider *provider, json_t **out_object, uint64_t *out_stamp)
{
    *out_object = NULL;
    *out_stamp = 0;
    struct content *file;
    int rc = provider_open(provider, METADATA_PATH, &file);
    if (rc == -ENOENT)
        return (*out_object = json_object()) ? 0 : error_no_memory();
    if (rc < 0)
        return rc;
    *out_stamp = file->entry.stamp;
    rc = parse(file, out_object);
    content_release(file);
    return rc;
}

int arena_metadata(npyfs_provider *provider, json_t **out_object)
{
    uint64_t stamp;
    return load(provider, out_object, &stamp);
}

static int apply(json_t *object, const struct change *change)
{
    const char *key;
    json_t *setting;
    json_object_foreach(change->metadata, key, setting)
    {
        if (json_array_size(setting) == 0)
            json_object_del(object, key);
        else if (json_object_set(object, key, json_array_get(setting, 0)) < 0)
            return error_no_memory();
    }
    return 0;
}

static int spell(const json_t *object, npyfs_tensor **out_text)
{
    size_t size = json_dumpb(object, NULL, 0, JSON_COMPACT);
    struct layout layout;
    int rc = size == 0
                 ? error_no_memory()
                 : layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &(int64_t){(int64_t)size}, false);
    if (rc == 0)
        rc = tensor_new(&layout, out_text);
    if (rc == 0 && json_dumpb(object, (*out_text)->data, size, JSON_COMPACT) != size)
        rc = error_no_memory();
    return rc;
}

/* Commits the `count` changes and one more behind them, which stores the merged metadata. */
static int try_commit(npyfs_provider *provider, struct change *changes, size_t count,
                      commit_fn *commit, void *context)
{
    npyfs_tensor *text = NULL;
    json_t *object;
    uint64_t stamp;
    int rc = load(provider, &object, &stamp);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = changes[i].kind == CHANGE_METADATA ? apply(object, &changes[i]) : 0;
    if (rc == 0)
        rc = spell(object, &text);
    json_decref(object);
    changes[count] = (struct change){.kind = CHANGE_PUT,
                                     .flags = CHANGE_PARENTS | (stamp ? 0 : CHANGE_EXCLUSIVE),
                                     .path = METADATA_PATH,
                                     .expected_stamp = stamp,
                                     .tensors = &text,
                                     .tensor_count = 1};
    if (rc == 0)
        rc = commit(context, changes, count + 1);
    npyfs_tensor_release(text);
    return rc;
}

/* Whether the failure `rc` may be due to another writer, who stored metadata after `put` read it.
 */
static bool lost_race(npyfs_provider *provider, int rc, const struct change *put)
{
    if (rc != -ESTALE && rc != -EEXIST)
        return false;
    struct kept_error reason = error_keep();
    struct entry now;
    bool lost =
        provider_stat(provider, METADATA_PATH, &now) == 0 && now.stamp != put->expected_stamp;
    error_restore(&reason);
    return lost;
}

int metadata_resolve(npyfs_provider *provider, struct change *changes, size_t count,
                     commit_fn *commit, void *context)
{
    bool any = false;
    for (size_t i = 0; i < count; i++)
        any |= changes[i].kind == CHANGE_METADATA;
    if (!any)
        return commit(context, changes, count);

    struct change *all = calloc(count + 1, sizeof *all);
    if (!all)
        return error_no_memory();
    memcpy(all, changes, count * sizeof *all);
    int rc, attempts = PROVIDER_MAX_ATTEMPTS;
    do
        rc = try_commit(provider, all, count, commit, context);
    while (lost_race(provider, rc, &all[count]) && --attempts > 0);
    memcpy(changes, all, count * sizeof *all);
    free(all);
    return rc;
}

int npyfs_arena_set_metadata(npyfs_arena *arena, const char *json)
{
    npyfs_txn *txn;
    int rc = npyfs_txn_begin(npyfs_arena_provider(arena), &txn);
    if (rc == 0)
        rc = npyfs_txn_set_metadata(txn, json);
    if (rc == 0)
        return npyfs_txn_commit(txn, NULL);
    npyfs_txn_abort(txn);
    return rc;
}
