/* A bare pickle, so that no container's sizes have to change with it. It is its own storages. */
#include "fuzz.h"

#include "stores/torch/walk.h"

static int locate(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    (void)key;
    *out_extent = (struct extent){.size = storages->input->size};
    return 0;
}

static void walk(const struct pickle *pickle, const char *path)
{
    struct storage_set storages = {.big_endian = pickle->size % 2, .locate = locate};
    struct index *index;
    fuzz_assert(input_open(path, &storages.input) == 0 && index_new(NULL, &index) == 0);
    int rc = walk_pickle(index, &storages, pickle, "");
    fuzz_assert(rc != -ENOMEM);
    if (rc == 0)
        fuzz_read_provider(index_provider(index));
    index_release(index);
    input_release(storages.input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pickle pickle;
    int rc = pickle_parse(&pickle, data, size);
    fuzz_assert(rc == 0 || rc == -EIO || rc == -ENODATA);
    fuzz_assert(pickle.size <= size);
    if (rc == 0)
        walk(&pickle, fuzz_file(data, size));
    pickle_deinit(&pickle);
    return 0;
}
