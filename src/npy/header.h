/* NPY headers, read as every known writer spells them and written as numpy.save does. */
#ifndef NPY_HEADER_H
#define NPY_HEADER_H

#include "base/text.h"
#include "tensor/layout.h"

#define NPY_MAX_HEADER_TEXT (1u << 20)

#define NPY_MAGIC "\x93NUMPY"
#define NPY_MAGIC_SIZE 6

/* The most bytes that npy_header_measure() needs. No header is shorter. */
#define NPY_PREFIX_SIZE 12

/* What comes before the text: the magic, two bytes of version, and the text's length. */
static inline size_t npy_prefix_size(unsigned major_version)
{
    return major_version == 1 ? 10 : NPY_PREFIX_SIZE;
}

/* How types that NumPy lacks are shown. */
enum npy_view {
    NPY_WIDE, /* as float32, where there is a decoder */
    NPY_RAW,  /* as their stored bits */
    NPY_VIEW_COUNT
};

/*
 * Looks at the first `size` bytes of an array. Gives the whole header's length, or 0 while too few
 * bytes are there to tell. -EINVAL, saying what they are instead, as soon as they cannot be NPY.
 */
int npy_header_measure(const void *bytes, size_t size, size_t *out_header_size);

/*
 * Parses a whole header. Raw forms give the stored type in its logical shape. The caller releases
 * the layout's dtype. -EINVAL says what was found and what was expected.
 */
int npy_header_parse(const void *bytes, size_t header_size, struct layout *out_layout);

/*
 * Adds the header to `text`. Its length is `keep_size` if NumPy's spelling and the newline fit in
 * that and the view widens nothing; else, as when `keep_size` is 0, it is numpy.save's.
 */
int npy_header_write(const struct layout *layout, enum npy_view view, size_t keep_size,
                     struct text *text);

/* The length of that header, without allocating. */
size_t npy_header_size(const struct layout *layout, enum npy_view view, size_t keep_size);

/* The length of the data behind it. */
uint64_t npy_data_size(const struct layout *layout, enum npy_view view);

#endif
