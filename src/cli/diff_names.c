#include "cli/diff_names.h"

#include "base/grow.h"
#include "cli/pattern.h"

#include <stdlib.h>

struct narrowing {
    const struct pairing *pairing;
    /* The name of each pair in turn, and then for each pair its name in A. */
    struct roster names;
    /* The pairs that were chosen, and for each a key made of its number and its slice. */
    struct pair *chosen;
    size_t capacity;
    struct roster keys;
};

/* Adds a name for each pair: the one on a side, or the other one if that side lacks it. */
static int list_pair_names(struct narrowing *narrowing, enum side side, enum side other)
{
    const struct pairing *pairing = narrowing->pairing;
    struct text name = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < pairing->count; i++) {
        const struct pair *pair = &pairing->pairs[i];
        text_truncate(&name, 0);
        pair_add_side_name(pairing, pair, pair->listed[side] ? side : other, &name);
        rc = name.failed ? text_status(&name) : roster_add(&narrowing->names, name.data);
    }
    text_deinit(&name);
    return rc;
}

static int choose_match(void *context, struct listed *listed, const char *slice)
{
    struct narrowing *narrowing = context;
    size_t index = listed->index % narrowing->pairing->count, count = narrowing->keys.count;
    struct text key = {0};
    text_add_format(&key, "%zu%s", index, slice ? slice : "");
    int rc = text_status(&key);
    if (rc == 0 && !roster_find(&narrowing->keys, key.data))
        rc = roster_add(&narrowing->keys, key.data);
    text_deinit(&key);
    if (rc < 0 || narrowing->keys.count == count)
        return rc;

    rc = grow(&narrowing->chosen, &narrowing->capacity, count + 1);
    if (rc == 0) {
        narrowing->chosen[count] = narrowing->pairing->pairs[index];
        narrowing->chosen[count].slices[SIDE_A] = narrowing->chosen[count].slices[SIDE_B] = slice;
    }
    return rc;
}

static void pair_with_lone_tensor(struct pairing *pairing)
{
    struct pair *pair = pairing->pairs;
    enum side lacking = pair->listed[SIDE_A] ? SIDE_B : SIDE_A;
    if (pairing->rosters[lacking].count != 1)
        return;
    pair->listed[lacking] = pairing->rosters[lacking].items[0];
    pair->slices[lacking] = NULL;
    pairing->rule = PAIRED_ALONE;
}

int pairing_narrow(struct pairing *pairing, char *const *patterns, size_t count)
{
    struct narrowing narrowing = {.pairing = pairing};
    int rc = list_pair_names(&narrowing, SIDE_B, SIDE_A);
    if (rc == 0)
        rc = list_pair_names(&narrowing, SIDE_A, SIDE_B);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = pattern_match(&narrowing.names, patterns[i], true, choose_match, &narrowing);
    free(pairing->pairs);
    pairing->pairs = narrowing.chosen;
    pairing->count = rc == 0 ? narrowing.keys.count : 0;
    if (pairing->rule == PAIRED_NOTHING && pairing->count == 1)
        pair_with_lone_tensor(pairing);
    roster_deinit(&narrowing.names);
    roster_deinit(&narrowing.keys);
    return rc;
}
