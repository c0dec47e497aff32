#include "fuzz.h"

#include "base/util.h"
#include "npy/image.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A small file may rightly show huge tensors, and many. */
#define READ_SIZE 2051
#define MAX_TENSORS 64

static char folder[PATH_MAX - 32], store_path[PATH_MAX], shard_path[PATH_MAX];
static int store_fd = -1;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false; last error: %s\n", file, line, condition,
            npyfs_last_error());
    abort();
}

static void remove_folder(void)
{
    unlink(store_path);
    unlink(shard_path);
    rmdir(folder);
}

static void write_shard(void)
{
    static const char header[] = "{\"a\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]},"
                                 "\"b\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[8,12]}}";
    const uint64_t header_size = strlen(header);
    const float values[] = {1, 2, 3};
    int fd = open(shard_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    fuzz_assert(file_write(fd, &header_size, sizeof header_size) == 0);
    fuzz_assert(file_write(fd, header, header_size) == 0);
    fuzz_assert(file_write(fd, values, sizeof values) == 0);
    close(fd);
}

/* The store is a link to a memfd, so no input ever waits for a disk. */
static void make_folder(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/npyfs-fuzz-XXXXXX", parent ? parent : "/tmp");
    fuzz_assert(mkdtemp(folder));
    snprintf(store_path, sizeof store_path, "%s/store", folder);
    snprintf(shard_path, sizeof shard_path, "%s/shard.safetensors", folder);
    atexit(remove_folder);
    write_shard();

    char target[32];
    store_fd = memfd_create("store", MFD_CLOEXEC);
    snprintf(target, sizeof target, "/proc/self/fd/%d", store_fd);
    fuzz_assert(store_fd >= 0 && symlink(target, store_path) == 0);
}

const char *fuzz_file(const uint8_t *data, size_t size)
{
    if (store_fd < 0)
        make_folder();
    fuzz_assert(ftruncate(store_fd, (off_t)size) == 0);
    fuzz_assert(file_write_at(store_fd, 0, data, size) == 0);
    return store_path;
}

/* Bad input is the input's fault, never a lack of memory or a range that we got wrong. */
static void check_result(int rc)
{
    fuzz_assert(rc != -ENOMEM && rc != -ERANGE && rc != -EFAULT);
    fuzz_assert(rc >= 0 || npyfs_last_error()[0]);
}

void fuzz_read_tensor(npyfs_tensor *tensor)
{
    for (enum npy_view view = 0; view < NPY_VIEW_COUNT; view++) {
        struct npy_image image;
        fuzz_assert(npy_image_init(&image, tensor, view) == 0);
        fuzz_assert(image.size == npy_header_size(&tensor->layout, view, tensor->header_size) +
                                      npy_data_size(&tensor->layout, view));
        size_t size = min_u64(image.size, READ_SIZE);
        char *buffer = malloc(size);
        for (uint64_t half = 0; half <= (size < image.size ? 2 : 0); half++)
            check_result(npy_image_read(&image, (image.size - size) * half / 2, buffer, size));
        free(buffer);
        npy_image_deinit(&image);
    }
}

struct visit {
    npyfs_provider *provider;
    size_t count;
};

static int read_named(void *context, const char *name)
{
    struct visit *visit = context;
    npyfs_tensor *tensor;
    int rc = npyfs_provider_load(visit->provider, NULL, name, &tensor);
    check_result(rc);
    fuzz_assert(rc != -ENOENT);
    if (rc == 0)
        fuzz_read_tensor(tensor);
    npyfs_tensor_release(tensor);
    return ++visit->count == MAX_TENSORS;
}

void fuzz_read_provider(npyfs_provider *provider)
{
    struct visit visit = {.provider = provider};
    char *metadata;
    fuzz_assert(npyfs_provider_metadata(provider, &metadata) == 0);
    free(metadata);
    fuzz_assert(npyfs_provider_list(provider, NULL, read_named, &visit) >= 0);
}

static void hear_warning(void *context, const char *message)
{
    (void)context;
    fuzz_assert(strlen(message) > 0);
}

int fuzz_store(const struct format *format, const uint8_t *data, size_t size)
{
    if (!format->probe(data, min_u64(size, FORMAT_HEAD_SIZE)))
        return -1;
    npyfs_options options = {.struct_size = sizeof options, .warn = hear_warning};
    npyfs_provider *provider;
    int rc = npyfs_provider_open(fuzz_file(data, size), &options, &provider);
    check_result(rc);
    if (rc < 0)
        return 0;
    fuzz_read_provider(provider);
    npyfs_provider_release(provider);
    return 0;
}
