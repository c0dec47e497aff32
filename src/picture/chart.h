/* What line plots and heat maps share: a pass over the values, a heading, and labels. */
#ifndef PICTURE_CHART_H
#define PICTURE_CHART_H

#include "picture/canvas.h"
#include "tensor/tensor.h"

#define MARGIN 16
/* The room above a chart for its heading, and below it for the labels of its indices. */
#define HEADING_HEIGHT 76
#define FOOTING_HEIGHT 40

struct chart {
    npyfs_tensor *tensor;
    const char *title;
    /* The axes that are longer than 1. */
    size_t rank;
    uint64_t shape[NPYFS_MAX_RANK];

    /* chart_scan() sets these. With no finite value, `min` is above `max`. */
    double min, max;
    uint64_t nan_count, inf_count;
};

/* Takes the values from the index `first` on, counted in C order. */
typedef void values_fn(void *context, uint64_t first, const double *values, size_t count);

int chart_scan(struct chart *chart, values_fn *visit, void *context);

/* Starts a canvas of that size, or wider if the heading needs it, and draws the heading. */
int chart_begin(const struct chart *chart, int width, int height, struct canvas *canvas);

struct label {
    char text[32];
};

/* A value to so many significant digits. Use it in place: `label_of(x, 3).text`. */
struct label label_of(double value, int digits);

/* Enough digits to tell apart the values between two limits that lie `step` apart. */
int digits_for(double low, double high, double step);

/* The least of 1, 2 and 5 times a power of ten that is at least `least`. */
double round_step(double least);

/* Each adds a whole PNG file. A plot needs a rank of at most 1, and a heat map of at least 2. */
int plot_draw(struct chart *chart, struct text *png);
int heat_map_draw(struct chart *chart, struct text *png);

#endif
