/* Writing headers. */
#include "base/bytes.h"
#include "base/util.h"
#include "npy/header.h"
#include "tensor/repr.h"
#include "tensor/widen.h"

#define ALIGNMENT 64
/* NumPy leaves room for the axis that appending lengthens to reach this many digits. */
#define GROWTH_DIGITS 21

static const char opening[] = "{'descr': ";
static const char closing[] = ", }";

struct header {
    const char *descr;
    const char *order; /* all between the descr and the shape */
    char shape[REPR_SHAPE_SIZE];
    unsigned major;
    size_t size;
};

static bool is_widened(const struct layout *layout, enum npy_view view)
{
    return view == NPY_WIDE && !dtype_is_numpy(layout->dtype) && dtype_widens(layout->dtype);
}

/* Returns the rank. The shape is flat if blocks run across the ends of rows. */
static size_t count_blocks(const struct layout *layout, int64_t *out_shape)
{
    uint32_t block_items = layout->dtype->block_items;
    if (layout->rank == 0 || layout->shape[layout->rank - 1] % block_items != 0) {
        out_shape[0] = (int64_t)(layout->items / block_items);
        return 1;
    }
    memcpy(out_shape, layout->shape, layout->rank * sizeof *out_shape);
    out_shape[layout->rank - 1] /= block_items;
    return layout->rank;
}

/* Gives the length in Latin-1 if that can hold the text, else in UTF-8. */
static bool measure_latin1(const char *utf8, size_t *out_size)
{
    size_t size = 0, continuations = 0;
    bool latin1 = true;
    for (uint8_t byte; (byte = (uint8_t)utf8[size]) != 0; size++) {
        continuations += (byte & 0xc0) == 0x80;
        latin1 &= byte < 0xc4;
    }
    *out_size = latin1 ? size - continuations : size;
    return latin1;
}

/* The padding is never empty: a text that ends on a boundary gets a whole block of it. */
static size_t padded(unsigned major, size_t text_size)
{
    return align_up(npy_prefix_size(major) + text_size + 1, ALIGNMENT);
}

static unsigned pick_version(bool latin1, size_t size)
{
    return !latin1 ? 3 : size <= npy_prefix_size(1) + UINT16_MAX ? 1 : 2;
}

static void plan(const struct layout *layout, enum npy_view view, size_t keep_size,
                 struct header *header)
{
    bool widened = is_widened(layout, view);
    bool in_blocks = !widened && layout->dtype->block_items > 1;
    int64_t blocks[NPYFS_MAX_RANK];
    size_t rank = in_blocks ? count_blocks(layout, blocks) : layout->rank;
    const int64_t *shape = in_blocks ? blocks : layout->shape;

    header->descr = (widened ? dtype_of(DTYPE_FLOAT32) : layout->dtype)->descr;
    header->order = layout->fortran ? ", 'fortran_order': True, 'shape': "
                                    : ", 'fortran_order': False, 'shape': ";
    size_t text_size;
    bool latin1 = measure_latin1(header->descr, &text_size);
    text_size += strlen(opening) + strlen(header->order) + repr_shape(rank, shape, header->shape) +
                 strlen(closing) + strlen("\n");

    header->major = pick_version(latin1, keep_size);
    header->size = keep_size;
    if (!widened && npy_prefix_size(header->major) + text_size <= keep_size)
        return;
    if (rank > 0)
        text_size +=
            GROWTH_DIGITS - repr_digit_count((uint64_t)shape[layout->fortran ? rank - 1 : 0]);
    header->major = pick_version(latin1, padded(1, text_size));
    header->size = padded(header->major, text_size);
}

static void add_latin1(struct text *text, const char *utf8)
{
    for (const char *end = strchr(utf8, '\0'); utf8 < end;) {
        uint32_t character = 0;
        utf8 += utf8_decode(utf8, (size_t)(end - utf8), &character);
        text_add(text, &(uint8_t){(uint8_t)character}, 1);
    }
}

int npy_header_write(const struct layout *layout, enum npy_view view, size_t keep_size,
                     struct text *text)
{
    static const char spaces[] = "                                                                ";
    struct header header;
    plan(layout, view, keep_size, &header);
    size_t newline = text->size + header.size - 1;

    uint8_t prefix[NPY_PREFIX_SIZE] = NPY_MAGIC;
    prefix[NPY_MAGIC_SIZE] = (uint8_t)header.major;
    store_u32(prefix + NPY_MAGIC_SIZE + 2, (uint32_t)(header.size - npy_prefix_size(header.major)));
    text_add(text, prefix, npy_prefix_size(header.major));
    text_add_string(text, opening);
    if (header.major == 3)
        text_add_string(text, header.descr);
    else
        add_latin1(text, header.descr);
    text_add_string(text, header.order);
    text_add_string(text, header.shape);
    text_add_string(text, closing);
    while (text->size < newline && !text->failed)
        text_add(text, spaces, min_u64(newline - text->size, strlen(spaces)));
    text_add_string(text, "\n");
    return text_status(text);
}

size_t npy_header_size(const struct layout *layout, enum npy_view view, size_t keep_size)
{
    struct header header;
    plan(layout, view, keep_size, &header);
    return header.size;
}

uint64_t npy_data_size(const struct layout *layout, enum npy_view view)
{
    return is_widened(layout, view) ? layout->items * sizeof(float) : layout->bytes;
}
