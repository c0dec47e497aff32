/* Reading headers. */
#include "base/bytes.h"
#include "base/util.h"
#include "npy/describe.h"
#include "npy/header.h"
#include "tensor/literal.h"

enum key {
    KEY_DESCR,
    KEY_ORDER,
    KEY_SHAPE,
    KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {"descr", "fortran_order", "shape"};

struct fields {
    bool seen[KEY_COUNT];
    const struct dtype *dtype;
    /* The dimensions of a descr that is a subarray, which follow those of the shape. */
    struct literal_shape subarray;
    bool fortran;
    struct literal_shape shape;
};

int npy_header_measure(const void *bytes, size_t size, size_t *out_header_size)
{
    const uint8_t *prefix = bytes;
    *out_header_size = 0;
    if (size > 0 && memcmp(bytes, NPY_MAGIC, min_u64(size, NPY_MAGIC_SIZE)) != 0)
        return error_set(EINVAL, "found %s, expected an NPY array", describe_bytes(bytes, size));
    if (size < NPY_MAGIC_SIZE + 2)
        return 0;
    unsigned major = prefix[NPY_MAGIC_SIZE], minor = prefix[NPY_MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0)
        return error_set(EINVAL, "found NPY version %u.%u, expected 1.0, 2.0 or 3.0", major, minor);
    if (size < npy_prefix_size(major))
        return 0;

    const uint8_t *length = prefix + NPY_MAGIC_SIZE + 2;
    size_t text_size = major == 1 ? load_u16(length) : load_u32(length);
    if (text_size > NPY_MAX_HEADER_TEXT)
        return error_set(EINVAL, "found an NPY header of %zu bytes, above the limit of 1 MiB",
                         text_size);
    /* Callers that read NPY_PREFIX_SIZE bytes must not find that they have passed the header. */
    if (text_size < strlen("{}"))
        return error_set(EINVAL, "found an empty NPY header, expected a dictionary");
    *out_header_size = npy_prefix_size(major) + text_size;
    return 0;
}

static int read_descr(struct literal *literal, struct fields *fields)
{
    bool subarray = literal_take(literal, '(');
    bool is_record = literal_peek(literal) == '[';
    dtype_release(fields->dtype);
    fields->subarray.rank = 0;
    int rc = dtype_read(literal, &fields->dtype);
    if (rc < 0)
        return rc;
    /* A bare name would leave open whether the shape counts elements or blocks. */
    if (!is_record && fields->dtype->block_items > 1)
        return error_set(EINVAL, "found the name '%s', expected its raw form %s",
                         fields->dtype->name, fields->dtype->descr);
    if (!subarray)
        return 0;

    rc = literal_expect(literal, ',');
    if (rc == 0)
        rc = literal_shape(literal, &fields->subarray);
    if (rc < 0)
        return rc;
    literal_take(literal, ',');
    return literal_expect(literal, ')');
}

static int read_value(struct literal *literal, enum key key, struct fields *fields)
{
    if (key == KEY_DESCR)
        return read_descr(literal, fields);
    if (key == KEY_SHAPE)
        return literal_shape(literal, &fields->shape);
    fields->fortran = literal_take_name(literal, "True");
    if (!fields->fortran && !literal_take_name(literal, "False"))
        return literal_unexpected(literal, "True or False");
    return 0;
}

static int read_entry(struct literal *literal, struct text *name, struct fields *fields)
{
    struct literal start = *literal;
    int rc = literal_string(literal, name);
    if (rc < 0)
        return rc;
    enum key key = 0;
    while (key < KEY_COUNT &&
           (name->size != strlen(key_names[key]) || strcmp(name->data, key_names[key]) != 0))
        key++;
    if (key == KEY_COUNT)
        return literal_unexpected(&start, "'descr', 'fortran_order' or 'shape'");

    fields->seen[key] = true;
    rc = literal_expect(literal, ':');
    if (rc == 0)
        rc = read_value(literal, key, fields);
    return rc < 0 ? error_prefix(rc, "%s", key_names[key]) : 0;
}

static int read_dictionary(struct literal *literal, struct fields *fields)
{
    struct text name = {0};
    int rc = literal_expect(literal, '{');
    if (rc == 0)
        rc = !literal_take(literal, '}');
    while (rc > 0) {
        rc = read_entry(literal, &name, fields);
        if (rc == 0)
            rc = literal_more(literal, '}');
    }
    text_deinit(&name);
    if (rc < 0)
        return rc;
    for (enum key key = 0; key < KEY_COUNT; key++)
        if (!fields->seen[key])
            return error_set(EINVAL, "found no '%s'", key_names[key]);
    return literal_expect_end(literal);
}

static int make_layout(struct fields *fields, struct layout *out_layout)
{
    struct literal_shape *shape = &fields->shape;
    if (fields->subarray.rank > 0 && fields->fortran)
        return error_set(EINVAL, "found a subarray dtype in Fortran order, expected C order");
    if (shape->rank + fields->subarray.rank > NPYFS_MAX_RANK)
        return error_set(EINVAL, "found a rank above the limit of %d", NPYFS_MAX_RANK);
    for (size_t i = 0; i < fields->subarray.rank; i++)
        shape->dimensions[shape->rank++] = fields->subarray.dimensions[i];

    /* The last axis of a raw form counts blocks. */
    uint32_t block_items = fields->dtype->block_items;
    if (block_items > 1) {
        if (shape->rank == 0)
            shape->dimensions[shape->rank++] = 1;
        int64_t *last = &shape->dimensions[shape->rank - 1];
        if (__builtin_mul_overflow(*last, block_items, last))
            return error_set(EINVAL, "found 2^63 elements or more of %s", fields->dtype->name);
    }
    int rc =
        layout_init(out_layout, fields->dtype, shape->rank, shape->dimensions, fields->fortran);
    /* What is taken in must be taken again when it comes back in NumPy's longer spelling. */
    if (rc == 0 && fields->dtype->id == DTYPE_OTHER &&
        npy_header_size(out_layout, NPY_RAW, 0) > NPY_PREFIX_SIZE + NPY_MAX_HEADER_TEXT)
        return error_set(EINVAL, "found a dtype whose header passes the limit of 1 MiB");
    return rc;
}

int npy_header_parse(const void *bytes, size_t header_size, struct layout *out_layout)
{
    out_layout->dtype = NULL;
    size_t declared;
    int rc = npy_header_measure(bytes, header_size, &declared);
    if (rc < 0)
        return rc;
    if (declared == 0 || declared > header_size)
        return error_set(EINVAL, "found an NPY header that ends after %zu bytes", header_size);

    const char *start = bytes;
    unsigned major = (uint8_t)start[NPY_MAGIC_SIZE];
    struct literal literal = {start + npy_prefix_size(major), start + declared, major < 3};
    struct fields fields = {0};
    rc = read_dictionary(&literal, &fields);
    if (rc == 0)
        rc = make_layout(&fields, out_layout);
    if (rc == 0)
        return 0;
    dtype_release(fields.dtype);
    out_layout->dtype = NULL;
    return error_prefix(rc, "NPY header");
}
