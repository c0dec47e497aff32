/*
 * Numbers as text, whatever the locale. Each function writes at `out`, adds no NUL, and returns the
 * end. It may scribble on all of DIGITS_ROOM bytes.
 */
#ifndef TEXT_DIGITS_H
#define TEXT_DIGITS_H

#include <stdint.h>

#define DIGITS_ROOM 48

char *digits_of_unsigned(char *out, uint64_t value);
char *digits_of_signed(char *out, int64_t value);

/*
 * These take a float's bits, and give the fewest digits that read back as that float, spelled as by
 * Python's repr(): "0.1", "3.0", "1e-05", "-inf", "nan".
 */
char *digits_of_float16(char *out, uint16_t bits);
char *digits_of_float32(char *out, uint32_t bits);
char *digits_of_float64(char *out, uint64_t bits);

#endif
