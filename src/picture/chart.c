#include "picture/chart.h"

#include "base/util.h"
#include "picture/picture.h"
#include "stats/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VALUES_PER_READ 32768
#define LONGEST_TITLE ((PICTURE_MAX_SIDE - 2 * MARGIN) / TEXT_WIDTH)

static void tally(struct chart *chart, const double *values, size_t count)
{
    double min = chart->min, max = chart->max;
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        if (isfinite(value)) {
            min = value < min ? value : min;
            max = value > max ? value : max;
        } else {
            ++*(isnan(value) ? &chart->nan_count : &chart->inf_count);
        }
    }
    chart->min = min;
    chart->max = max;
}

int chart_scan(struct chart *chart, values_fn *visit, void *context)
{
    chart->min = INFINITY;
    chart->max = -INFINITY;
    npyfs_tensor *doubles = NULL;
    double *values = malloc(VALUES_PER_READ * sizeof *values);
    int rc = values ? values_as_doubles(chart->tensor, false, &doubles) : error_no_memory();
    uint64_t total = chart->tensor->layout.items;
    for (uint64_t first = 0; rc == 0 && first < total; first += VALUES_PER_READ) {
        size_t count = min_u64(VALUES_PER_READ, total - first);
        rc = npyfs_tensor_read(doubles, first * sizeof *values, values, count * sizeof *values);
        if (rc == 0) {
            tally(chart, values, count);
            visit(context, first, values, count);
        }
    }
    npyfs_tensor_release(doubles);
    free(values);
    return rc;
}

struct label label_of(double value, int digits)
{
    struct label label;
    value += 0.0; /* This drops the sign of a zero. */
    if (fabs(value) < 1e7 && fabs(value) >= pow(10, digits))
        snprintf(label.text, sizeof label.text, "%.0f", value);
    else
        snprintf(label.text, sizeof label.text, "%.*g", digits, value);
    return label;
}

int digits_for(double low, double high, double step)
{
    double needed = floor(log10(fmax(fabs(low), fabs(high)))) - floor(log10(step)) + 1;
    return needed > 17 ? 17 : needed > 3 ? (int)needed : 3;
}

double round_step(double least)
{
    double power = pow(10, floor(log10(least)));
    double factor = least / power;
    return power * (factor <= 1 ? 1 : factor <= 2 ? 2 : factor <= 5 ? 5 : 10);
}

static void describe(const struct chart *chart, char *text, size_t size)
{
    struct layout_text layout = layout_describe(&chart->tensor->layout);
    if (chart->min > chart->max) {
        snprintf(text, size, "%.80s  no finite values", layout.text);
        return;
    }
    int digits = 4;
    if (chart->min < chart->max)
        digits = digits_for(chart->min, chart->max, chart->max / 2 - chart->min / 2) + 1;
    snprintf(text, size, "%.80s  %s%s to %s", layout.text,
             value_kind_of(chart->tensor->layout.dtype) == VALUE_COMPLEX ? "magnitudes " : "",
             label_of(chart->min, digits).text, label_of(chart->max, digits).text);
}

/* One entry of the key, which is empty for a count of 0. */
static struct label key_of(uint64_t count, const char *kind)
{
    struct label label = {""};
    if (count > 0)
        snprintf(label.text, sizeof label.text, "    %" PRIu64 " %s", count, kind);
    return label;
}

static int draw_key(struct canvas *canvas, int x, int y, const struct label *key, int ink)
{
    if (*key->text)
        canvas_fill(canvas, (struct box){x + 2 * TEXT_WIDTH, y - 8, 16, 16}, ink);
    return canvas_text(canvas, x, y, ANCHOR_LEFT, INK_TEXT, key->text);
}

int chart_begin(const struct chart *chart, int width, int height, struct canvas *canvas)
{
    char facts[256];
    describe(chart, facts, sizeof facts);
    struct label nans = key_of(chart->nan_count, "NaN"), infs = key_of(chart->inf_count, "Inf");
    /* The end of a long name is what tells it from its neighbours. */
    size_t title_size = strlen(chart->title);
    const char *title = chart->title + (title_size - min_u64(title_size, LONGEST_TITLE));
    size_t longest = max_u64(strlen(title), strlen(facts) + strlen(nans.text) + strlen(infs.text));
    uint64_t needed = max_u64(longest * TEXT_WIDTH + 2 * MARGIN, (uint64_t)width);
    int rc = canvas_init(canvas, (int)min_u64(needed, PICTURE_MAX_SIDE), height);
    if (rc < 0)
        return rc;

    int y = MARGIN + TEXT_HEIGHT / 2;
    canvas_text(canvas, MARGIN, y, ANCHOR_LEFT, INK_TEXT, title);
    y += TEXT_HEIGHT + 8;
    int x = canvas_text(canvas, MARGIN, y, ANCHOR_LEFT, INK_FAINT, facts);
    draw_key(canvas, draw_key(canvas, x, y, &nans, INK_NAN), y, &infs, INK_INF);
    return 0;
}
