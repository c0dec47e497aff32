/* HDF5's types as NumPy spells them, by h5py's conventions. */
#include "stores/hdf5/library.h"

#ifdef H5_VERS_MAJOR

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* The floats that we know, by the widths of their fields. */
static const struct {
    size_t size, exponent_bits, fraction_bits;
    const char *code;
} floats[] = {{2, 5, 10, "f2"}, {4, 8, 23, "f4"}, {8, 11, 52, "f8"}, {2, 8, 7, "V2"}};

static int lacking(const char *what)
{
    return error_set(ENOTSUP, "found %s, which NPY cannot hold", what);
}

static char order_of(hid_t type)
{
    return h5.H5Tget_order(type) == H5T_ORDER_BE ? '>' : '<';
}

static bool has_member(hid_t type, unsigned number, const char *expected)
{
    char *name = h5.H5Tget_member_name(type, number);
    bool same = name && strcmp(name, expected) == 0;
    h5.H5free_memory(name);
    return same;
}

static int describe_integer(hid_t type, struct text *descr)
{
    size_t size = h5.H5Tget_size(type);
    if (size > 8 || (size & (size - 1)) || h5.H5Tget_precision(type) != 8 * size)
        return lacking("integers of an unusual width");
    bool is_signed = h5.H5Tget_class(type) == H5T_INTEGER && h5.H5Tget_sign(type) == H5T_SGN_2;
    text_add_format(descr, "'%c%c%zu'", order_of(type), is_signed ? 'i' : 'u', size);
    return 0;
}

/* Gives NULL for any other type than such a float. */
static const char *float_code(hid_t type)
{
    size_t sign, exponent, exponent_bits, fraction, fraction_bits, size = h5.H5Tget_size(type);
    if (h5.H5Tget_class(type) != H5T_FLOAT || h5.H5Tget_order(type) > H5T_ORDER_BE ||
        h5.H5Tget_fields(type, &sign, &exponent, &exponent_bits, &fraction, &fraction_bits) < 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        if (floats[i].size == size && floats[i].exponent_bits == exponent_bits &&
            floats[i].fraction_bits == fraction_bits && fraction == 0 &&
            exponent == fraction_bits && h5.H5Tget_ebias(type) == (1u << (exponent_bits - 1)) - 1)
            return floats[i].code[0] == 'V' && order_of(type) == '>' ? NULL : floats[i].code;
    return NULL;
}

static int describe_enumeration(hid_t type, struct text *descr)
{
    if (h5.H5Tget_size(type) == 1 && h5.H5Tget_nmembers(type) == 2 &&
        has_member(type, 0, "FALSE") && has_member(type, 1, "TRUE")) {
        text_add_string(descr, "'|b1'");
        return 0;
    }
    hid_t base = h5.H5Tget_super(type);
    int rc = describe_integer(base, descr);
    h5.H5Tclose(base);
    return rc;
}

static int describe(hid_t type, int depth, struct text *descr);

struct record_member {
    unsigned number;
    size_t offset;
};

static int compare_members(const void *left, const void *right)
{
    const struct record_member *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void add_padding(size_t size, struct text *descr)
{
    if (size > 0)
        text_add_format(descr, "('', '|V%zu'), ", size);
}

/* Adds a member that comes after `*end`, and moves that on. */
static int add_member(hid_t record, struct record_member member, int depth, size_t *end,
                      struct text *descr)
{
    if (member.offset < *end)
        return lacking("records whose fields overlap");
    add_padding(member.offset - *end, descr);
    char *name = h5.H5Tget_member_name(record, member.number);
    text_add_string(descr, "('");
    for (const char *at = name; at && *at; at++)
        text_add_format(descr, strchr("'\\", *at) || (unsigned char)*at < ' ' ? "\\x%02x" : "%c",
                        (unsigned char)*at);
    text_add_string(descr, "', ");
    h5.H5free_memory(name);

    hid_t type = h5.H5Tget_member_type(record, member.number);
    *end = member.offset + h5.H5Tget_size(type);
    int rc = describe(type, depth + 1, descr);
    h5.H5Tclose(type);
    text_add_string(descr, "), ");
    return rc;
}

static bool describe_complex(hid_t type, struct text *descr)
{
    if (h5.H5Tget_nmembers(type) != 2 || !has_member(type, 0, "r") || !has_member(type, 1, "i"))
        return false;
    hid_t real = h5.H5Tget_member_type(type, 0), imaginary = h5.H5Tget_member_type(type, 1);
    size_t half = h5.H5Tget_size(real);
    bool fits = half >= 4 && float_code(real) && float_code(real) == float_code(imaginary) &&
                order_of(real) == order_of(imaginary) && h5.H5Tget_size(type) == 2 * half &&
                h5.H5Tget_member_offset(type, 1) == half;
    if (fits)
        text_add_format(descr, "'%cc%zu'", order_of(real), 2 * half);
    h5.H5Tclose(real);
    h5.H5Tclose(imaginary);
    return fits;
}

static int describe_record(hid_t type, int depth, struct text *descr)
{
    int count = h5.H5Tget_nmembers(type);
    struct record_member *members = count > 0 ? calloc((size_t)count, sizeof *members) : NULL;
    if (!members)
        return count > 0 ? error_no_memory() : lacking("records with no field");
    for (unsigned i = 0; i < (unsigned)count; i++)
        members[i] = (struct record_member){i, h5.H5Tget_member_offset(type, i)};
    qsort(members, (size_t)count, sizeof *members, compare_members);

    size_t end = 0, size = h5.H5Tget_size(type);
    int rc = 0;
    text_add_string(descr, "[");
    for (int i = 0; rc == 0 && i < count; i++)
        rc = add_member(type, members[i], depth, &end, descr);
    free(members);
    if (rc == 0 && end > size)
        return lacking("records whose fields overlap");
    add_padding(size - end, descr);
    text_add_string(descr, "]");
    return rc;
}

/* Only for a record's field, whose shape follows its type. */
static int describe_array(hid_t type, int depth, struct text *descr)
{
    hsize_t shape[HDF5_MAX_RANK];
    int rank = h5.H5Tget_array_ndims(type);
    hid_t base = h5.H5Tget_super(type);
    int rc = rank > HDF5_MAX_RANK || h5.H5Tget_class(base) == H5T_ARRAY ||
                     h5.H5Tget_array_dims2(type, shape) < 0
                 ? lacking("arrays of arrays")
                 : describe(base, depth + 1, descr);
    h5.H5Tclose(base);
    text_add_string(descr, ", (");
    for (int axis = 0; rc == 0 && axis < rank; axis++)
        text_add_format(descr, "%llu, ", (unsigned long long)shape[axis]);
    text_add_string(descr, ")");
    return rc;
}

static int describe(hid_t type, int depth, struct text *descr)
{
    if (depth > DTYPE_MAX_DEPTH)
        return lacking("records that are nested too deeply");
    switch (h5.H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_BITFIELD:
        return describe_integer(type, descr);
    case H5T_ENUM:
        return describe_enumeration(type, descr);
    case H5T_FLOAT:
        if (!float_code(type))
            return lacking("floats of an unusual kind");
        text_add_format(descr, "'%c%s'", order_of(type), float_code(type));
        return 0;
    case H5T_STRING:
        if (h5.H5Tis_variable_str(type) != 0)
            return lacking("strings of varying length");
        text_add_format(descr, "'|S%zu'", h5.H5Tget_size(type));
        return 0;
    case H5T_OPAQUE:
        text_add_format(descr, "'|V%zu'", h5.H5Tget_size(type));
        return 0;
    case H5T_COMPOUND:
        return describe_complex(type, descr) ? 0 : describe_record(type, depth, descr);
    case H5T_ARRAY:
        return depth > 0 ? describe_array(type, depth, descr) : lacking("arrays of arrays");
    case H5T_VLEN:
        return lacking("lists of varying length");
    default:
        return lacking("references or times");
    }
}

/* Keras stores bfloat16 as opaque bytes, with a string in the attribute "dtype". */
static bool is_marked_bfloat16(hid_t dataset)
{
    hid_t attribute =
        h5.H5Aexists(dataset, "dtype") > 0 ? h5.H5Aopen(dataset, "dtype", H5P_DEFAULT) : -1;
    if (attribute < 0)
        return false;
    hid_t type = h5.H5Aget_type(attribute), space = h5.H5Aget_space(attribute);
    char *string = NULL;
    bool marked = h5.H5Tis_variable_str(type) > 0 && h5.H5Sget_simple_extent_npoints(space) == 1 &&
                  h5.H5Aread(attribute, type, &string) >= 0 && string &&
                  strcmp(string, "bfloat16") == 0;
    h5.H5free_memory(string);
    h5.H5Sclose(space);
    h5.H5Tclose(type);
    h5.H5Aclose(attribute);
    return marked;
}

int hdf5_describe_type(hid_t dataset, hid_t type, struct text *descr)
{
    int rc = 0;
    if (h5.H5Tget_class(type) == H5T_OPAQUE && h5.H5Tget_size(type) == 2 &&
        is_marked_bfloat16(dataset))
        text_add_string(descr, "bfloat16");
    else
        rc = describe(type, 0, descr);
    return rc < 0 ? rc : text_status(descr);
}

#endif
