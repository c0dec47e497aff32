#include "base/grow.h"
#include "provider/edit.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <jansson.h>
#include <npyfs/transaction.h>
#include <stdlib.h>
#include <string.h>

struct npyfs_txn {
    npyfs_provider *provider;
    struct tensor_edit *edits;
    size_t count, capacity;
    struct tree names; /* to the numbers of their edits, from 1 */
    size_t metadata;   /* the number of the edit to the metadata, or 0 */
    /* From npyfs_txn_draft(). They stay writable even if a later change overrules them. */
    npyfs_tensor **drafts;
    size_t draft_count, draft_capacity;
};

int npyfs_txn_begin(npyfs_provider *provider, npyfs_txn **out_txn)
{
    *out_txn = NULL;
    int rc = provider_writable(provider, "");
    if (rc < 0)
        return rc;
    npyfs_txn *txn = calloc(1, sizeof *txn);
    if (!txn)
        return error_no_memory();
    txn->provider = npyfs_provider_retain(provider);
    *out_txn = txn;
    return 0;
}

static int check_name(const char *name)
{
    if (!name)
        return error_set(EINVAL, "found NULL, expected a tensor's name");
    struct text path = {0};
    int rc = name_to_path(name, &path);
    text_deinit(&path);
    return rc < 0 ? error_prefix(rc, "tensor %s", name) : 0;
}

/* Retains the tensor. A failure leaves the transaction as it was. */
static int record(npyfs_txn *txn, const char *name, npyfs_tensor *tensor)
{
    uint32_t node;
    int rc = tree_insert(&txn->names, name, &node);
    if (rc == 0)
        rc = grow(&txn->edits, &txn->capacity, txn->count + 1);
    if (rc < 0)
        return rc;
    uint32_t *number = &txn->names.nodes[node].value;
    if (*number == 0) {
        txn->edits[txn->count] = (struct tensor_edit){.name = strdup(name)};
        if (!txn->edits[txn->count].name)
            return error_no_memory();
        *number = (uint32_t)++txn->count;
    }
    struct tensor_edit *edit = &txn->edits[*number - 1];
    npyfs_tensor *overruled = edit->tensor;
    edit->tensor = tensor ? npyfs_tensor_retain(tensor) : NULL;
    npyfs_tensor_release(overruled);
    return 0;
}

int npyfs_txn_put(npyfs_txn *txn, const char *name, const npyfs_array *array)
{
    npyfs_tensor *source = NULL, *draft = NULL;
    int rc = check_name(name);
    if (rc == 0 && (rc = npyfs_tensor_wrap(array, 0, NULL, NULL, &source)) < 0)
        return error_prefix(rc, "tensor %s", name);
    if (rc == 0)
        rc = edit_allocate(txn->provider, name, &source->layout, &draft);
    if (rc == 0)
        rc = npyfs_tensor_read(source, 0, draft->data, source->layout.bytes);
    if (rc == 0)
        rc = record(txn, name, draft);
    npyfs_tensor_release(draft);
    npyfs_tensor_release(source);
    return rc;
}

int npyfs_txn_put_tensor(npyfs_txn *txn, const char *name, npyfs_tensor *tensor)
{
    int rc = check_name(name);
    if (rc == 0 && !tensor)
        return error_set(EINVAL, "tensor %s: found NULL, expected a tensor", name);
    return rc < 0 ? rc : record(txn, name, tensor);
}

int npyfs_txn_draft(npyfs_txn *txn, const char *name, const char *dtype, size_t rank,
                    const int64_t *shape, void **out_data)
{
    *out_data = NULL;
    int rc = check_name(name);
    if (rc == 0)
        rc = grow(&txn->drafts, &txn->draft_capacity, txn->draft_count + 1);
    if (rc < 0)
        return rc;

    const struct dtype *type;
    rc = dtype ? dtype_parse(dtype, &type) : error_set(EINVAL, "found NULL, expected a dtype");
    if (rc < 0)
        return error_prefix(rc, "tensor %s", name);
    struct layout layout;
    npyfs_tensor *draft = NULL;
    rc = layout_init(&layout, type, rank, shape, false);
    rc = rc < 0 ? error_prefix(rc, "tensor %s", name)
                : edit_allocate(txn->provider, name, &layout, &draft);
    dtype_release(type);
    if (rc == 0)
        rc = record(txn, name, draft);
    if (rc < 0) {
        npyfs_tensor_release(draft);
        return rc;
    }
    txn->drafts[txn->draft_count++] = draft;
    *out_data = draft->data;
    return 0;
}

int npyfs_txn_draft_tensor(npyfs_txn *txn, const char *name, const char *dtype, size_t rank,
                           const int64_t *shape, npyfs_tensor **out_tensor)
{
    void *data;
    int rc = npyfs_txn_draft(txn, name, dtype, rank, shape, &data);
    *out_tensor = rc < 0 ? NULL : npyfs_tensor_retain(txn->drafts[txn->draft_count - 1]);
    return rc;
}

int npyfs_txn_remove(npyfs_txn *txn, const char *name)
{
    int rc = check_name(name);
    return rc < 0 ? rc : record(txn, name, NULL);
}

/* Takes `settings`, in the form of CHANGE_METADATA. A failure leaves the transaction as it was. */
static int record_metadata(npyfs_txn *txn, json_t *settings)
{
    json_t *merged =
        txn->metadata ? json_copy(txn->edits[txn->metadata - 1].metadata) : json_object();
    int rc = json_object_update(merged, settings) < 0
                 ? error_no_memory()
                 : grow(&txn->edits, &txn->capacity, txn->count + 1);
    json_decref(settings);
    if (rc < 0 || json_object_size(merged) == 0) {
        json_decref(merged);
        return rc;
    }
    if (txn->metadata)
        json_decref(txn->edits[txn->metadata - 1].metadata);
    else
        txn->metadata = ++txn->count;
    txn->edits[txn->metadata - 1] = (struct tensor_edit){.metadata = merged};
    return 0;
}

int npyfs_txn_set_metadata(npyfs_txn *txn, const char *json)
{
    if (!json)
        return error_set(EINVAL, "metadata: found NULL, expected a JSON object");
    json_error_t error;
    errno = 0;
    json_t *object = json_loads(json, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!object && errno == ENOMEM)
        return error_no_memory();
    if (!object)
        return error_set(EINVAL, "metadata: bad JSON at byte %d: %s", error.position, error.text);
    int rc = json_is_object(object)
                 ? 0
                 : error_set(EINVAL, "metadata: found another JSON value, expected an object");
    for (void *at = json_object_iter(object); rc == 0 && at; at = json_object_iter_next(object, at))
        if (json_object_iter_set_new(object, at, json_pack("[O]", json_object_iter_value(at))) < 0)
            rc = error_no_memory();
    if (rc == 0)
        return record_metadata(txn, object);
    json_decref(object);
    return rc;
}

int npyfs_txn_remove_metadata(npyfs_txn *txn, const char *key)
{
    if (!key)
        return error_set(EINVAL, "metadata: found NULL, expected a key");
    json_error_t error;
    json_t *settings = json_pack_ex(&error, 0, "{s[]}", key);
    if (!settings && json_error_code(&error) == json_error_invalid_utf8)
        return error_set(EINVAL, "metadata: found a key that is not UTF-8");
    return record_metadata(txn, settings);
}

int npyfs_txn_commit(npyfs_txn *txn, uint64_t *out_version)
{
    if (out_version)
        *out_version = 0;
    int rc = edit_commit(txn->provider, txn->edits, txn->count, out_version);
    npyfs_txn_abort(txn);
    return rc;
}

void npyfs_txn_abort(npyfs_txn *txn)
{
    if (!txn)
        return;
    for (size_t i = 0; i < txn->count; i++) {
        free(txn->edits[i].name);
        npyfs_tensor_release(txn->edits[i].tensor);
        json_decref(txn->edits[i].metadata);
    }
    for (size_t i = 0; i < txn->draft_count; i++)
        npyfs_tensor_release(txn->drafts[i]);
    free(txn->edits);
    free(txn->drafts);
    tree_deinit(&txn->names);
    npyfs_provider_release(txn->provider);
    free(txn);
}
