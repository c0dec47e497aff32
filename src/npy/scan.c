#include "npy/scan.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* One read of this much brings the whole header, unless its type is a long record. */
#define HEAD_SIZE 512

static int scan_long_header(npy_read_fn *read, void *context, uint64_t offset, size_t size,
                            struct layout *out_layout)
{
    char *header = malloc(size);
    if (!header)
        return error_no_memory();
    int rc = read(context, offset, header, size);
    if (rc == 0)
        rc = npy_header_parse(header, size, out_layout);
    free(header);
    return rc;
}

int npy_scan(npy_read_fn *read, void *context, uint64_t offset, uint64_t end,
             struct layout *out_layout, size_t *out_header_size)
{
    out_layout->dtype = NULL;
    char head[HEAD_SIZE];
    uint64_t available = offset < end ? end - offset : 0;
    size_t head_size = min_u64(available, sizeof head), size = 0;
    int rc = head_size > 0 ? read(context, offset, head, head_size) : 0;
    if (rc == 0 && head_size > 0)
        rc = npy_header_measure(head, head_size, &size);
    if (rc < 0)
        return rc;
    if (size == 0 || size > available)
        return npy_header_cut_short(available);

    rc = size <= head_size ? npy_header_parse(head, size, out_layout)
                           : scan_long_header(read, context, offset, size, out_layout);
    if (rc == 0 && out_layout->bytes > available - size) {
        rc = npy_data_cut_short(out_layout, available - size);
        dtype_release(out_layout->dtype);
        out_layout->dtype = NULL;
    }
    *out_header_size = size;
    return rc;
}

bool npy_scan_objects(npy_read_fn *read, void *context, uint64_t offset, uint64_t end,
                      size_t *out_header_size)
{
    /* Only NumPy writes pickles, so only its spelling occurs. */
    static const char start[] = "{'descr': '|O";
    char head[NPY_PREFIX_SIZE + sizeof start];
    return range_fits(offset, sizeof head, end) && read(context, offset, head, sizeof head) == 0 &&
           memcmp(head, NPY_MAGIC, NPY_MAGIC_SIZE) == 0 &&
           npy_header_measure(head, sizeof head, out_header_size) == 0 &&
           memcmp(head + npy_prefix_size((uint8_t)head[NPY_MAGIC_SIZE]), start, strlen(start)) == 0;
}

int npy_header_cut_short(uint64_t found)
{
    return error_set(EIO, "cut short: found %" PRIu64 " bytes, expected a whole NPY header", found);
}

int npy_data_cut_short(const struct layout *layout, uint64_t found)
{
    return error_set(EIO, "cut short: found %" PRIu64 " bytes of data, expected %" PRIu64 " for %s",
                     found, layout->bytes, layout_describe(layout).text);
}
