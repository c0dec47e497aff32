/* A CSV or text file: one tensor, named after the file. */
#ifndef STORES_TEXT_H
#define STORES_TEXT_H

#include "stores/format.h"

/*
 * Text has no signature, so this is to be asked last, and only of a file that the user named. It
 * goes by an ending such as ".csv", or else by numbers at the file's start.
 */
bool text_file_probe(const struct input *input);

/* Its own `probe` goes by the start alone. */
extern const struct format format_text;

#endif
