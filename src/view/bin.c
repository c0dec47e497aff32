/* w.bin: the data of w.npy with no header, in C order. */
#include "view/kind.h"

#include "npy/describe.h"
#include "tensor/convert.h"
#include "tensor/slice.h"
#include "tensor/widen.h"

#include <inttypes.h>

static int open_bin(const struct view_subject *subject, struct view **out_view)
{
    npyfs_tensor *ordered, *wide = NULL;
    int rc = tensor_select(subject->tensor, NULL, &ordered);
    if (rc == 0 && subject->form == NPY_WIDE)
        rc = convert_widened(ordered, &wide);
    if (rc == 0)
        rc = view_of_dense(&(struct text){0}, wide ? wide : ordered, out_view);
    npyfs_tensor_release(wide);
    npyfs_tensor_release(ordered);
    return rc;
}

static int parse_bin(const void *bytes, size_t size, const struct layout *like, enum npy_view form,
                     npyfs_tensor **out_tensor)
{
    if (!like)
        return error_set(EINVAL,
                         "found %s, expected an NPY array, as there is no tensor whose type and "
                         "shape bare bytes could take",
                         describe_bytes(bytes, size));
    bool widened = form == NPY_WIDE && dtype_widens(like->dtype);
    struct layout layout;
    int rc = layout_init(&layout, widened ? dtype_of(DTYPE_FLOAT32) : like->dtype, like->rank,
                         like->shape, false);
    if (rc < 0)
        return rc;
    if (size != layout.bytes)
        return error_set(EINVAL, "found %zu bytes, expected %" PRIu64 " for %s", size, layout.bytes,
                         layout_describe(&layout).text);
    return tensor_wrap(&layout, (void *)bytes, NULL, 0, NULL, NULL, out_tensor);
}

const struct view_kind view_bin = {
    .ending = "bin", .open = open_bin, .measure = npy_data_size, .parse = parse_bin};
