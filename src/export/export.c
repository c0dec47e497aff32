#include "export/export.h"

#include "arena/arena.h"
#include "base/util.h"
#include "export/npy_file.h"
#include "export/pending.h"
#include "export/writer.h"
#include "provider/name.h"
#include "stores/irpa.h"
#include "stores/safetensors.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *suffix;
    writer_fn *write;
    /* NULL for the formats made of NPY, which has a form for every type, order and byte order. */
    const char *(*type_name)(enum dtype_id id);
} formats[] = {
    [EXPORT_FOLDER] = {"/", NULL, NULL},
    [EXPORT_NPY] = {".npy", write_npy, NULL},
    [EXPORT_NPZ] = {".npz", write_npz, NULL},
    [EXPORT_SAFETENSORS] = {".safetensors", write_safetensors, safetensors_type_name},
    [EXPORT_IRPA] = {".irpa", write_irpa, irpa_type_name},
};

static bool ends_with(const char *path, const char *suffix)
{
    size_t size = strlen(path);
    return size >= strlen(suffix) && strcasecmp(path + size - strlen(suffix), suffix) == 0;
}

int export_format_of(const char *path, enum export_format *out_format)
{
    static const char *const foreign[] = {".bin",        ".ckpt", ".gguf", ".h5",  ".json", ".mat",
                                          ".onnx",       ".pkl",  ".pt",   ".pth", ".tar",  ".zip",
                                          ".safetensor", ".hdf5", ".csv",  ".txt", ".gz"};
    *out_format = strcmp(path, "-") == 0 ? EXPORT_NPY : EXPORT_FOLDER;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (ends_with(path, formats[i].suffix))
            *out_format = (enum export_format)i;
    }
    for (size_t i = 0; i < COUNT_OF(foreign); i++) {
        if (ends_with(path, foreign[i]))
            return error_set(EINVAL,
                             "cannot write %s files: expected .safetensors, .npz, .irpa, .npy or "
                             "a folder (end its name with a slash)",
                             foreign[i]);
    }
    return *path ? 0 : error_set(EINVAL, "found an empty path, expected a file or a folder");
}

static int choose_layout(const struct export_job *job, const struct layout *stored,
                         struct layout *out_layout)
{
    const struct dtype *dtype = stored->dtype;
    const struct dtype *float32 = dtype_of(DTYPE_FLOAT32);
    bool may_widen = !job->raw && dtype_widens(dtype);
    if (!formats[job->format].type_name)
        return layout_init(out_layout, may_widen ? float32 : dtype, stored->rank, stored->shape,
                           stored->fortran);

    /* IREE itself keeps quantized tensors as bytes with no type. */
    bool as_bytes = job->format == EXPORT_IRPA && job->raw && !dtype_is_numpy(dtype);
    if (as_bytes || formats[job->format].type_name(dtype->id))
        return layout_init(out_layout, dtype_of(dtype->id), stored->rank, stored->shape, false);
    if (may_widen)
        return layout_init(out_layout, float32, stored->rank, stored->shape, false);
    return error_set(EINVAL, "%s cannot hold %s; %s", formats[job->format].suffix + 1,
                     dtype_label(dtype),
                     dtype_widens(dtype) ? "without --raw it is widened to float32"
                                         : "leave it out, or export to .npz or a folder");
}

int export_load(const struct export_job *job, size_t index, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    npyfs_tensor *stored = NULL;
    int rc = npyfs_provider_load(job->source, NULL, job->names[index], &stored);
    if (rc < 0)
        return rc;

    struct layout layout;
    rc = choose_layout(job, &stored->layout, &layout);
    if (rc == 0)
        rc = convert_tensor(stored, &layout, out_tensor);
    npyfs_tensor_release(stored);
    return rc == 0 ? 0 : error_prefix(rc, "%s", job->names[index]);
}

int export_load_file(const struct export_job *job, size_t index, struct text *path,
                     npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    text_truncate(path, 0);
    int rc = name_to_path(job->names[index], path);
    if (rc >= 0)
        rc = text_status(path);
    return rc < 0 ? rc : export_load(job, index, out_tensor);
}

int export_add_data(const struct export_job *job, size_t index, struct sink *sink)
{
    npyfs_tensor *tensor = NULL;
    int rc = export_load(job, index, &tensor);
    if (rc == 0)
        rc = sink_add_tensor(sink, job->names[index], tensor);
    npyfs_tensor_release(tensor);
    return rc;
}

int export_check(const struct export_job *job, uint64_t *out_bytes)
{
    *out_bytes = 0;
    for (size_t i = 0; i < job->count; i++) {
        npyfs_tensor *tensor = NULL;
        int rc = export_load(job, i, &tensor);
        if (rc != 0)
            return rc;
        /* Half of the range leaves the writers room for their headers and padding. */
        bool fits =
            checked_add(*out_bytes, tensor->layout.bytes, out_bytes) && *out_bytes <= INT64_MAX / 2;
        npyfs_tensor_release(tensor);
        if (!fits)
            return error_set(EFBIG, "the tensors hold more bytes than a file can");
    }
    return 0;
}

bool is_utf8(const char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t character;
        length = utf8_decode(bytes + at, size - at, &character);
        if (length == 0)
            return false;
    }
    return true;
}

static int write_to(const struct export_job *job, int fd)
{
    struct sink sink;
    int rc = sink_init(&sink, fd, job->advance);
    if (rc == 0)
        rc = formats[job->format].write(job, &sink);
    if (rc == 0)
        rc = sink_flush(&sink);
    sink_deinit(&sink);
    return rc;
}

/* A pipe or a device cannot be replaced, only fed. */
static int write_special(const struct export_job *job, const char *path)
{
    if (job->format == EXPORT_NPZ)
        return error_set(ESPIPE, "found a pipe or device, expected a file for npz");
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_from_errno("cannot open");
    int rc = write_to(job, fd);
    close(fd);
    return rc;
}

static int write_file(const struct export_job *job, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? error_set(EISDIR, "found a folder, expected a file")
                                       : write_special(job, path);

    struct pending pending;
    int rc = pending_open(&pending, path);
    if (rc == 0 && job->append) {
        pending_exclude_others(&pending);
        rc = npy_file_copy(path, pending.fd);
    }
    if (rc == 0)
        rc = write_to(job, pending.fd);
    if (rc == 0)
        rc = pending_publish(&pending);
    pending_close(&pending);
    return rc;
}

int export_run(const struct export_job *job, const char *path)
{
    if (strcmp(path, "-") == 0)
        return write_to(job, STDOUT_FILENO);

    /* Files beside its catalog would be no tensors of it. */
    if (arena_probe(path))
        return error_set(EINVAL, "%s is an arena; 'npyfs import' copies tensors into one", path);

    int rc = write_into_mount(job, path);
    if (rc == 0)
        rc = job->format == EXPORT_FOLDER ? write_folder(job, path) : write_file(job, path);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}
