/* Writing PNG files. */
#ifndef PICTURE_PNG_H
#define PICTURE_PNG_H

#include "base/text.h"

struct colour {
    uint8_t red, green, blue;
};

struct bitmap {
    int width, height;
    /* 3 for RGB, 4 for RGBA, or 1 for an index into the 256 colours of `palette`. */
    int channels;
    const struct colour *palette;
    /* Row after row from the top, with no padding. */
    const uint8_t *pixels;
};

int png_write(const struct bitmap *bitmap, struct text *png);

#endif
