#include "npy/image.h"

#include "base/util.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <inttypes.h>
#include <string.h>

static int make_body(npyfs_tensor *tensor, enum npy_view view, npyfs_tensor **out_body)
{
    const struct layout *stored = &tensor->layout;
    if (view == NPY_RAW || !dtype_widens(stored->dtype)) {
        *out_body = npyfs_tensor_retain(tensor);
        return 0;
    }
    struct layout wide;
    int rc =
        layout_init(&wide, dtype_of(DTYPE_FLOAT32), stored->rank, stored->shape, stored->fortran);
    return rc < 0 ? rc : convert_tensor(tensor, &wide, out_body);
}

static int init(struct npy_image *image, npyfs_tensor *tensor, enum npy_view view, size_t keep_size)
{
    *image = (struct npy_image){0};
    int rc = npy_header_write(&tensor->layout, view, keep_size, &image->header);
    if (rc == 0)
        rc = make_body(tensor, view, &image->body);
    if (rc == 0)
        image->size = image->header.size + image->body->layout.bytes;
    else
        npy_image_deinit(image);
    return rc;
}

int npy_image_init(struct npy_image *image, npyfs_tensor *tensor, enum npy_view view)
{
    return init(image, tensor, view, tensor->header_size);
}

int npy_image_init_canonical(struct npy_image *image, npyfs_tensor *tensor, enum npy_view view)
{
    return init(image, tensor, view, 0);
}

void npy_image_deinit(struct npy_image *image)
{
    text_deinit(&image->header);
    npyfs_tensor_release(image->body);
    *image = (struct npy_image){0};
}

int npy_image_read(const struct npy_image *image, uint64_t offset, void *buffer, size_t size)
{
    if (!range_fits(offset, size, image->size))
        return error_set(ERANGE,
                         "asked for %zu bytes at offset %" PRIu64 " of a file that has %" PRIu64,
                         size, offset, image->size);
    size_t from_header =
        offset < image->header.size ? min_u64(size, image->header.size - offset) : 0;
    if (from_header > 0)
        memcpy(buffer, image->header.data + offset, from_header);
    if (from_header == size)
        return 0;
    return npyfs_tensor_read(image->body, offset + from_header - image->header.size,
                             (char *)buffer + from_header, size - from_header);
}
