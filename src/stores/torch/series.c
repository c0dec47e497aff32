#include "stores/torch/series.h"

#include <inttypes.h>
#include <stdio.h>

int series_load(struct index *index, const struct pickle_reader *reader, series_fn *load,
                void *context)
{
    int rc = load(index, context, "");
    for (size_t number = 1; rc == 0 && reader->at < reader->end && index_allows_additions(index);
         number++) {
        char folder[24];
        uint64_t start = reader->at;
        snprintf(folder, sizeof folder, "%zu", number);
        rc = load(index, context, folder);
        if (rc < 0 && !is_lack_of_resources(rc)) {
            index_warn(index, "%s: the %" PRIu64 " bytes from byte %" PRIu64 " on are left out: %s",
                       reader->member->input->path, reader->end - start, start, npyfs_last_error());
            return 0;
        }
    }
    return rc;
}
