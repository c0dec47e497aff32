#include "export/npy_file.h"

#include "base/util.h"
#include "export/writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <npyfs/npy.h>
#include <sys/sendfile.h>
#include <unistd.h>

int write_npy(const struct export_job *job, struct sink *sink)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        npyfs_tensor *tensor = NULL;
        rc = export_load(job, i, &tensor);
        if (rc == 0)
            rc = sink_add_npy(sink, job->items[i]->name, tensor);
        npyfs_tensor_release(tensor);
    }
    return rc;
}

int npy_file_count(const char *path, uint64_t *out_count)
{
    *out_count = 0;
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return error_from_errno("cannot open");

    int rc;
    for (npyfs_tensor *tensor; (rc = npyfs_npy_load(stream, NPYFS_NPY_MAP, &tensor)) > 0;) {
        npyfs_tensor_release(tensor);
        ++*out_count;
    }
    fclose(stream);
    return rc < 0 ? error_prefix(rc, "array %" PRIu64, *out_count) : 0;
}

static int copy_to_end(int from, int to)
{
    /* Whatever makes the first way fail, the second either works or fails with the real cause. */
    while (copy_file_range(from, NULL, to, NULL, GIB, 0) > 0)
        continue;
    for (ssize_t n; (n = sendfile(to, from, NULL, GIB)) != 0;) {
        if (n < 0 && errno != EINTR)
            return error_from_errno("cannot copy its arrays");
    }
    return 0;
}

int npy_file_copy(const char *path, int fd)
{
    int from = open(path, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return errno == ENOENT ? 0 : error_from_errno("cannot open");

    /* Arrays behind anything else could never be read. */
    uint64_t count = 0;
    int rc = npy_file_count(path, &count);
    rc = rc < 0 ? error_prefix(rc, "cannot append") : copy_to_end(from, fd);
    close(from);
    return rc;
}
