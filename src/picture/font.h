/* A small font for the labels of pictures. */
#ifndef PICTURE_FONT_H
#define PICTURE_FONT_H

#include <stdbool.h>

#define FONT_WIDTH 5
#define FONT_HEIGHT 9

/* Whether a dot of a character is drawn. Characters outside printable ASCII look like '?'. */
bool font_has_dot(char character, int x, int y);

#endif
