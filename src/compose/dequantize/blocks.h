/* Fitting a grid of scales or zero points over a weight that is stored row by row. */
#ifndef COMPOSE_DEQUANTIZE_BLOCKS_H
#define COMPOSE_DEQUANTIZE_BLOCKS_H

#include "compose/dequantize/family.h"

/* How many elements of a row share a scale. */
#define MX_BLOCK 32
#define NVFP4_BLOCK 16

/* Whether the type is a float of one byte. */
bool is_float8(enum dtype_id type);

/*
 * Takes a part with one number for the whole weight, for each row or matrix, or for each block, as
 * its shape tells. The result has its shape already. Scales of uint8 are powers of two.
 */
int blocks_take(struct reading *reading, enum role role, enum term term);

/* The same for a scale for every `size` elements of a row, of which uint8 holds the bits of `type`.
 */
int blocks_take_scales(struct reading *reading, enum role role, uint64_t size, enum dtype_id type);

/* The same for a power of two for every MX_BLOCK elements. Wider types could mean other things. */
int blocks_take_exponents(struct reading *reading, enum role role);

/* Takes a part whose bytes are a stream of floats of `bits` each, and gives the result its shape.
 */
int blocks_take_floats(struct reading *reading, enum role role, unsigned bits);

/* Whether compressed-tensors has a zero point for the weight, or its settings say that it must. */
bool blocks_have_zero_point(const struct reading *reading);

/* Takes the part in which older compressed-tensors give each column its block, if there is one. */
int blocks_take_order(struct reading *reading);

#endif
