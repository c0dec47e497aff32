#include "diff/pairing.h"

#include "base/util.h"
#include "compose/dequantize/provider.h"
#include "tensor/slice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What DistributedDataParallel, torch.compile and a training checkpoint put before each name. */
static const char *const wrappers[] = {"module.", "_orig_mod.", "state_dict/"};

static enum side other_side(enum side side)
{
    return side == SIDE_A ? SIDE_B : SIDE_A;
}

static int dequantize_roster(struct roster *roster)
{
    /* A lone tensor is no layer's parts, and may be one file that was picked from a mount. */
    char *example = NULL;
    int rc = roster->count > 1 ? dequantize_find_example(roster->source, &example) : 0;
    if (!example)
        return rc;
    free(example);
    npyfs_provider *weights = NULL;
    rc = dequantize_new(roster->source, &weights);
    roster_deinit(roster);
    if (rc == 0)
        rc = roster_list(roster, weights, NULL);
    npyfs_provider_release(weights);
    return rc;
}

int pairing_dequantize(struct pairing *pairing)
{
    int rc = dequantize_roster(&pairing->rosters[SIDE_A]);
    return rc < 0 ? rc : dequantize_roster(&pairing->rosters[SIDE_B]);
}

size_t wrapper_size(const char *name)
{
    size_t size = 0;
    for (size_t before = SIZE_MAX; size != before;) {
        before = size;
        for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
            if (strncmp(name + size, wrappers[i], strlen(wrappers[i])) == 0)
                size += strlen(wrappers[i]);
        }
    }
    return size;
}

/* A tensor is wanted once it is in a pair, which is how the unpaired ones are found afterwards. */
static void add_pair(struct pairing *pairing, struct pair pair)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        if (pair.listed[side])
            pair.listed[side]->wanted = true;
    }
    pairing->pairs[pairing->count++] = pair;
}

/* Each roster of keys has one for each tensor of its side, in that side's order. */
static void pair_equal_keys(struct pairing *pairing, const struct roster *a_keys,
                            const struct roster *b_keys)
{
    for (size_t i = 0; i < b_keys->count; i++) {
        const struct listed *key = roster_find(a_keys, b_keys->items[i]->name);
        struct listed *a = key ? pairing->rosters[SIDE_A].items[key->index] : NULL;
        if (a && !a->wanted)
            add_pair(pairing, (struct pair){.listed = {a, pairing->rosters[SIDE_B].items[i]}});
    }
}

static int pair_past_wrappers(struct pairing *pairing, const struct roster *const *names)
{
    struct roster keys[SIDE_COUNT] = {0};
    int rc = 0;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t i = 0; rc == 0 && i < names[side]->count; i++) {
            const char *name = names[side]->items[i]->name;
            rc = roster_add(&keys[side], name + wrapper_size(name));
        }
    }
    if (rc == 0)
        pair_equal_keys(pairing, &keys[SIDE_A], &keys[SIDE_B]);
    roster_deinit(&keys[SIDE_A]);
    roster_deinit(&keys[SIDE_B]);
    return rc;
}

static int pair_with_gguf(struct pairing *pairing, const struct roster *const *names,
                          enum side gguf)
{
    enum side original = other_side(gguf);
    struct gguf_model model;
    int known = gguf_model_read(pairing->rosters[gguf].source, &model);
    pairing->gguf_side = gguf;
    for (size_t i = 0; known > 0 && i < names[original]->count; i++) {
        const char *name = names[original]->items[i]->name;
        struct pair pair = {0};
        struct gguf_name converted;
        if (!gguf_model_convert(&model, name + wrapper_size(name), &converted, &pair.origin))
            continue;
        const struct listed *key = roster_find(names[gguf], converted.text);
        if (!key)
            continue;
        pair.listed[gguf] = pairing->rosters[gguf].items[key->index];
        pair.listed[original] = pairing->rosters[original].items[i];
        add_pair(pairing, pair);
    }
    return known < 0 ? known : 0;
}

static int apply_rule(struct pairing *pairing, const struct roster *const *names)
{
    struct roster *a = &pairing->rosters[SIDE_A], *b = &pairing->rosters[SIDE_B];
    switch (pairing->rule) {
    case PAIRED_BY_NAME:
        pair_equal_keys(pairing, names[SIDE_A], names[SIDE_B]);
        return 0;
    case PAIRED_ALONE:
        if (a->count == 1 && b->count == 1)
            add_pair(pairing, (struct pair){.listed = {a->items[0], b->items[0]}});
        return 0;
    case PAIRED_PAST_WRAPPERS:
        return pair_past_wrappers(pairing, names);
    default: {
        int rc = pair_with_gguf(pairing, names, SIDE_B);
        return rc < 0 || pairing->count > 0 ? rc : pair_with_gguf(pairing, names, SIDE_A);
    }
    }
}

static void add_unpaired(struct pairing *pairing, enum side side)
{
    for (size_t i = 0; i < pairing->rosters[side].count; i++) {
        struct pair pair = {0};
        pair.listed[side] = pairing->rosters[side].items[i];
        if (!pair.listed[side]->wanted)
            add_pair(pairing, pair);
    }
}

static int compare_places(const void *first, const void *second, void *leading_side)
{
    const struct pair *a = first, *b = second;
    enum side side = *(const enum side *)leading_side;
    for (int turn = 0; turn < SIDE_COUNT; turn++, side = other_side(side)) {
        size_t a_place = a->listed[side] ? a->listed[side]->index : SIZE_MAX;
        size_t b_place = b->listed[side] ? b->listed[side]->index : SIZE_MAX;
        if (a_place != b_place)
            return a_place < b_place ? -1 : 1;
    }
    return 0;
}

static bool has_computed(const struct roster *roster)
{
    return roster->count > 0 && roster->items[roster->count - 1]->computed;
}

int pairing_make(struct pairing *pairing, const struct roster *new_names)
{
    const struct roster *a = &pairing->rosters[SIDE_A], *b = &pairing->rosters[SIDE_B];
    const struct roster *names[SIDE_COUNT] = {new_names ? new_names : a, b};
    /* Each pair uses up a tensor of at least one side. */
    pairing->pairs = calloc(a->count + b->count + 1, sizeof *pairing->pairs);
    if (!pairing->pairs)
        return error_no_memory();
    for (pairing->rule = 0; pairing->rule < PAIRED_NOTHING; pairing->rule++) {
        int rc = apply_rule(pairing, names);
        if (rc < 0)
            return rc;
        if (pairing->count > 0)
            break;
    }
    add_unpaired(pairing, SIDE_A);
    add_unpaired(pairing, SIDE_B);
    pairing->leading_side = has_computed(a) && !has_computed(b) ? SIDE_A : SIDE_B;
    qsort_r(pairing->pairs, pairing->count, sizeof *pairing->pairs, compare_places,
            &pairing->leading_side);
    return 0;
}

static int ask_side(struct pairing *pairing, enum side side)
{
    struct roster *roster = &pairing->rosters[side];
    for (size_t i = 0; i < roster->count; i++)
        roster->items[i]->wanted = false;
    /* What only one side has is not read, so its job is not asked for it. */
    for (size_t i = 0; i < pairing->count; i++) {
        if (pair_is_whole(&pairing->pairs[i]))
            pairing->pairs[i].listed[side]->wanted = true;
    }
    return roster_ask(roster);
}

int pairing_ask(struct pairing *pairing)
{
    int rc = ask_side(pairing, SIDE_A);
    if (rc == 0)
        rc = ask_side(pairing, SIDE_B);
    size_t kept = 0;
    for (size_t i = 0; i < pairing->count; i++) {
        struct pair pair = pairing->pairs[i];
        bool asked = pair_is_whole(&pair);
        for (enum side side = 0; asked && side < SIDE_COUNT; side++)
            pair.listed[side] = pair.listed[side]->wanted ? pair.listed[side] : NULL;
        if (pair.listed[SIDE_A] || pair.listed[SIDE_B])
            pairing->pairs[kept++] = pair;
    }
    pairing->count = kept;
    return rc;
}

void pairing_deinit(struct pairing *pairing)
{
    free(pairing->pairs);
    roster_deinit(&pairing->rosters[SIDE_A]);
    roster_deinit(&pairing->rosters[SIDE_B]);
}

void pair_add_side_name(const struct pairing *pairing, const struct pair *pair, enum side side,
                        struct text *name)
{
    text_add_string(name, pair->listed[side]->name);
    if (pair->origin.is_expert && side == pairing->gguf_side)
        text_add_format(name, "[%" PRIu32 "]", pair->origin.expert);
}

void pair_add_name(const struct pairing *pairing, const struct pair *pair, struct text *name)
{
    enum side side = pair->listed[SIDE_B] ? SIDE_B : SIDE_A;
    pair_add_side_name(pairing, pair, side, name);
    text_add_string(name, pair->slices[side] ? pair->slices[side] : "");
}

static int load_side(const struct pairing *pairing, const struct pair *pair, enum side side,
                     npyfs_tensor **out_tensor)
{
    npyfs_tensor *stored = NULL, *restored = NULL;
    int rc =
        npyfs_provider_load(pairing->rosters[side].source, NULL, pair->listed[side]->name, &stored);
    if (rc == 0)
        rc = gguf_restore(
            stored, side == pairing->gguf_side ? pair->origin : (struct gguf_origin){0}, &restored);
    if (rc == 0 && pair->slices[side])
        rc = tensor_select(restored, pair->slices[side], out_tensor);
    else if (rc == 0)
        *out_tensor = npyfs_tensor_retain(restored);
    npyfs_tensor_release(restored);
    npyfs_tensor_release(stored);
    return rc < 0 ? error_prefix(rc, "in %s", side == SIDE_A ? "A" : "B") : 0;
}

int pair_load(const struct pairing *pairing, const struct pair *pair,
              npyfs_tensor *out_tensors[SIDE_COUNT])
{
    out_tensors[SIDE_A] = out_tensors[SIDE_B] = NULL;
    int rc = 0;
    for (enum side side = 0; rc == 0 && side < SIDE_COUNT; side++)
        rc = pair->listed[side] ? load_side(pairing, pair, side, &out_tensors[side]) : 0;
    return rc;
}
