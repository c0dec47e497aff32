/* Changes to a config's text. Any text is safe to change, and JSON stays JSON. */
#include "fuzz.h"

#include "compose/config.h"

#include <jansson.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text config = {0};
    text_add(&config, data, size);
    json_t *before = json_loadb(config.data, config.size, 0, NULL);
    bool found = config_has(&config, "dtype");
    config_replace(&config, "dtype", "7");
    config_remove(&config, "q");
    json_t *after = json_loadb(config.data, config.size, 0, NULL);
    if (before) {
        fuzz_assert(after && !config_has(&config, "q"));
        fuzz_assert(!found || json_object_get(after, "dtype"));
    }
    json_decref(after);
    json_decref(before);
    text_deinit(&config);
    return 0;
}
