#include "stores/torch/joblib.h"

#include "base/error.h"
#include "base/util.h"

/* The state of a NumPy dtype. */
enum {
    DTYPE_STATE_SIZE = 5, /* -1 unless its code leaves the size open */
    DTYPE_STATE_FLAGS = 7,
    DTYPE_FLAG_OBJECTS = 1
};

bool joblib_probe(struct value value)
{
    return value_is_call(value, "joblib", "NumpyArrayWrapper") ||
           value_is_call(value, "sklearn.externals.joblib", "NumpyArrayWrapper");
}

static struct value dtype_state(struct value wrapper, size_t index)
{
    return value_item(value_part(value_field(wrapper, "dtype"), OBJECT_STATE), index);
}

bool joblib_holds_objects(struct value wrapper)
{
    struct value flags = dtype_state(wrapper, DTYPE_STATE_FLAGS);
    return flags.kind == VALUE_INT && flags.integer & DTYPE_FLAG_OBJECTS;
}

/* The size is needed also of types that we cannot show, to find the next opcode. */
static bool find_item_size(struct value wrapper, uint64_t *out_size)
{
    struct value size = dtype_state(wrapper, DTYPE_STATE_SIZE);
    struct value code = value_argument(value_field(wrapper, "dtype"), 0);
    *out_size = value_is_size(size) ? (uint64_t)size.integer : 0;
    if (value_is_size(size))
        return true;
    /* As in "f4" and "c16". */
    for (size_t i = 1; code.kind == VALUE_STRING && code.size <= 3 && i < code.size; i++)
        *out_size = *out_size * 10 + (uint8_t)(code.bytes[i] - '0');
    return *out_size > 0;
}

int joblib_skip_data(struct pickle_reader *reader, struct pool *pool, struct value wrapper,
                     struct value *out_blob)
{
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank = 0;
    uint64_t size;
    bool known = find_item_size(wrapper, &size) &&
                 value_to_shape(value_field(wrapper, "shape"), shape, &rank);
    for (size_t i = 0; known && i < rank; i++)
        known = checked_mul(size, (uint64_t)shape[i], &size);
    if (!known)
        return error_set(EIO, "found an array from joblib whose size cannot be told");

    /* Since joblib 1.2, a byte counts the padding that aligns the data. */
    uint8_t padding = 0;
    bool padded = value_field(wrapper, "numpy_array_alignment_bytes").kind == VALUE_INT;
    int rc = padded ? pickle_reader_copy(reader, &padding, 1) : 0;
    if (rc < 0 || (rc = pickle_reader_skip(reader, padding)) < 0 ||
        (rc = pickle_reader_skip(reader, size)) < 0)
        return rc;
    return value_new_blob(pool, reader->at - size, size, out_blob);
}
