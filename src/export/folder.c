/* Writes a folder of NPY files. */
#include "export/stage.h"
#include "export/writer.h"

static int fill(const struct export_job *job, int folder_fd, struct sink *sink)
{
    struct text path = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        npyfs_tensor *tensor = NULL;
        rc = export_load_file(job, i, &path, &tensor);
        if (rc == 0)
            rc = stage_begin(folder_fd, path.data, sink);
        if (rc == 0)
            rc = sink_add_npy(sink, job->items[i]->name, tensor);
        rc = stage_end(rc, path.data, sink);
        npyfs_tensor_release(tensor);
    }
    text_deinit(&path);
    return rc;
}

int write_folder(const struct export_job *job, const char *path)
{
    return stage_run(job, path, fill);
}
