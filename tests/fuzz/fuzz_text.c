/* Text as a new tensor, and for one of each kind of type. What is taken prints and reads back. */
#include "fuzz.h"

#include "base/util.h"
#include "text/read.h"
#include "text/survey.h"
#include "text/write.h"

#include <string.h>

static void print(npyfs_tensor *tensor, struct text *text)
{
    struct text_writer writer;
    fuzz_assert(text_writer_init(&writer, tensor, ',') == 0);
    for (uint64_t piece = 0; piece < writer.piece_count; piece++)
        fuzz_assert(text_writer_add_piece(&writer, piece, text) == 0);
    text_writer_deinit(&writer);
}

/* The texts are compared and not the bits, since a NaN loses its sign. */
static void check_round_trip(npyfs_tensor *tensor)
{
    struct text first = {0}, second = {0};
    npyfs_tensor *again;
    print(tensor, &first);
    fuzz_assert(text_read(first.data, first.size, &tensor->layout, &again) == 0);
    print(again, &second);
    fuzz_assert(first.data && second.data && strcmp(first.data, second.data) == 0);
    npyfs_tensor_release(again);
    text_deinit(&first);
    text_deinit(&second);
}

static void check(const uint8_t *data, size_t size, const struct layout *like)
{
    npyfs_tensor *tensor;
    int rc = text_read(data, size, like, &tensor);
    fuzz_assert(rc == 0 || rc == -EINVAL);
    if (rc == 0)
        check_round_trip(tensor);
    npyfs_tensor_release(tensor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const types[] = {
        "bool", "int8",     ">u8",           "float16",       ">f4",
        ">c8",  "bfloat16", "float8_e4m3fn", "float4_e2m1fn", "[('a', '<i2'), ('b', '>f8')]",
    };
    check(data, size, NULL);
    survey_recognizes(data, size);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const struct dtype *dtype;
        struct layout like;
        fuzz_assert(dtype_parse(types[i], &dtype) == 0);
        int64_t shape[] = {2, dtype->id == DTYPE_OTHER ? 1 : 2};
        fuzz_assert(layout_init(&like, dtype, 2, shape, false) == 0);
        check(data, size, &like);
        dtype_release(dtype);
    }
    return 0;
}
