/* Gather and scatter: byte ranges of many tensors, read from one commit or written as one. */
#include "base/util.h"
#include "provider/edit.h"
#include "provider/name.h"
#include "provider/tree.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* How often a gather tries to find its tensors at rest, before it pays for freezing them. */
#define OPTIMISTIC_ATTEMPTS 3

/* A tensor that spans name, as it was loaded. */
struct target {
    npyfs_tensor *tensor;
    struct entry entry;
    /* One span writes all of it. */
    bool covered;
};

struct transfer {
    const npyfs_span *spans;
    size_t span_count;
    uint32_t *target_of; /* for each span */
    /* For each distinct key. */
    struct target *targets;
    struct tensor_edit *edits;
    size_t count;
};

static int add_span(struct transfer *transfer, struct tree *keys, const char *scope, size_t i,
                    size_t buffer_size)
{
    const npyfs_span *span = &transfer->spans[i];
    if (!span->key)
        return error_set(EINVAL, "span %zu: found NULL, expected a key", i);
    if (!range_fits(span->buffer_offset, span->size, buffer_size))
        return error_set(ERANGE, "span %zu: found %zu bytes at byte %zu of a buffer of %zu", i,
                         span->size, span->buffer_offset, buffer_size);
    uint32_t node;
    int rc = tree_insert(keys, span->key, &node);
    if (rc < 0)
        return rc;
    if (keys->nodes[node].value == 0) {
        rc = name_in_scope(scope, span->key, &transfer->edits[transfer->count].name);
        keys->nodes[node].value = (uint32_t)++transfer->count;
    }
    transfer->target_of[i] = keys->nodes[node].value - 1;
    return rc;
}

static int transfer_init(struct transfer *transfer, const char *scope, const npyfs_span *spans,
                         size_t count, size_t buffer_size)
{
    *transfer = (struct transfer){.spans = spans, .span_count = count};
    transfer->target_of = calloc(count, sizeof *transfer->target_of);
    transfer->targets = calloc(count, sizeof *transfer->targets);
    transfer->edits = calloc(count, sizeof *transfer->edits);
    if (!transfer->target_of || !transfer->targets || !transfer->edits)
        return error_no_memory();

    struct tree keys = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = add_span(transfer, &keys, scope, i, buffer_size);
    tree_deinit(&keys);
    return rc;
}

static void unload(struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++) {
        npyfs_tensor_release(transfer->targets[i].tensor);
        npyfs_tensor_release(transfer->edits[i].tensor);
        transfer->targets[i] = (struct target){0};
        transfer->edits[i] = (struct tensor_edit){.name = transfer->edits[i].name};
    }
}

static void transfer_deinit(struct transfer *transfer)
{
    unload(transfer);
    for (size_t i = 0; i < transfer->count; i++)
        free(transfer->edits[i].name);
    free(transfer->target_of);
    free(transfer->targets);
    free(transfer->edits);
}

/* With `lone_offers`, it stops with -ESTALE at an offer that is one of several tensors. */
static int load(struct transfer *transfer, npyfs_provider *provider, bool lone_offers)
{
    unload(transfer);
    for (size_t i = 0; i < transfer->count; i++) {
        struct target *target = &transfer->targets[i];
        int rc = provider_load(provider, transfer->edits[i].name, &target->entry, &target->tensor);
        if (rc != 0)
            return rc;
        if (lone_offers && target->entry.served && transfer->count > 1)
            return -ESTALE;
    }
    return 0;
}

static int check_ranges(struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->span_count; i++) {
        const npyfs_span *span = &transfer->spans[i];
        struct target *target = &transfer->targets[transfer->target_of[i]];
        uint64_t bytes = npyfs_tensor_bytes(target->tensor);
        if (!range_fits(span->offset, span->size, bytes))
            return error_set(
                ERANGE,
                "tensor %s: found a span of %zu bytes at byte %" PRIu64 ", but it has %" PRIu64,
                transfer->edits[transfer->target_of[i]].name, span->size, span->offset, bytes);
        target->covered |= span->size == bytes;
    }
    return 0;
}

/* Tensors that are all still current were all current when the last was loaded. Else -ESTALE. */
static int confirm(const struct transfer *transfer, npyfs_provider *provider)
{
    for (size_t i = 0; i + 1 < transfer->count; i++) {
        const struct entry *loaded = &transfer->targets[i].entry;
        struct place place;
        int rc = provider_find(provider, transfer->edits[i].name, &place);
        if (rc < 0)
            return rc;
        free(place.path);
        if (!place.exists || place.entry.stamp != loaded->stamp ||
            (!loaded->shared && place.entry.version != loaded->version))
            return -ESTALE;
    }
    return 0;
}

static int load_frozen(struct transfer *transfer, npyfs_provider *provider)
{
    const char **names = calloc(transfer->count + 1, sizeof *names);
    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < transfer->count; i++)
        names[i] = transfer->edits[i].name;
    unload(transfer);
    npyfs_provider *frozen;
    int rc = provider_freeze_names(provider, names, transfer->count, &frozen);
    if (rc == 0)
        rc = load(transfer, frozen, false);
    npyfs_provider_release(frozen);
    free(names);
    return rc;
}

static int load_one_commit(struct transfer *transfer, npyfs_provider *provider)
{
    for (int attempt = 0; attempt < OPTIMISTIC_ATTEMPTS; attempt++) {
        int rc = load(transfer, provider, true);
        if (rc == -ESTALE)
            break; /* Offers are of one step only if they are asked for together. */
        if (rc == 0)
            rc = confirm(transfer, provider);
        if (rc != -ESTALE)
            return rc;
    }
    return load_frozen(transfer, provider);
}

int npyfs_provider_gather(npyfs_provider *provider, const char *scope, const npyfs_span *spans,
                          size_t count, void *buffer, size_t buffer_size)
{
    if (count == 0)
        return 0;
    struct transfer transfer;
    int rc = transfer_init(&transfer, scope, spans, count, buffer_size);
    if (rc == 0)
        rc = load_one_commit(&transfer, provider);
    if (rc == 0)
        rc = check_ranges(&transfer);
    for (size_t i = 0; rc == 0 && i < count; i++)
        if (spans[i].size > 0)
            rc = npyfs_tensor_read(transfer.targets[transfer.target_of[i]].tensor, spans[i].offset,
                                   (char *)buffer + spans[i].buffer_offset, spans[i].size);
    transfer_deinit(&transfer);
    return rc;
}

/* Readies the memory that a target's spans go to: a copy of it, or its own if it is shared. */
static int prepare(npyfs_provider *provider, const struct target *target, struct tensor_edit *edit)
{
    const struct layout *layout = &target->tensor->layout;
    edit->expected_stamp = target->entry.stamp;
    edit->touch = target->entry.shared;
    if (edit->touch) {
        struct place place;
        int rc = provider_find_target(provider, edit->name, &place);
        if (rc == 0 && (rc = provider_writable(provider, place.path)) == 0)
            edit->tensor = npyfs_tensor_retain(target->tensor);
        free(place.path);
        return rc;
    }
    int rc = edit_allocate(provider, edit->name, layout, &edit->tensor);
    if (rc != 0)
        return rc;
    edit->tensor->header_size = target->tensor->header_size;
    return target->covered
               ? 0
               : npyfs_tensor_read(target->tensor, 0, edit->tensor->data, layout->bytes);
}

static char *memory_of(const struct transfer *transfer, size_t span)
{
    const npyfs_tensor *tensor = transfer->edits[transfer->target_of[span]].tensor;
    assert(tensor);
    return (char *)tensor->data + transfer->spans[span].offset;
}

static bool is_in_place(const struct transfer *transfer, size_t span)
{
    return transfer->edits[transfer->target_of[span]].touch && transfer->spans[span].size > 0;
}

/*
 * Shared memory has to be written before the commit wakes those who wait for it, so its old bytes
 * are kept, and put back if the commit fails.
 */
static int write_and_commit(struct transfer *transfer, npyfs_provider *provider, const char *buffer)
{
    const npyfs_span *spans = transfer->spans;
    struct text undo = {0};
    for (size_t i = 0; i < transfer->span_count; i++)
        if (is_in_place(transfer, i))
            text_add(&undo, memory_of(transfer, i), spans[i].size);

    int rc = text_status(&undo);
    if (rc == 0) {
        for (size_t i = 0; i < transfer->span_count; i++)
            if (spans[i].size > 0)
                memmove(memory_of(transfer, i), buffer + spans[i].buffer_offset, spans[i].size);
        rc = edit_commit(provider, transfer->edits, transfer->count, NULL);
        for (size_t i = 0, at = 0; rc < 0 && undo.data && i < transfer->span_count; i++) {
            if (is_in_place(transfer, i)) {
                memcpy(memory_of(transfer, i), undo.data + at, spans[i].size);
                at += spans[i].size;
            }
        }
    }
    text_deinit(&undo);
    return rc;
}

static int try_scatter(struct transfer *transfer, npyfs_provider *provider, const void *buffer)
{
    int rc = load(transfer, provider, false);
    if (rc == 0)
        rc = check_ranges(transfer);
    for (size_t i = 0; rc == 0 && i < transfer->count; i++)
        rc = prepare(provider, &transfer->targets[i], &transfer->edits[i]);
    return rc != 0 ? rc : write_and_commit(transfer, provider, buffer);
}

int npyfs_provider_scatter(npyfs_provider *provider, const char *scope, const npyfs_span *spans,
                           size_t count, const void *buffer, size_t buffer_size)
{
    if (count == 0)
        return 0;
    struct transfer transfer;
    int rc = transfer_init(&transfer, scope, spans, count, buffer_size);
    if (rc == 0) {
        int attempts = PROVIDER_MAX_ATTEMPTS;
        do
            rc = try_scatter(&transfer, provider, buffer);
        while (rc == -ESTALE && --attempts > 0);
    }
    transfer_deinit(&transfer);
    return rc;
}

int npyfs_provider_read(npyfs_provider *provider, const char *scope, const char *key,
                        uint64_t offset, void *buffer, size_t size)
{
    npyfs_span span = {.key = key, .offset = offset, .size = size};
    return npyfs_provider_gather(provider, scope, &span, 1, buffer, size);
}

int npyfs_provider_write(npyfs_provider *provider, const char *scope, const char *key,
                         uint64_t offset, const void *buffer, size_t size)
{
    npyfs_span span = {.key = key, .offset = offset, .size = size};
    return npyfs_provider_scatter(provider, scope, &span, 1, buffer, size);
}
