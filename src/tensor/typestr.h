/* NumPy's strings for types that are no records: "<f4", "|S3", "<M8[ns]", "float32", "?". */
#ifndef TENSOR_TYPESTR_H
#define TENSOR_TYPESTR_H

#include <stddef.h>
#include <stdint.h>

/* NumPy keeps item sizes and the dimensions of fields in an int. */
#define TYPESTR_MAX_SIZE INT32_MAX

struct typestr {
    char order; /* '<' or '>', or '|' where it makes no difference */
    char kind;
    uint64_t size;
    /* The bytes that a change of order reverses together: one number, or half a complex one. */
    uint32_t word_size;
    /* What follows the kind in NumPy's own spelling. */
    char rest[24];
};

/* Also takes ml_dtypes' "<f1", which NumPy does not. -EINVAL names the string. */
int typestr_parse(const char *string, size_t size, struct typestr *out_typestr);

#endif
