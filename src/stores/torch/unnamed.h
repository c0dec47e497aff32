/*
 * Arrays and storages that lie in a pickle where no name leads: in a key, in a function's closure
 * or among keyword arguments. Those that are accounted for have the flag `used` of their nodes.
 */
#ifndef STORES_TORCH_UNNAMED_H
#define STORES_TORCH_UNNAMED_H

#include "index/index.h"
#include "stores/torch/pickle.h"

/* Accounts for a value and all that it holds, which a name or a warning stands for. */
void unnamed_dismiss(struct value value);

/* Warns of those that remain after a walk. */
void unnamed_warn(struct index *index, const char *path, const struct pickle *pickle);

#endif
