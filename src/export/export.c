#include "export/export.h"

#include "arena/arena.h"
#include "base/util.h"
#include "export/npy_file.h"
#include "export/pending.h"
#include "export/plan.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *suffix;
    writer_fn *write;
} formats[] = {
    [EXPORT_FOLDER] = {"/", NULL},
    [EXPORT_NPY] = {".npy", write_npy},
    [EXPORT_NPZ] = {".npz", write_npz},
    [EXPORT_SAFETENSORS] = {".safetensors", write_planned},
    [EXPORT_IRPA] = {".irpa", write_planned},
    [EXPORT_GGUF] = {".gguf", write_planned},
};

const char *export_suffix(enum export_format format)
{
    return formats[format == EXPORT_MODEL ? EXPORT_SAFETENSORS : format].suffix;
}

static bool ends_with(const char *path, const char *suffix)
{
    size_t size = strlen(path);
    return size >= strlen(suffix) && strcasecmp(path + size - strlen(suffix), suffix) == 0;
}

int export_format_of(const char *path, enum export_format *out_format)
{
    static const char *const foreign[] = {".ckpt",  ".gz",  ".h5",         ".hdf5", ".json",
                                          ".keras", ".mat", ".onnx",       ".pkl",  ".pt",
                                          ".pt2",   ".pth", ".safetensor", ".tar",  ".zip"};
    *out_format = strcmp(path, "-") == 0 ? EXPORT_NPY : EXPORT_FOLDER;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (ends_with(path, formats[i].suffix))
            *out_format = (enum export_format)i;
    }
    for (size_t i = 0; i < COUNT_OF(foreign); i++) {
        if (ends_with(path, foreign[i]))
            return error_set(EINVAL,
                             "cannot write %s files: expected .safetensors, .npz, .irpa, .gguf, "
                             ".npy or a folder (end its name with a slash)",
                             foreign[i]);
    }
    return *path ? 0 : error_set(EINVAL, "found an empty path, expected a file or a folder");
}

/* Where the bytes of one file come from. */
struct producer {
    produce_fn *produce;
    void *context;
    advance_fn *advance;
    /* They follow the arrays that the file has. */
    bool append;
    /* It goes back to change what it wrote. */
    bool seeks;
};

static int write_to(const struct producer *producer, int fd)
{
    struct sink sink;
    int rc = sink_init(&sink, fd, producer->advance);
    if (rc == 0)
        rc = producer->produce(producer->context, &sink);
    if (rc == 0)
        rc = sink_flush(&sink);
    sink_deinit(&sink);
    return rc;
}

/* A pipe or a device cannot be replaced, only fed. */
static int write_special(const struct producer *producer, const char *path)
{
    if (producer->seeks)
        return error_set(ESPIPE, "found a pipe or device, expected a file for npz");
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_from_errno("cannot open");
    int rc = write_to(producer, fd);
    close(fd);
    return rc;
}

static int write_file(const struct producer *producer, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? error_set(EISDIR, "found a folder, expected a file")
                                       : write_special(producer, path);

    struct pending pending;
    int rc = pending_open(&pending, path);
    if (rc == 0 && producer->append) {
        pending_exclude_others(&pending);
        rc = npy_file_copy(path, pending.fd);
    }
    if (rc == 0)
        rc = write_to(producer, pending.fd);
    if (rc == 0)
        rc = pending_publish(&pending);
    pending_close(&pending);
    return rc;
}

int export_file(const char *path, advance_fn *advance, produce_fn *produce, void *context)
{
    struct producer producer = {.produce = produce, .context = context, .advance = advance};
    int rc = refuse_mount(path);
    if (rc == 0)
        rc = write_file(&producer, path);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}

static int produce_job(void *context, struct sink *sink)
{
    const struct export_job *job = context;
    return formats[job->format].write(job, sink);
}

int export_run(const struct export_job *job, const char *path)
{
    struct producer producer = {produce_job, (void *)job, job->advance, job->append,
                                job->format == EXPORT_NPZ};
    if (strcmp(path, "-") == 0)
        return write_to(&producer, STDOUT_FILENO);

    /* Files beside its catalog would be no tensors of it. */
    if (arena_probe(path))
        return error_set(EINVAL, "%s is an arena; 'npyfs import' copies tensors into one", path);
    int rc = job->format == EXPORT_NPY ? 0 : export_check_titles(job);
    if (rc < 0)
        return rc;

    rc = write_into_mount(job, path);
    if (rc == 0)
        rc = job->format == EXPORT_FOLDER  ? write_folder(job, path)
             : job->format == EXPORT_MODEL ? write_model(job, path)
                                           : write_file(&producer, path);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}
