/* Tensor names from files. Each gets a path that stays in the tree and leads back to it. */
#include "fuzz.h"

#include "provider/name.h"

#include <string.h>

static void check_name(const char *name)
{
    struct text path = {0}, again = {0};
    int cut = name_to_path(name, &path);
    fuzz_assert(cut >= 0 || cut == -ENAMETOOLONG);
    if (cut >= 0) {
        fuzz_assert(path_is_valid(path.data) && path_is_tensor(path.data));
        fuzz_assert(name_restore(path.data, cut ? name : NULL, &again) == 0);
        fuzz_assert(strcmp(again.data, name) == 0);
    }
    text_deinit(&again);
    text_deinit(&path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text name = {0}, of_path = {0};
    text_add_string(&name, "");
    name_add_bytes(&name, data, size);
    check_name(name.data);

    /* Through a mount, a file can be made at any path. */
    if (path_is_valid(name.data) && path_is_tensor(name.data))
        fuzz_assert(name_from_path(name.data, &of_path) == 0);
    text_deinit(&of_path);
    text_deinit(&name);
    return 0;
}
