#include "arena/lease_set.h"

#include "base/error.h"
#include "base/grow.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

int lease_set_add(struct lease_set *set, uint64_t object)
{
    if (object >= LEASES_MAX_OBJECTS)
        return error_set(EIO, "the catalog is damaged: it refers to object %" PRIu64, object);
    size_t old = set->capacity;
    int rc = grow(&set->words, &set->capacity, object / 64 + 1);
    if (rc < 0)
        return rc;
    memset(set->words + old, 0, (set->capacity - old) * sizeof *set->words);
    set->words[object / 64] |= UINT64_C(1) << object % 64;
    set->limit = max_u64(set->limit, object + 1);
    return 0;
}

void lease_set_remove(struct lease_set *set, uint64_t object)
{
    if (object < set->limit)
        set->words[object / 64] &= ~(UINT64_C(1) << object % 64);
}

bool lease_set_has(const struct lease_set *set, uint64_t object)
{
    return object < set->limit && (set->words[object / 64] >> object % 64 & 1);
}

bool lease_set_includes(const struct lease_set *set, const struct lease_set *part)
{
    for (size_t i = 0; i * 64 < part->limit; i++)
        if (part->words[i] & ~(i < set->capacity ? set->words[i] : 0))
            return false;
    return true;
}

void lease_set_deinit(struct lease_set *set)
{
    free(set->words);
    *set = (struct lease_set){0};
}
