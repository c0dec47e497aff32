/* w.npy[42]: a slice as an NPY file. */
#include "view/kind.h"

#include "npy/image.h"
#include "npy/scan.h"

#include <inttypes.h>
#include <string.h>

static int open_npy(const struct view_subject *subject, struct view **out_view)
{
    struct npy_image image;
    int rc = npy_image_init_canonical(&image, subject->tensor, subject->form);
    if (rc == 0)
        rc = view_of_dense(&image.header, image.body, out_view);
    npy_image_deinit(&image);
    return rc;
}

static uint64_t measure_npy(const struct layout *layout, enum npy_view form)
{
    return npy_header_size(layout, form, 0) + npy_data_size(layout, form);
}

static int read_memory(void *bytes, uint64_t offset, void *buffer, size_t size)
{
    memcpy(buffer, (const char *)bytes + offset, size);
    return 0;
}

static int parse_npy(const void *bytes, size_t size, const struct layout *like, enum npy_view form,
                     npyfs_tensor **out_tensor)
{
    (void)like, (void)form;
    struct layout layout;
    size_t header_size;
    int rc = npy_scan(read_memory, (void *)bytes, 0, size, &layout, &header_size);
    /* Bytes that end early are the writer's fault here, and no damage to a file. */
    if (rc < 0)
        return rc == -EIO ? -EINVAL : rc;
    if (size - header_size > layout.bytes)
        rc = error_set(EINVAL, "found %" PRIu64 " bytes after the array, expected none",
                       size - header_size - layout.bytes);
    else
        rc = tensor_wrap(&layout, (char *)bytes + header_size, NULL, 0, NULL, NULL, out_tensor);
    dtype_release(layout.dtype);
    return rc;
}

const struct view_kind view_npy = {
    .ending = "npy", .open = open_npy, .measure = measure_npy, .parse = parse_npy};
