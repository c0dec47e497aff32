/* The catalog's log, as salvage and read-only opens scan it. */
#include "fuzz.h"

#include "arena/catalog.h"
#include "arena/log.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    unsigned char *bytes = malloc(size + 1);
    fuzz_assert(bytes != NULL);
    memcpy(bytes, data, size);
    struct log plain = log_scan(bytes, size, false);
    fuzz_assert(plain.repairs == 0 && memcmp(bytes, data, size) == 0);

    /* Mending is slow, so only some inputs get it. It never costs a frame, and it lasts. */
    struct log log = log_scan(bytes, size, size % 8 == 0 && size < 8 * (size_t)CATALOG_PAGE);
    fuzz_assert(log.frame_count >= plain.frame_count);
    fuzz_assert(log_scan(bytes, size, false).frame_count == log.frame_count);
    fuzz_assert((log.frame_count == 0) == (log.page_count == 0));
    for (size_t frame = 0; frame < log.frame_count; frame++) {
        uint64_t number;
        const unsigned char *page = log_page(&log, frame, &number);
        fuzz_assert(page + CATALOG_PAGE <= bytes + size && number < UINT32_MAX);
    }
    free(bytes);
    return 0;
}
