/* A vector as a line. Where values share a column of pixels, the line spans all of them. */
#include "picture/chart.h"

#include "base/util.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PLOT_WIDTH 900
#define PLOT_HEIGHT 400
#define PADDING 12
#define MOST_TICKS 6
/* Up to this many values are marked with dots. */
#define MOST_DOTS 100

struct column {
    /* Of its finite values; `min` is above `max` while it has none. */
    double first, last, min, max;
    bool nan, inf;
};

struct plot {
    uint64_t count;
    uint64_t per_column;
    struct box area;
    /* The values at the area's lower and upper edge, less the padding. */
    double low, high;
    struct column columns[PLOT_WIDTH];
};

static void collect(void *context, uint64_t first, const double *values, size_t count)
{
    struct plot *plot = context;
    struct column *column = &plot->columns[first / plot->per_column];
    uint64_t left = plot->per_column - first % plot->per_column;
    for (size_t i = 0; i < count; i++, left--) {
        if (left == 0) {
            column++;
            left = plot->per_column;
        }
        double value = values[i];
        if (!isfinite(value)) {
            *(isnan(value) ? &column->nan : &column->inf) = true;
            continue;
        }
        column->first = column->min > column->max ? value : column->first;
        column->last = value;
        column->min = value < column->min ? value : column->min;
        column->max = value > column->max ? value : column->max;
    }
}

static double x_of(const struct plot *plot, double index)
{
    double share = plot->count > 1 ? index / (double)(plot->count - 1) : 0.5;
    return plot->area.x + PADDING + share * (plot->area.width - 1 - 2 * PADDING);
}

/* Long doubles keep the widest range from overflowing, and the narrowest from vanishing. */
static double y_of(const struct plot *plot, double value)
{
    long double share = ((long double)plot->high - value) / ((long double)plot->high - plot->low);
    return plot->area.y + PADDING + (double)share * (plot->area.height - 1 - 2 * PADDING);
}

static void choose_range(struct plot *plot, const struct chart *chart)
{
    plot->low = chart->min <= chart->max ? chart->min : 0;
    plot->high = chart->min <= chart->max ? chart->max : 0;
    if (plot->low == plot->high) {
        double reach = fabs(plot->low) >= DBL_MIN ? fabs(plot->low) / 2 : 1;
        plot->low = fmax(plot->low - reach, -DBL_MAX);
        plot->high = fmin(plot->high + reach, DBL_MAX);
    }
}

struct ticks {
    size_t count;
    double values[MOST_TICKS + 1];
    struct label labels[MOST_TICKS + 1];
    int widest;
};

static void choose_ticks(const struct plot *plot, struct ticks *ticks)
{
    double step = round_step(fmax(plot->high / MOST_TICKS - plot->low / MOST_TICKS, DBL_MIN));
    int digits = digits_for(plot->low, plot->high, step);
    *ticks = (struct ticks){0};
    for (int i = 0; i <= MOST_TICKS; i++) {
        double value = (ceil(plot->low / step) + i) * step;
        if (!(value >= plot->low && value <= plot->high))
            continue;
        ticks->values[ticks->count] = value;
        struct label *label = &ticks->labels[ticks->count++];
        *label = label_of(value, digits);
        ticks->widest = (int)max_u64((uint64_t)ticks->widest, strlen(label->text) * TEXT_WIDTH);
    }
}

static void draw_grid(const struct plot *plot, const struct ticks *ticks, struct canvas *canvas)
{
    struct box area = plot->area;
    for (size_t i = 0; i < ticks->count; i++) {
        int y = (int)lround(y_of(plot, ticks->values[i]));
        canvas_fill(canvas, (struct box){area.x, y, area.width, 1}, INK_GRID);
        canvas_text(canvas, area.x - 10, y, ANCHOR_RIGHT, INK_FAINT, ticks->labels[i].text);
    }
    uint64_t step = (uint64_t)round_step(fmax((double)plot->count / MOST_TICKS, 1));
    for (uint64_t index = 0; index < plot->count; index += step) {
        int x = (int)lround(x_of(plot, (double)index));
        canvas_fill(canvas, (struct box){x, area.y, 1, area.height}, INK_GRID);
        canvas_text(canvas, x, area.y + area.height + TEXT_HEIGHT, ANCHOR_CENTRE, INK_FAINT,
                    label_of((double)index, 3).text);
    }
    canvas_frame(canvas, area, 0, 1, INK_FAINT);
}

static void draw_columns(const struct plot *plot, struct canvas *canvas)
{
    double radius = plot->per_column > 1 ? 0.6 : 0.9, before_x = NAN, before_y = NAN;
    for (uint64_t i = 0; i * plot->per_column < plot->count; i++) {
        const struct column *column = &plot->columns[i];
        double x = x_of(plot, (double)(i * plot->per_column));
        if (column->nan || column->inf)
            canvas_fill(canvas,
                        (struct box){(int)lround(x) - 1, plot->area.y, 3, plot->area.height},
                        column->nan ? INK_NAN : INK_INF);
        if (column->min > column->max) {
            before_x = NAN;
            continue;
        }
        if (!isnan(before_x))
            canvas_line(canvas, before_x, before_y, x, y_of(plot, column->first), radius);
        canvas_line(canvas, x, y_of(plot, column->min), x, y_of(plot, column->max),
                    plot->count <= MOST_DOTS ? 3 : radius);
        before_x = x;
        before_y = y_of(plot, column->last);
    }
}

static int draw(struct plot *plot, const struct chart *chart, struct text *png)
{
    struct ticks ticks;
    choose_range(plot, chart);
    choose_ticks(plot, &ticks);
    plot->area = (struct box){MARGIN + ticks.widest + 10, HEADING_HEIGHT, PLOT_WIDTH + 2 * PADDING,
                              PLOT_HEIGHT};
    struct canvas canvas;
    int rc = chart_begin(chart, plot->area.x + plot->area.width + 2 * MARGIN,
                         HEADING_HEIGHT + PLOT_HEIGHT + FOOTING_HEIGHT, &canvas);
    if (rc < 0)
        return rc;
    draw_grid(plot, &ticks, &canvas);
    draw_columns(plot, &canvas);
    return canvas_finish(&canvas, png);
}

int plot_draw(struct chart *chart, struct text *png)
{
    struct plot *plot = calloc(1, sizeof *plot);
    if (!plot)
        return error_no_memory();
    plot->count = chart->tensor->layout.items;
    plot->per_column = max_u64((plot->count + PLOT_WIDTH - 1) / PLOT_WIDTH, 1);
    for (size_t i = 0; i < PLOT_WIDTH; i++)
        plot->columns[i] = (struct column){.min = INFINITY, .max = -INFINITY};
    int rc = chart_scan(chart, collect, plot);
    if (rc == 0)
        rc = draw(plot, chart, png);
    free(plot);
    return rc;
}
