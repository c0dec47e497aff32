/*
 * Every family of quantization computes a weight as (code - zero) * scale + bias, in float32. They
 * differ only in how those numbers are stored.
 */
#ifndef COMPOSE_DEQUANTIZE_FORMULA_H
#define COMPOSE_DEQUANTIZE_FORMULA_H

#include "compose/dequantize/grid.h"

/* In the order in which they apply. */
enum term {
    TERM_CODE,
    TERM_ZERO,
    TERM_SCALE,
    TERM_BIAS,
    /* No part of the sum: a row that gives each column its block, where they are not in order. */
    TERM_GROUP,
    TERM_COUNT
};

struct formula {
    /* Of the result. */
    struct layout layout;
    /* How many elements the grids take for a row. */
    uint64_t columns;
    struct grid grids[TERM_COUNT];
    /* Each scale is first multiplied by the one and divided by the other. */
    float multiplier, divisor;
    /* Added at the end, unless it is zero. */
    float offset;
};

void formula_init(struct formula *formula);
void formula_deinit(struct formula *formula);

/* A tensor that computes what is read of it. It has its own references to the grids' tensors. */
int formula_tensor(const struct formula *formula, npyfs_tensor **out_tensor);

#endif
