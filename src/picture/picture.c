/* Chooses the kind of picture, and draws the simplest: a tensor that is an image already. */
#include "picture/picture.h"

#include "base/util.h"
#include "picture/chart.h"
#include "picture/png.h"
#include "stats/values.h"

#include <stdlib.h>

struct image {
    uint64_t height, width, channels;
    bool channels_first;
    /* Of this many rows and columns, a large image keeps one. */
    uint64_t step;
    struct bitmap bitmap;
    uint8_t *pixels;
};

static bool is_channel_count(uint64_t length)
{
    return length == 3 || length == 4;
}

static bool find_image(const struct chart *chart, struct image *out_image)
{
    const struct layout *layout = &chart->tensor->layout;
    if (layout->dtype->id != DTYPE_UINT8 || layout->items == 0)
        return false;
    /* An image may be one pixel high, or the only one of a batch. */
    uint64_t shape[3];
    for (size_t axis = 0; axis < 3; axis++)
        shape[axis] = layout->rank == 3 ? (uint64_t)layout->shape[axis] : chart->shape[axis];
    if (layout->rank != 3 && chart->rank != 3)
        return false;
    if (is_channel_count(shape[2]))
        *out_image = (struct image){.height = shape[0], .width = shape[1], .channels = shape[2]};
    else
        *out_image = (struct image){
            .height = shape[1], .width = shape[2], .channels = shape[0], .channels_first = true};
    return is_channel_count(out_image->channels);
}

static void collect(void *context, uint64_t first, const double *values, size_t count)
{
    struct image *image = context;
    uint64_t area = image->height * image->width;
    for (uint64_t i = first; i < first + count; i++) {
        uint64_t pixel = image->channels_first ? i % area : i / image->channels;
        uint64_t channel = image->channels_first ? i / area : i % image->channels;
        uint64_t y = pixel / image->width, x = pixel % image->width;
        if (y % image->step != 0 || x % image->step != 0)
            continue;
        uint64_t place = y / image->step * (uint64_t)image->bitmap.width + x / image->step;
        image->pixels[place * image->channels + channel] = (uint8_t)values[i - first];
    }
}

static int image_draw(struct chart *chart, struct image *image, struct text *png)
{
    image->step = (max_u64(image->height, image->width) - 1) / PICTURE_MAX_SIDE + 1;
    size_t width = (image->width - 1) / image->step + 1;
    size_t height = (image->height - 1) / image->step + 1;
    image->pixels = malloc(width * height * image->channels);
    image->bitmap =
        (struct bitmap){(int)width, (int)height, (int)image->channels, NULL, image->pixels};
    int rc = image->pixels ? chart_scan(chart, collect, image) : error_no_memory();
    if (rc == 0)
        rc = png_write(&image->bitmap, png);
    free(image->pixels);
    return rc;
}

int picture_draw(npyfs_tensor *tensor, const char *title, struct text *png)
{
    const struct layout *layout = &tensor->layout;
    if (value_kind_of(layout->dtype) == VALUE_OTHER)
        return error_set(EINVAL, "found %s, expected numbers for a picture",
                         layout_describe(layout).text);
    struct chart chart = {.tensor = tensor, .title = title};
    for (size_t axis = 0; layout->items > 0 && axis < layout->rank; axis++) {
        if (layout->shape[axis] > 1)
            chart.shape[chart.rank++] = (uint64_t)layout->shape[axis];
    }
    struct image image;
    if (find_image(&chart, &image))
        return image_draw(&chart, &image, png);
    return chart.rank < 2 ? plot_draw(&chart, png) : heat_map_draw(&chart, png);
}
