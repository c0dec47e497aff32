/* One value of any type as one cell of text. */
#ifndef TEXT_SPELL_H
#define TEXT_SPELL_H

#include "base/text.h"
#include "tensor/dtype.h"
#include "text/digits.h"

/* The most that spell_number() touches. */
#define SPELL_NUMBER_ROOM (2 * DIGITS_ROOM)

/* Whether spell_number() knows the type: one of NumPy's numbers with an id, or complex32. */
static inline bool spell_is_number(const struct dtype *dtype)
{
    return dtype->id != DTYPE_OTHER && (dtype_is_numpy(dtype) || dtype->id == DTYPE_COMPLEX32);
}

/* Writes a little-endian number, at any alignment, and returns the end. A bool is 0 or 1. */
char *spell_number(char *out, enum dtype_id id, const void *value);

/* Adds a value of any type but a record, in either byte order, for cells split by `separator`. */
void spell_value(struct text *text, const struct dtype *dtype, const uint8_t *value,
                 char separator);

/* Adds a string, in quotes if it needs them. Between commas, it can never be taken for a formula.
 */
void spell_string(struct text *text, const char *string, size_t size, char separator);

#endif
