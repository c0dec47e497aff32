/* The plain values of a checkpoint (its epoch, its learning rate), as the store's metadata. */
#ifndef STORES_TORCH_METADATA_H
#define STORES_TORCH_METADATA_H

#include "base/text.h"
#include "index/index.h"
#include "stores/torch/value.h"

#define METADATA_MAX_ENTRIES 1024
#define METADATA_MAX_STRING 4096
/* Longer lists are data (a history of losses, the ids of parameters) rather than settings. */
#define METADATA_MAX_LIST 16

/* Passes over what JSON cannot hold, and what is past the limits. Fails only for lack of memory. */
int metadata_add(struct index *index, const struct text *name, struct value value);

#endif
