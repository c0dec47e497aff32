/* What a folder's rules ask of a list of shards. */
#ifndef STORES_SHARDS_H
#define STORES_SHARDS_H

#include "index/index.h"

/* Whether the list is sound and names shards, but none of them is there. */
bool shard_list_is_orphan(struct index *index, const struct input *input);

#endif
