/* The Python literals that NPY headers and descrs are made of. */
#ifndef TENSOR_LITERAL_H
#define TENSOR_LITERAL_H

#include "base/text.h"

#include <npyfs/tensor.h>

/* A cursor. Every function passes over space and comments first. Failures are -EINVAL. */
struct literal {
    const char *at;
    const char *end;
    bool latin1; /* else UTF-8 */
};

struct literal_shape {
    size_t rank;
    int64_t dimensions[NPYFS_MAX_RANK];
};

/* The next byte, or -1 at the end. */
int literal_peek(struct literal *literal);

/* Steps over a punctuation mark, or a name such as True, if it comes next. */
bool literal_take(struct literal *literal, char mark);
bool literal_take_name(struct literal *literal, const char *name);

int literal_expect(struct literal *literal, char mark);
int literal_expect_end(struct literal *literal);

/* Steps over what follows an item. Returns 1 if another item comes, or 0 after `closing`. */
int literal_more(struct literal *literal, char closing);

/* Leaves the message "found WHAT COMES NEXT, expected EXPECTED". */
void literal_record_surprise(struct literal *literal, const char *expected);
#define literal_unexpected(literal, expected) (literal_record_surprise(literal, expected), -EINVAL)

int literal_integer(struct literal *literal, int64_t *out_value);

/* Steps over a number such as -1.5e-07, if one comes next that is no integer. */
bool literal_take_float(struct literal *literal);

/* A tuple of integers, none of them negative. */
int literal_shape(struct literal *literal, struct literal_shape *out_shape);

bool literal_at_string(struct literal *literal);

/* Replaces `value` by the string's, in UTF-8 that may also hold NULs and lone surrogates. */
int literal_string(struct literal *literal, struct text *value);

#endif
