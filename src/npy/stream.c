#include "base/util.h"
#include "npy/image.h"
#include "npy/scan.h"

#include <npyfs/npy.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What is allocated on a header's word alone, and what is converted at a time. */
#define CHUNK_SIZE MIB

struct mapping {
    void *start;
    size_t size;
};

/* Reads less than `size` only at the end of the stream. */
static int read_up_to(FILE *stream, void *buffer, size_t size, size_t *out_done)
{
    for (*out_done = 0; *out_done < size;) {
        clearerr(stream);
        *out_done += fread((char *)buffer + *out_done, 1, size - *out_done, stream);
        if (feof(stream))
            break;
        if (ferror(stream) && errno != EINTR)
            return error_from_errno("cannot read");
    }
    return 0;
}

int npy_scan_stream(FILE *stream, struct layout *out_layout)
{
    char prefix[NPY_PREFIX_SIZE];
    size_t found, size, more;
    int rc = read_up_to(stream, prefix, sizeof prefix, &found);
    if (rc < 0 || found == 0)
        return rc;
    rc = npy_header_measure(prefix, found, &size);
    if (rc < 0)
        return rc;
    if (size == 0)
        return npy_header_cut_short(found);

    char *header = malloc(size);
    if (!header)
        return error_no_memory();
    memcpy(header, prefix, found);
    rc = read_up_to(stream, header + found, size - found, &more);
    if (rc == 0)
        rc = found + more < size ? npy_header_cut_short(found + more)
                                 : npy_header_parse(header, size, out_layout);
    free(header);
    return rc < 0 ? rc : 1;
}

static int read_at_once(FILE *stream, const struct layout *layout, npyfs_tensor **out_tensor)
{
    npyfs_tensor *tensor;
    size_t found = 0;
    int rc = tensor_new(layout, &tensor);
    if (rc == 0)
        rc = read_up_to(stream, tensor->data, layout->bytes, &found);
    if (rc == 0 && found < layout->bytes)
        rc = npy_data_cut_short(layout, found);
    if (rc < 0)
        npyfs_tensor_release(tensor);
    else
        *out_tensor = tensor;
    return rc;
}

/* A header can declare any size, so memory grows only with the bytes that really come. */
static int read_growing(FILE *stream, const struct layout *layout, npyfs_tensor **out_tensor)
{
    char *data = NULL;
    int rc = 0;
    for (size_t done = 0, more; done < layout->bytes && rc == 0; done += more) {
        size_t size = min_u64(layout->bytes, max_u64(CHUNK_SIZE, 2 * done));
        char *larger = realloc(data, size);
        if (!larger) {
            rc = error_no_memory();
            break;
        }
        data = larger;
        rc = read_up_to(stream, data + done, size - done, &more);
        if (rc == 0 && done + more < size)
            rc = npy_data_cut_short(layout, done + more);
    }
    if (rc == 0)
        rc = tensor_wrap(layout, data, NULL, NPYFS_TENSOR_WRITABLE, free, data, out_tensor);
    if (rc != 0)
        free(data);
    return rc;
}

static void unmap(void *context)
{
    struct mapping *mapping = context;
    munmap(mapping->start, mapping->size);
    free(mapping);
}

/* Reads instead where the file cannot be mapped. */
static int map_data(FILE *stream, off_t offset, const struct layout *layout,
                    npyfs_tensor **out_tensor)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return error_no_memory();
    off_t lead = offset % sysconf(_SC_PAGESIZE);
    mapping->size = (size_t)lead + layout->bytes;
    mapping->start =
        mmap(NULL, mapping->size, PROT_READ, MAP_SHARED, fileno(stream), offset - lead);
    if (mapping->start == MAP_FAILED) {
        free(mapping);
        return read_at_once(stream, layout, out_tensor);
    }

    char *data = (char *)mapping->start + lead;
    int rc = fseeko(stream, (off_t)layout->bytes, SEEK_CUR) < 0
                 ? error_from_errno("cannot seek")
                 : tensor_wrap(layout, data, NULL, 0, unmap, mapping, out_tensor);
    if (rc < 0)
        unmap(mapping);
    return rc;
}

static int read_data(FILE *stream, bool map, const struct layout *layout, npyfs_tensor **out_tensor)
{
    if (layout->bytes == 0 || (layout->bytes <= CHUNK_SIZE && !map))
        return read_at_once(stream, layout, out_tensor);

    struct stat status;
    int fd = fileno(stream);
    off_t offset =
        fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? ftello(stream) : -1;
    if (offset < 0 || offset > status.st_size)
        return read_growing(stream, layout, out_tensor);
    if (layout->bytes > (uint64_t)(status.st_size - offset))
        return npy_data_cut_short(layout, (uint64_t)(status.st_size - offset));
    return map ? map_data(stream, offset, layout, out_tensor)
               : read_at_once(stream, layout, out_tensor);
}

int npyfs_npy_load(FILE *stream, uint32_t flags, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (flags & ~NPYFS_NPY_MAP)
        return error_set(EINVAL, "found the flags %#x, expected 0 or NPYFS_NPY_MAP", flags);

    flockfile(stream);
    struct layout layout = {0};
    int found = npy_scan_stream(stream, &layout);
    int rc = found > 0 ? read_data(stream, flags & NPYFS_NPY_MAP, &layout, out_tensor) : 0;
    funlockfile(stream);
    dtype_release(layout.dtype);
    return rc < 0 ? rc : found;
}

static int write_all(FILE *stream, const void *bytes, size_t size)
{
    return fwrite(bytes, 1, size, stream) == size ? 0 : error_from_errno("cannot write");
}

static int write_body(FILE *stream, npyfs_tensor *body)
{
    uint64_t bytes = body->layout.bytes;
    if (bytes == 0)
        return 0;
    if (tensor_memory(body))
        return write_all(stream, body->data, bytes);

    char *chunk = malloc(min_u64(bytes, CHUNK_SIZE));
    int rc = chunk ? 0 : error_no_memory();
    for (uint64_t done = 0; done < bytes && rc == 0; done += CHUNK_SIZE) {
        size_t size = min_u64(bytes - done, CHUNK_SIZE);
        rc = npyfs_tensor_read(body, done, chunk, size);
        if (rc == 0)
            rc = write_all(stream, chunk, size);
    }
    free(chunk);
    return rc;
}

static int write_image(FILE *stream, bool append, const struct npy_image *image)
{
    /* A pipe is always at its end. */
    if (append && fseeko(stream, 0, SEEK_END) < 0 && errno != ESPIPE)
        return error_from_errno("cannot seek");
    int rc = write_all(stream, image->header.data, image->header.size);
    if (rc == 0)
        rc = write_body(stream, image->body);
    if (rc == 0 && fflush(stream) != 0)
        rc = error_from_errno("cannot write");
    return rc;
}

int npyfs_npy_save(FILE *stream, uint32_t flags, npyfs_tensor *tensor)
{
    if (flags & ~(NPYFS_NPY_APPEND | NPYFS_NPY_RAW))
        return error_set(EINVAL, "found the flags %#x, expected NPYFS_NPY_APPEND or NPYFS_NPY_RAW",
                         flags);
    struct npy_image image;
    int rc = npy_image_init_canonical(&image, tensor, flags & NPYFS_NPY_RAW ? NPY_RAW : NPY_WIDE);
    if (rc < 0)
        return rc;
    flockfile(stream);
    rc = write_image(stream, flags & NPYFS_NPY_APPEND, &image);
    funlockfile(stream);
    npy_image_deinit(&image);
    return rc;
}
