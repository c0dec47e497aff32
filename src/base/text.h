/* A growable string, which may hold any bytes. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>

/* Starts as {0}. Running out of memory sticks, so build first and check text_status() once. */
struct text {
    char *data; /* NUL-terminated; NULL before the first addition */
    size_t size;
    size_t capacity;
    bool failed;
};

void text_add(struct text *text, const void *bytes, size_t size);
void text_add_string(struct text *text, const char *string);
void text_add_format(struct text *text, const char *format, ...) PRINTF_LIKE(2);

/* Adds a character in UTF-8; also a lone surrogate. One beyond Unicode becomes U+FFFD. */
void text_add_character(struct text *text, uint32_t character);

/* Adds a string with control characters and bad UTF-8 as \xNN, so it cannot drive a terminal. */
void text_add_printable(struct text *text, const char *string);

/* Cuts the text to `size` bytes, if it has more. */
void text_truncate(struct text *text, size_t size);

/* 0 or -ENOMEM. */
int text_status(const struct text *text);

/* Hands the string over for free(), and empties the text, also on -ENOMEM. */
int text_finish(struct text *text, char **out_string);

void text_deinit(struct text *text);

/* Decodes the character at the start of `size` bytes. Returns its length; 0 if it is not UTF-8. */
size_t utf8_decode(const char *bytes, size_t size, uint32_t *out_character);

bool is_utf8(const char *bytes, size_t size);

#endif
