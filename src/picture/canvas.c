#include "picture/canvas.h"

#include "base/util.h"
#include "picture/font.h"
#include "picture/png.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DOT (TEXT_HEIGHT / FONT_HEIGHT)

int canvas_init(struct canvas *canvas, int width, int height)
{
    *canvas = (struct canvas){width, height, calloc((size_t)width, (size_t)height)};
    return canvas->pixels ? 0 : error_no_memory();
}

static struct colour blend(struct colour from, struct colour to, double share)
{
    return (struct colour){(uint8_t)lround(from.red + (to.red - from.red) * share),
                           (uint8_t)lround(from.green + (to.green - from.green) * share),
                           (uint8_t)lround(from.blue + (to.blue - from.blue) * share)};
}

static void make_palette(struct colour palette[256])
{
    /* Neither green nor magenta is near the ramp, so they are free for NaN and Inf. */
    static const struct colour ramp[] = {
        {10, 25, 80},    {30, 85, 170},  {80, 155, 215}, {175, 215, 238}, {247, 246, 242},
        {252, 205, 150}, {240, 130, 65}, {195, 45, 35},  {90, 5, 20},
    };
    const struct colour paper = {255, 255, 255}, line = {25, 90, 180};
    for (int shade = 0; shade <= LINE_SHADES; shade++)
        palette[INK_PAPER + shade] = blend(paper, line, (double)shade / LINE_SHADES);
    palette[INK_TEXT] = (struct colour){30, 30, 30};
    palette[INK_FAINT] = (struct colour){110, 110, 110};
    palette[INK_GRID] = (struct colour){222, 222, 222};
    palette[INK_NAN] = (struct colour){0, 200, 0};
    palette[INK_INF] = (struct colour){255, 0, 255};

    const size_t last = COUNT_OF(ramp) - 1;
    for (int step = 0; step <= 2 * RAMP_STEPS; step++) {
        double position = (double)step * (double)last / (2 * RAMP_STEPS);
        size_t below = min_u64((size_t)position, last - 1);
        palette[INK_ZERO - RAMP_STEPS + step] =
            blend(ramp[below], ramp[below + 1], position - (double)below);
    }
}

int canvas_finish(struct canvas *canvas, struct text *png)
{
    struct colour palette[256] = {0};
    make_palette(palette);
    int rc =
        png_write(&(struct bitmap){canvas->width, canvas->height, 1, palette, canvas->pixels}, png);
    free(canvas->pixels);
    canvas->pixels = NULL;
    return rc;
}

static int clamp(int value, int limit)
{
    return value < 0 ? 0 : value > limit ? limit : value;
}

void canvas_fill(struct canvas *canvas, struct box box, int ink)
{
    int left = clamp(box.x, canvas->width), right = clamp(box.x + box.width, canvas->width);
    int bottom = clamp(box.y + box.height, canvas->height);
    for (int y = clamp(box.y, canvas->height); y < bottom && left < right; y++)
        memset(&canvas->pixels[y * canvas->width + left], ink, (size_t)(right - left));
}

void canvas_frame(struct canvas *canvas, struct box box, int gap, int thickness, int ink)
{
    int reach = gap + thickness;
    struct box outer = {box.x - reach, box.y - reach, box.width + 2 * reach,
                        box.height + 2 * reach};
    canvas_fill(canvas, (struct box){outer.x, outer.y, outer.width, thickness}, ink);
    canvas_fill(canvas, (struct box){outer.x, outer.y, thickness, outer.height}, ink);
    canvas_fill(canvas, (struct box){outer.x, box.y + box.height + gap, outer.width, thickness},
                ink);
    canvas_fill(canvas, (struct box){box.x + box.width + gap, outer.y, thickness, outer.height},
                ink);
}

void canvas_line(struct canvas *canvas, double x0, double y0, double x1, double y1, double radius)
{
    double dx = x1 - x0, dy = y1 - y0, length = dx * dx + dy * dy;
    int left = clamp((int)(fmin(x0, x1) - radius) - 1, canvas->width);
    int right = clamp((int)(fmax(x0, x1) + radius) + 2, canvas->width);
    int top = clamp((int)(fmin(y0, y1) - radius) - 1, canvas->height);
    int bottom = clamp((int)(fmax(y0, y1) + radius) + 2, canvas->height);
    for (int y = top; y < bottom; y++) {
        for (int x = left; x < right; x++) {
            double along = length > 0 ? ((x - x0) * dx + (y - y0) * dy) / length : 0;
            along = fmin(fmax(along, 0), 1);
            double cover = radius + 0.5 - hypot(x - x0 - along * dx, y - y0 - along * dy);
            int shade = clamp((int)(cover * LINE_SHADES), LINE_SHADES);
            uint8_t *pixel = &canvas->pixels[y * canvas->width + x];
            if (shade > (*pixel == INK_GRID ? 1 : *pixel))
                *pixel = (uint8_t)shade;
        }
    }
}

int canvas_text(struct canvas *canvas, int x, int y, enum anchor anchor, int ink, const char *text)
{
    int count = (int)strnlen(text, (size_t)canvas->width / TEXT_WIDTH);
    x -= (count * TEXT_WIDTH - DOT) * (int)anchor / 2;
    /* The last two rows of the font are for the tails of letters. */
    y -= (FONT_HEIGHT - 2) * DOT / 2;
    for (int i = 0; i < count; i++, x += TEXT_WIDTH) {
        for (int dot = 0; dot < FONT_WIDTH * FONT_HEIGHT; dot++) {
            int column = dot % FONT_WIDTH, row = dot / FONT_WIDTH;
            if (font_has_dot(text[i], column, row))
                canvas_fill(canvas, (struct box){x + column * DOT, y + row * DOT, DOT, DOT}, ink);
        }
    }
    return x;
}
