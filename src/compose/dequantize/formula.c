#include "compose/dequantize/formula.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/float_mode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct computed {
    npyfs_tensor tensor;
    struct formula formula;
};

/* A run of one row's elements that is being computed, with the room that this takes. */
struct run {
    uint64_t row, column;
    size_t count;
    float values[GRID_MAX_COUNT];
    /* One term: its number for each block, and then for each element. */
    float blocks[GRID_MAX_COUNT], spread[GRID_MAX_COUNT];
    float groups[GRID_MAX_COUNT];
    struct grid_cursor cursors[TERM_COUNT];
};

void formula_init(struct formula *formula)
{
    *formula = (struct formula){.multiplier = 1, .divisor = 1};
}

void formula_deinit(struct formula *formula)
{
    for (enum term term = 0; term < TERM_COUNT; term++)
        grid_deinit(&formula->grids[term]);
}

static int read_blocks(const struct formula *formula, enum term term, uint64_t first, size_t count,
                       struct run *run)
{
    int rc =
        grid_read(&formula->grids[term], &run->cursors[term], run->row, first, count, run->blocks);
    for (size_t i = 0; rc == 0 && term == TERM_SCALE && i < count; i++)
        run->blocks[i] = run->blocks[i] * formula->multiplier / formula->divisor;
    return rc;
}

static int spread_in_order(const struct formula *formula, enum term term, struct run *run)
{
    uint64_t width = formula->grids[term].block_columns, first = run->column / width;
    int rc =
        read_blocks(formula, term, first, (run->column + run->count - 1) / width - first + 1, run);
    uint64_t left = width - run->column % width;
    for (size_t at = 0, block = 0; rc == 0 && at < run->count; block++, left = width)
        for (size_t end = at + min_u64(left, run->count - at); at < end; at++)
            run->spread[at] = run->blocks[block];
    return rc;
}

static int spread_by_group(const struct formula *formula, enum term term, struct run *run)
{
    uint64_t width = formula->grids[term].block_columns, count = (formula->columns - 1) / width + 1;
    int rc = read_blocks(formula, term, 0, count, run);
    for (size_t i = 0; rc == 0 && i < run->count; i++) {
        float group = run->groups[i];
        if (!(group >= -1 && group < (float)count))
            return error_set(EIO,
                             "found the group %.0f in g_idx for column %" PRIu64
                             ", expected one below %" PRIu64,
                             group, run->column + i, count);
        /* compressed-tensors used to write -1 for columns that are in order. */
        run->spread[i] = run->blocks[group < 0 ? (run->column + i) / width : (size_t)group];
    }
    return rc;
}

/* The loops run in whole vectors, and so may pass `count`, but never the arrays' end. */
static void apply(enum term term, const float *restrict numbers, size_t count,
                  float *restrict values)
{
    count = align_up(count, 8);
    if (term == TERM_ZERO)
        for (size_t i = 0; i < count; i++)
            values[i] -= numbers[i];
    else if (term == TERM_SCALE)
        for (size_t i = 0; i < count; i++)
            values[i] *= numbers[i];
    else
        for (size_t i = 0; i < count; i++)
            values[i] += numbers[i];
}

static int compute(const struct formula *formula, struct run *run)
{
    const struct grid *grids = formula->grids;
    bool grouped = grids[TERM_GROUP].tensor != NULL;
    int rc = grid_read(&grids[TERM_CODE], &run->cursors[TERM_CODE], run->row, run->column,
                       run->count, run->values);
    if (rc == 0 && grouped)
        rc = grid_read(&grids[TERM_GROUP], &run->cursors[TERM_GROUP], 0, run->column, run->count,
                       run->groups);
    for (enum term term = TERM_ZERO; rc == 0 && term <= TERM_BIAS; term++) {
        if (!grids[term].tensor)
            continue;
        rc = grouped ? spread_by_group(formula, term, run) : spread_in_order(formula, term, run);
        if (rc == 0)
            apply(term, run->spread, run->count, run->values);
    }
    for (size_t i = 0; rc == 0 && formula->offset != 0 && i < run->count; i++)
        run->values[i] += formula->offset;
    return rc;
}

static struct run *new_run(void)
{
    struct run *run = malloc(sizeof *run);
    if (!run)
        return NULL;
    memset(run, 0, offsetof(struct run, cursors));
    for (enum term term = 0; term < TERM_COUNT; term++)
        for (size_t i = 0; i < COUNT_OF(run->cursors[term].windows); i++)
            run->cursors[term].windows[i].offset = run->cursors[term].windows[i].size = 0;
    return run;
}

static int read_computed(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct formula *formula = &CONTAINER_OF(tensor, struct computed, tensor)->formula;
    struct run *run = new_run();
    if (!run)
        return error_no_memory();
    fenv_t mode = float_mode_reset();
    int rc = 0;
    for (uint64_t at = offset, end = offset + size; at < end;) {
        uint64_t item = at / sizeof(float), skip = at % sizeof(float);
        run->row = item / formula->columns;
        run->column = item % formula->columns;
        run->count = min_u64(min_u64(formula->columns - run->column, GRID_MAX_COUNT),
                             (end - 1) / sizeof(float) + 1 - item);
        rc = compute(formula, run);
        if (rc < 0)
            break;
        size_t made = min_u64(run->count * sizeof(float) - skip, end - at);
        memcpy((char *)buffer + (at - offset), (char *)run->values + skip, made);
        at += made;
    }
    float_mode_restore(&mode);
    free(run);
    return rc;
}

static void destroy_computed(npyfs_tensor *tensor)
{
    struct computed *self = CONTAINER_OF(tensor, struct computed, tensor);
    formula_deinit(&self->formula);
    free(self);
}

static const struct tensor_ops computed_ops = {.read = read_computed, .destroy = destroy_computed};

int formula_tensor(const struct formula *formula, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    for (enum term term = TERM_ZERO; formula->grids[TERM_GROUP].tensor && term <= TERM_BIAS;
         term++) {
        const struct grid *grid = &formula->grids[term];
        if (grid->tensor && (formula->columns - 1) / grid->block_columns >= GRID_MAX_COUNT)
            return error_set(EFBIG, "found more groups than the limit of %d for a layer with g_idx",
                             GRID_MAX_COUNT);
    }
    struct computed *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, &computed_ops, &formula->layout);
    self->formula = *formula;
    for (enum term term = 0; term < TERM_COUNT; term++)
        npyfs_tensor_retain(formula->grids[term].tensor);
    *out_tensor = &self->tensor;
    return 0;
}
