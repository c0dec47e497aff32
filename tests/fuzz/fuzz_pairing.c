/* A Hugging Face name on its way to a GGUF's tensor. The first two bytes give heads and rows. */
#include "fuzz.h"

#include "diff/pairing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void restore(struct gguf_origin origin, int64_t rows)
{
    static uint8_t blocks[UINT8_MAX * 34];
    npyfs_array array = {"q8_0", 2, (int64_t[]){rows, 32}, NULL, blocks};
    npyfs_tensor *stored = NULL, *restored = NULL;
    fuzz_assert(npyfs_tensor_wrap(&array, 0, NULL, NULL, &stored) == 0);
    int rc = gguf_restore(stored, origin, &restored);
    fuzz_assert(rc == 0 || rc == -EINVAL || rc == -ERANGE);
    npyfs_summary summary = {.struct_size = sizeof summary};
    fuzz_assert(rc < 0 || npyfs_tensor_summarize(restored, &summary) == 0);
    fuzz_assert(rc < 0 || summary.finite_count == (uint64_t)(origin.is_expert ? 32 : 32 * rows));
    npyfs_tensor_release(restored);
    npyfs_tensor_release(stored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return -1;
    char *name = strndup((const char *)data + 2, size - 2);
    size_t skip = wrapper_size(name);
    fuzz_assert(skip <= strlen(name) && wrapper_size(name + skip) == 0);

    struct gguf_model model = {.query_heads = data[0], .key_heads = data[0] / 2u};
    struct gguf_name converted;
    struct gguf_origin origin;
    if (gguf_model_convert(&model, name + skip, &converted, &origin)) {
        /* The name was not cut. */
        fuzz_assert(strcmp(strrchr(converted.text, '.'), strrchr(name, '.')) == 0);
        restore(origin, data[1]);
    }
    free(name);
    return 0;
}
