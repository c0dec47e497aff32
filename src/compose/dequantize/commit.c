/*
 * Changes to dequantized weights. The commit that first involves one also *settles* it: it removes
 * the parts and puts a real file in the weight's place. The change itself then follows unaltered.
 */
#include "compose/dequantize/inside.h"

#include "base/grow.h"
#include "provider/tree.h"

#include <stdlib.h>
#include <string.h>

/* What a change that was added here points to. */
struct owned {
    struct owned *next;
    npyfs_tensor *tensor;
    char path[];
};

struct plan {
    struct dequantizer *self;
    struct change *changes;
    size_t count, capacity;
    struct owned *owned;
    struct tree settled;
    /* A change expected a weight that is no longer there, so trying again would not help. */
    bool outdated;
};

static void plan_deinit(struct plan *plan)
{
    for (struct owned *next; plan->owned; plan->owned = next) {
        next = plan->owned->next;
        npyfs_tensor_release(plan->owned->tensor);
        free(plan->owned);
    }
    free(plan->changes);
    tree_deinit(&plan->settled);
}

static int add_change(struct plan *plan, const struct change *change)
{
    int rc = grow(&plan->changes, &plan->capacity, plan->count + 1);
    if (rc == 0)
        plan->changes[plan->count++] = *change;
    return rc;
}

/* Adds a change to one of a layer's parts, which fails if that is no longer what it was. */
static int add_to_part(struct plan *plan, const struct layer *layer, enum role role,
                       struct change change, npyfs_tensor *tensor)
{
    struct text path = {0};
    struct owned *owned =
        path_of_part(layer->parts.path, role, &path) ? malloc(sizeof *owned + path.size + 1) : NULL;
    if (owned) {
        *owned = (struct owned){plan->owned, npyfs_tensor_retain(tensor)};
        plan->owned = owned;
        change.path = memcpy(owned->path, path.data, path.size + 1);
        change.tensors = &owned->tensor;
        change.tensor_count = tensor != NULL;
        change.expected_stamp = change.kind == CHANGE_PUT ? 0 : layer->parts.entries[role].stamp;
    }
    text_deinit(&path);
    return owned ? add_change(plan, &change) : error_no_memory();
}

static int add_put(struct plan *plan, const struct layer *layer, npyfs_tensor *tensor)
{
    struct change put = {.kind = CHANGE_PUT,
                         .set = SET_MODE | SET_UID | SET_GID | SET_ATIME | SET_MTIME,
                         .attributes = layer->entry.attributes};
    return add_to_part(plan, layer, ROLE_WEIGHT, put, tensor);
}

/* Values that are about to be replaced or removed need not be computed and stored. */
static int add_stand_in(struct plan *plan, const struct layer *layer)
{
    struct layout layout;
    npyfs_tensor *empty = NULL;
    int rc = layout_init(&layout, dtype_of(DTYPE_FLOAT32), 1, (int64_t[]){0}, false);
    if (rc == 0)
        rc = tensor_new(&layout, &empty);
    if (rc == 0)
        rc = add_put(plan, layer, empty);
    npyfs_tensor_release(empty);
    return rc;
}

static int settle(struct plan *plan, const struct layer *layer, bool keep_values)
{
    uint32_t node;
    int rc = tree_insert(&plan->settled, layer->parts.path, &node);
    if (rc < 0)
        return rc;
    plan->settled.nodes[node].value = 1;
    /* Codes that have the weight's name go too, or the overlay would round the file to their type.
     */
    for (enum role role = 0; rc == 0 && role < ROLE_COUNT; role++)
        if (layer->used >> role & 1)
            rc = add_to_part(plan, layer, role, (struct change){.kind = CHANGE_REMOVE_FILE}, NULL);
    if (rc < 0)
        return rc;
    return keep_values ? add_put(plan, layer, layer->tensor) : add_stand_in(plan, layer);
}

/* Gives no tensor for a weight that an earlier change has settled. */
static int read_unsettled(const struct plan *plan, const char *path, struct layer *out_layer)
{
    *out_layer = (struct layer){0};
    if (!path || tree_value(&plan->settled, path))
        return 0;
    int rc = dequantize_check_shown(plan->self, path, EROFS);
    return rc < 0 ? rc : dequantize_read_layer(plan->self, path, out_layer);
}

static int plan_with_layers(struct plan *plan, struct change change, const struct layer *source,
                            const struct layer *target)
{
    if (source->tensor && change.expected_stamp) {
        plan->outdated = change.expected_stamp != source->entry.stamp;
        if (plan->outdated)
            return error_set(ESTALE, "%s has changed", change.path);
        change.expected_stamp = 0;
    }
    if (source->tensor && change.kind == CHANGE_SET_ATTRIBUTES)
        return add_to_part(plan, source, source->main, change, NULL);
    int rc = 0;
    if (source->tensor)
        rc = settle(plan, source, change.kind != CHANGE_PUT && change.kind != CHANGE_REMOVE_FILE);
    if (rc == 0 && target->tensor && !tree_value(&plan->settled, change.target))
        rc = settle(plan, target, change.flags & CHANGE_EXCHANGE);
    return rc < 0 ? rc : add_change(plan, &change);
}

static int plan_change(struct plan *plan, const struct change *change)
{
    if (change->kind == CHANGE_METADATA)
        return add_change(plan, change);
    struct layer source, target = {0};
    int rc = read_unsettled(plan, change->path, &source);
    if (rc == 0 && change->kind == CHANGE_RENAME)
        rc = read_unsettled(plan, change->target, &target);
    if (rc == 0)
        rc = plan_with_layers(plan, *change, &source, &target);
    layer_deinit(&source);
    layer_deinit(&target);
    return rc;
}

/* `places` has room for where each change is in the plan. */
static int try_commit(struct plan *plan, struct change *changes, size_t count, size_t *places,
                      uint64_t *out_version)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = plan_change(plan, &changes[i]);
        places[i] = plan->count - 1;
    }
    if (rc == 0)
        rc = provider_commit(plan->self->stored, plan->changes, plan->count, out_version);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        const struct change *made = &plan->changes[places[i]];
        changes[i].result = made->result;
        /* A change of attributes went to a part, but its result is the weight. */
        if (made->path != changes[i].path)
            rc = provider_stat(&plan->self->provider, changes[i].path, &changes[i].result);
    }
    return rc;
}

int dequantize_commit(npyfs_provider *provider, struct change *changes, size_t count,
                      uint64_t *out_version)
{
    size_t *places = calloc(count + 1, sizeof *places);
    if (!places)
        return error_no_memory();
    int rc, attempts = PROVIDER_MAX_ATTEMPTS;
    bool again;
    do {
        struct plan plan = {.self = dequantizer_of(provider)};
        rc = try_commit(&plan, changes, count, places, out_version);
        again = rc == -ESTALE && plan.owned && !plan.outdated;
        plan_deinit(&plan);
    } while (again && --attempts > 0);
    free(places);
    return rc;
}
