/* Numbers from text, whatever the locale. */
#ifndef TEXT_DECIMAL_H
#define TEXT_DECIMAL_H

#include <stdbool.h>
#include <stdint.h>

enum decimal_kind {
    DECIMAL_FINITE,
    DECIMAL_INFINITE,
    DECIMAL_NAN,
};

/* A number as it was written. It points into that text. */
struct decimal {
    enum decimal_kind kind;
    bool negative;
    /* '.' or ',' if it has a decimal mark, else 0. */
    char mark;
    /* Its digits, with the mark among them. */
    const char *first;
    const char *end;
    /* The power of ten that the last digit stands for. */
    int64_t exponent;
    /* All the digits as an integer, unless there are more than 19. */
    uint64_t digits;
};

/*
 * Reads a number such as "-12", ".5", "1E-3", "inf" or "NaN" from the start of a text. With
 * `comma`, that may be the decimal mark. Returns the number's end, or NULL if there is none.
 */
const char *decimal_parse(const char *at, const char *end, bool comma, struct decimal *out_number);

/* The nearest double. One that is too large gives infinity. */
double decimal_to_double(const struct decimal *number);

/* A double that rounds to float32, or to any narrower type, just as the decimal itself would. */
double decimal_for_narrowing(const struct decimal *number);

/* The exact magnitude. -EDOM if it is no integer, -ERANGE if it is too large; with no message. */
int decimal_to_integer(const struct decimal *number, uint64_t *out_magnitude);

#endif
