#include "unit.h"

#include "base/util.h"
#include "tensor/chunks.h"

#include <stdlib.h>

#define MAX_RANK 4
#define MAX_CHUNKS 64

/* Element number i of the whole holds i. */
struct model {
    struct chunk_source source;
    struct layout layout;
    int64_t boxes[MAX_CHUNKS * 2 * MAX_RANK];
    size_t count;
    uint64_t random;
    size_t opens, destroyed;
};

/* Gives the chunk in either order, and now and then longer than its box. */
static int open_chunk(struct chunk_source *source, size_t number, npyfs_tensor **out_chunk)
{
    struct model *model = CONTAINER_OF(source, struct model, source);
    size_t rank = model->layout.rank;
    const int64_t *box = model->boxes + 2 * rank * number;
    int64_t shape[MAX_RANK];
    bool excess = unit_random(&model->random, 4) == 0;
    for (size_t i = 0; i < rank; i++)
        shape[i] = box[rank + i] + excess;
    struct layout layout;
    assert_ok(layout_init(&layout, model->layout.dtype, rank, shape,
                          unit_random(&model->random, 2) == 0));
    assert_ok(tensor_new(&layout, out_chunk));

    int64_t strides[MAX_RANK], whole_strides[MAX_RANK];
    layout_strides(&layout, strides);
    layout_strides(&model->layout, whole_strides);
    for (int64_t at = 0; at < (int64_t)layout.bytes; at += 4) {
        int64_t offset = 0;
        for (size_t i = 0; i < rank; i++)
            offset += (box[i] + at / strides[i] % shape[i]) * whole_strides[i];
        ((uint32_t *)(*out_chunk)->data)[at / 4] = (uint32_t)(offset / 4);
    }
    model->opens++;
    return 0;
}

static void destroy(struct chunk_source *source)
{
    CONTAINER_OF(source, struct model, source)->destroyed++;
}

static void model_init(struct model *model, size_t rank, const int64_t *shape, uint64_t seed)
{
    *model = (struct model){.source = {open_chunk, destroy}, .count = 1, .random = seed};
    assert_ok(layout_init(&model->layout, dtype_of(DTYPE_UINT32), rank, shape, false));
    memcpy(model->boxes + rank, shape, rank * sizeof *shape);
}

static void split(struct model *model, size_t number, size_t axis, int64_t length)
{
    size_t rank = model->layout.rank;
    int64_t *box = model->boxes + 2 * rank * number;
    int64_t *rest = memcpy(model->boxes + 2 * rank * model->count++, box, 2 * rank * sizeof *box);
    rest[axis] += length;
    rest[rank + axis] -= length;
    box[rank + axis] = length;
}

START_TEST(any_range_of_any_tiling_reads_right)
{
    uint64_t random = (uint64_t)_i + 1;
    int64_t shape[MAX_RANK];
    size_t rank = unit_random(&random, MAX_RANK + 1);
    for (size_t i = 0; i < rank; i++)
        shape[i] = 1 + (int64_t)unit_random(&random, 7);
    struct model model;
    model_init(&model, rank, shape, random);
    for (uint64_t left = rank ? unit_random(&random, MAX_CHUNKS) : 0; left > 0; left--) {
        size_t number = unit_random(&random, model.count), axis = unit_random(&random, rank);
        uint64_t length = (uint64_t)model.boxes[2 * rank * number + rank + axis];
        split(&model, number, axis, (int64_t)unit_random(&random, length + 1));
    }

    struct tiling tiling = {model.count, model.boxes, NULL};
    npyfs_tensor *tensor;
    assert_ok(tiling_check(&model.layout, &tiling));
    assert_ok(tensor_from_chunks(&model.layout, &tiling, &model.source, &tensor));
    uint32_t expected[7 * 7 * 7 * 7], found[COUNT_OF(expected)];
    for (uint32_t i = 0; i < COUNT_OF(expected); i++)
        expected[i] = i;
    for (int i = 0; i < 50; i++) {
        uint64_t offset = unit_random(&random, model.layout.bytes);
        size_t size = 1 + unit_random(&random, model.layout.bytes - offset);
        memset(found, 0xff, sizeof found);
        assert_ok(npyfs_tensor_read(tensor, offset, found, size));
        ck_assert_mem_eq(found, (char *)expected + offset, size);
    }
    npyfs_tensor_release(tensor);
    ck_assert_uint_eq(model.destroyed, 1);
}
END_TEST

START_TEST(reading_through_opens_each_chunk_once)
{
    struct model model;
    model_init(&model, 2, (int64_t[]){40, 30}, 1);
    split(&model, 0, 1, 7);
    split(&model, 0, 0, 13);
    npyfs_tensor *tensor;
    assert_ok(tensor_from_chunks(&model.layout, &(struct tiling){3, model.boxes, NULL},
                                 &model.source, &tensor));
    for (uint32_t i = 0, value; i < 1200; i++) {
        assert_ok(npyfs_tensor_read(tensor, (uint64_t)i * 4, &value, 4));
        ck_assert_uint_eq(value, i);
        if (i == 0)
            ck_assert_uint_eq(model.opens, 1);
    }
    ck_assert_uint_eq(model.opens, 3);
    npyfs_tensor_release(tensor);
}
END_TEST

START_TEST(a_gap_reads_as_the_fill_or_is_refused)
{
    struct model model;
    model_init(&model, 2, (int64_t[]){2, 3}, 1);
    split(&model, 0, 1, 1);
    struct tiling tiling = {1, model.boxes, NULL};
    assert_fails(tiling_check(&model.layout, &tiling), EIO, "a chunk is missing: found 2 elements");

    const uint32_t fill = 0x01020304, expected[] = {0, fill, fill, 3, fill, fill};
    char found[sizeof expected - 1];
    npyfs_tensor *tensor;
    tiling.fill = &fill;
    assert_ok(tiling_check(&model.layout, &tiling));
    assert_ok(tensor_from_chunks(&model.layout, &tiling, &model.source, &tensor));
    assert_ok(npyfs_tensor_read(tensor, 1, found, sizeof found));
    ck_assert_mem_eq(found, (const char *)expected + 1, sizeof found);
    npyfs_tensor_release(tensor);
}
END_TEST

START_TEST(boxes_that_overlap_or_stick_out_are_refused)
{
    struct model model;
    model_init(&model, 2, (int64_t[]){4, 4}, 1);
    /* They hold sixteen elements, as the whole does. */
    const int64_t crossed[] = {0, 0, 2, 4, 0, 0, 4, 2};
    assert_fails(tiling_check(&model.layout, &(struct tiling){2, crossed, NULL}), EIO, "overlap");
    const int64_t outside[] = {0, 1, 4, 4}, negative[] = {-1, 0, 4, 4};
    assert_fails(tiling_check(&model.layout, &(struct tiling){1, outside, NULL}), EIO, "axis 1");
    assert_fails(tiling_check(&model.layout, &(struct tiling){1, negative, NULL}), EIO, "axis 0");
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_range_of_any_tiling_reads_right, 0, 200);
    tcase_add_test(tests, reading_through_opens_each_chunk_once);
    tcase_add_test(tests, a_gap_reads_as_the_fill_or_is_refused);
    tcase_add_test(tests, boxes_that_overlap_or_stick_out_are_refused);
    return "chunks";
}
