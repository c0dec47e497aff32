/* Sizes as people write them in options. */
#ifndef BASE_AMOUNT_H
#define BASE_AMOUNT_H

#include <stdbool.h>
#include <stdint.h>

/* Reads a positive number, which may have K, M, G or T behind it for a power of 1024. */
bool parse_amount(const char *text, uint64_t *out_amount);

#endif
