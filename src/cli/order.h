/* The order in which people want to read a list of tensors. */
#ifndef CLI_ORDER_H
#define CLI_ORDER_H

#include "provider/roster.h"

/* Gives the tensor that an item of a list stands for. */
typedef const struct listed *listed_of_fn(const void *item);

/*
 * Sorts so that layer 2 is before layer 10, unless the layers count up already, as in a model's own
 * order. Tensors that have an order of computation go last, in that order.
 */
void order_for_people(void *items, size_t count, size_t size, listed_of_fn *listed_of);

#endif
