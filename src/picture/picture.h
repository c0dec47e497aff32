/* Pictures of tensors. See npyfs-views(7). */
#ifndef PICTURE_PICTURE_H
#define PICTURE_PICTURE_H

#include "base/text.h"
#include "tensor/tensor.h"

#define PICTURE_MAX_SIDE 2048

/*
 * Adds a PNG file to `png`: an image as itself, a vector as a line plot, and any other tensor as a
 * heat map. It takes one pass and bounded memory. -EINVAL for a tensor that holds no numbers.
 */
int picture_draw(npyfs_tensor *tensor, const char *title, struct text *png);

#endif
