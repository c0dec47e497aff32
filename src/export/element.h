/* Single values in a report, spelled for people or as JSON. */
#ifndef EXPORT_ELEMENT_H
#define EXPORT_ELEMENT_H

#include "base/text.h"
#include "stats/values.h"

/* Adds a JSON string in ASCII. A name's NUL is restored; a byte that is not UTF-8 is U+FFFD. */
void text_add_json_string(struct text *text, const char *string);

/* Adds an integer exactly, and others to `digits` significant digits or a few more. */
void text_add_number(struct text *text, enum value_kind kind, long double value, int digits);

/* Adds the element at an index in the tensor's own order, for people or as a JSON value. */
int text_add_element(struct text *text, npyfs_tensor *tensor, uint64_t index, bool json);

#endif
