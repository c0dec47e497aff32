/*
 * A matrix as a heat map, and a tensor of higher rank as tiles of its last two axes. The tiles lie
 * on a sheet of elements, which is divided into cells of at least a pixel. A cell of several
 * elements shows the one farthest from zero, since a mean would hide what people look for.
 */
#include "picture/chart.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* In pixels: the longest side, the side that small matrices grow to, and the shortest side. */
#define MOST_CELLS 1536
#define USUAL_SIDE 768
#define LEAST_SIDE 96
#define LARGEST_CELL 64
#define BAR_WIDTH 20
#define BAR_TICKS 5
#define LEAST_BAR_HEIGHT 192
/* Up to this many small cells with a NaN or an Inf get a frame, to be seen at any scale. */
#define MOST_FRAMES 64

struct axis {
    /* The elements of a tile along this axis, and how many tiles there are. */
    uint64_t length, tiles;
    /* From the start of one tile to the next, in elements. */
    uint64_t pitch;
    uint64_t per_cell;
    int cells, cell_pixels;
};

struct heat_map {
    struct axis rows, columns;
    double *cells;
    /* Whether an element falls in the cell. The others are the gaps between tiles. */
    bool *used;
    /* The values at the ends of the scale. A `softness` above 0 makes that an arcsinh. */
    double low, high, softness;
};

/* Rows of tiles follow the first axis where that gives a sheet of a bearable shape. */
static void arrange_tiles(struct heat_map *map, const struct chart *chart)
{
    uint64_t height = chart->shape[chart->rank - 2], width = chart->shape[chart->rank - 1];
    uint64_t count = chart->tensor->layout.items / height / width;
    uint64_t across = chart->rank > 3 ? count / chart->shape[0] : 0;
    double square = sqrt((double)count * (double)height / (double)width);
    if (across == 0 || (double)across < square / 2 || (double)across > square * 2)
        across = max_u64(min_u64((uint64_t)ceil(square), count), 1);
    map->columns = (struct axis){.length = width, .tiles = across};
    map->rows = (struct axis){.length = height, .tiles = (count + across - 1) / across};
}

static void divide(struct axis *axis)
{
    bool room_for_gaps = axis->tiles <= MOST_CELLS / 4;
    axis->per_cell = (axis->length * axis->tiles + MOST_CELLS - 1) / MOST_CELLS;
    uint64_t per_tile = (axis->length + axis->per_cell - 1) / axis->per_cell;
    while (room_for_gaps && axis->tiles * (per_tile + 1) - 1 > MOST_CELLS) {
        axis->per_cell += axis->per_cell / 16 + 1;
        per_tile = (axis->length + axis->per_cell - 1) / axis->per_cell;
    }
    axis->pitch = room_for_gaps ? (per_tile + 1) * axis->per_cell : axis->length;
    uint64_t extent = (axis->tiles - 1) * axis->pitch + axis->length;
    axis->cells = (int)((extent + axis->per_cell - 1) / axis->per_cell);
}

/* Cells are square, unless that would leave a side too short to see. */
static void size_cells(struct axis *axis, const struct axis *other)
{
    int longer = axis->cells > other->cells ? axis->cells : other->cells;
    int square = (int)min_u64(max_u64((uint64_t)(USUAL_SIDE / longer), 1), LARGEST_CELL);
    int least =
        (int)min_u64((uint64_t)((LEAST_SIDE + axis->cells - 1) / axis->cells), LARGEST_CELL);
    axis->cell_pixels = square > least ? square : least;
}

static void collect_row(struct heat_map *map, uint64_t row, uint64_t column, const double *values,
                        size_t count)
{
    uint64_t tile = row / map->rows.length, per_cell = map->columns.per_cell;
    uint64_t y = tile / map->columns.tiles * map->rows.pitch + row % map->rows.length;
    uint64_t x = tile % map->columns.tiles * map->columns.pitch + column;
    size_t cell = y / map->rows.per_cell * (size_t)map->columns.cells + x / per_cell;
    for (size_t i = 0, end = per_cell - x % per_cell; i < count; cell++, end += per_cell) {
        double shown = map->cells[cell];
        for (; i < end && i < count; i++)
            shown = isnan(values[i]) || fabs(values[i]) > fabs(shown) ? values[i] : shown;
        map->cells[cell] = shown;
        map->used[cell] = true;
    }
}

static void collect(void *context, uint64_t first, const double *values, size_t count)
{
    struct heat_map *map = context;
    uint64_t width = map->columns.length;
    for (size_t done = 0, run; done < count; done += run) {
        uint64_t column = (first + done) % width;
        run = min_u64(count - done, width - column);
        collect_row(map, (first + done) / width, column, values + done, run);
    }
}

/*
 * Weights have a few outliers, which on a linear scale would leave all else blank. So a scale
 * that is centred on zero stays linear only up to a few times the mean magnitude.
 */
static void choose_scale(struct heat_map *map, const struct chart *chart)
{
    map->low = chart->min <= chart->max ? chart->min : 0;
    map->high = chart->min <= chart->max ? chart->max : 0;
    if (map->low >= 0 || map->high <= 0)
        return;
    map->high = fmax(map->high, -map->low);
    map->low = -map->high;
    double sum = 0, count = 0;
    for (int i = 0; i < map->rows.cells * map->columns.cells; i++) {
        bool counts = isfinite(map->cells[i]) && map->cells[i] != 0;
        sum += counts ? fabs(map->cells[i]) / map->high : 0;
        count += counts;
    }
    if (sum < count / 6)
        map->softness = sum / count;
}

/* From 0 at the scale's lower end to 1 at its upper. */
static double position_of(const struct heat_map *map, double value)
{
    if (map->softness > 0)
        return (asinh(value / map->high / map->softness) / asinh(1 / map->softness) + 1) / 2;
    if (map->low == map->high)
        return 0.5;
    return (double)(((long double)value - map->low) / ((long double)map->high - map->low));
}

static double value_at(const struct heat_map *map, double position)
{
    if (map->softness > 0)
        return fmin(fmax(sinh((2 * position - 1) * asinh(1 / map->softness)) * map->softness, -1),
                    1) *
               map->high;
    return map->low * (1 - position) + map->high * position;
}

/* Values of one sign take that sign's half of the ramp. */
static int ink_at(const struct heat_map *map, double position)
{
    int from = map->low < 0 ? -RAMP_STEPS : 0, to = map->high > 0 ? RAMP_STEPS : 0;
    return INK_ZERO + from + (int)lround(position * (to - from));
}

static struct box box_of(const struct heat_map *map, struct box area, int cell)
{
    int width = map->columns.cell_pixels, height = map->rows.cell_pixels;
    return (struct box){area.x + cell % map->columns.cells * width,
                        area.y + cell / map->columns.cells * height, width, height};
}

static int ink_of(const struct heat_map *map, int cell)
{
    double value = map->cells[cell];
    if (!map->used[cell])
        return INK_PAPER;
    if (!isfinite(value))
        return isnan(value) ? INK_NAN : INK_INF;
    return ink_at(map, position_of(map, value));
}

static void draw_cells(const struct heat_map *map, struct box area, struct canvas *canvas)
{
    int count = map->rows.cells * map->columns.cells, bad_count = 0;
    for (int i = 0; i < count; i++) {
        canvas_fill(canvas, box_of(map, area, i), ink_of(map, i));
        bad_count += !isfinite(map->cells[i]);
    }
    canvas_frame(canvas, area, 0, 1, INK_FAINT);
    bool small = map->rows.cell_pixels < 8 || map->columns.cell_pixels < 8;
    for (int i = 0; small && bad_count <= MOST_FRAMES && i < count; i++) {
        if (!isfinite(map->cells[i]))
            canvas_frame(canvas, box_of(map, area, i), 7, 4, ink_of(map, i));
    }
}

/* The first and last index of a matrix. Those of tiles would have no one place. */
static void draw_indices(const struct heat_map *map, struct box area, struct canvas *canvas)
{
    int right = area.x + area.width, bottom = area.y + area.height;
    struct label last_row = label_of((double)map->rows.length - 1, 17);
    struct label last_column = label_of((double)map->columns.length - 1, 17);
    canvas_text(canvas, area.x - 8, area.y + 7, ANCHOR_RIGHT, INK_FAINT, "0");
    canvas_text(canvas, area.x - 8, bottom - 7, ANCHOR_RIGHT, INK_FAINT, last_row.text);
    canvas_text(canvas, area.x, bottom + TEXT_HEIGHT, ANCHOR_LEFT, INK_FAINT, "0");
    canvas_text(canvas, right, bottom + TEXT_HEIGHT, ANCHOR_RIGHT, INK_FAINT, last_column.text);
}

static struct label tick_label(const struct heat_map *map, int tick)
{
    int digits =
        map->low < map->high ? digits_for(map->low, map->high, map->high / 8 - map->low / 8) : 4;
    return label_of(value_at(map, (double)tick / (BAR_TICKS - 1)), digits);
}

static void draw_bar(const struct heat_map *map, struct box bar, struct canvas *canvas)
{
    for (int y = 0; y < bar.height; y++) {
        double position = map->low < map->high ? 1 - (double)y / (bar.height - 1) : 0.5;
        canvas_fill(canvas, (struct box){bar.x, bar.y + y, bar.width, 1}, ink_at(map, position));
    }
    canvas_frame(canvas, bar, 0, 1, INK_FAINT);
    for (int tick = 0; tick < BAR_TICKS; tick++) {
        int y = bar.y + (bar.height - 1) * (BAR_TICKS - 1 - tick) / (BAR_TICKS - 1);
        canvas_fill(canvas, (struct box){bar.x + bar.width, y, 6, 1}, INK_FAINT);
        canvas_text(canvas, bar.x + bar.width + 10, y, ANCHOR_LEFT, INK_FAINT,
                    tick_label(map, tick).text);
    }
}

static int draw(const struct heat_map *map, const struct chart *chart, struct text *png)
{
    bool tiled = chart->rank > 2;
    size_t row_label = tiled ? 0 : strlen(label_of((double)map->rows.length - 1, 17).text) + 1;
    struct box area = {MARGIN + (int)row_label * TEXT_WIDTH, HEADING_HEIGHT + 4,
                       map->columns.cells * map->columns.cell_pixels,
                       map->rows.cells * map->rows.cell_pixels};
    struct box bar = {area.x + area.width + MARGIN, area.y, BAR_WIDTH,
                      area.height > LEAST_BAR_HEIGHT ? area.height : LEAST_BAR_HEIGHT};
    size_t tick_size = 0;
    for (int tick = 0; tick < BAR_TICKS; tick++)
        tick_size = max_u64(tick_size, strlen(tick_label(map, tick).text));

    struct canvas canvas;
    int rc = chart_begin(chart, bar.x + bar.width + 10 + (int)tick_size * TEXT_WIDTH + MARGIN,
                         bar.y + bar.height + FOOTING_HEIGHT, &canvas);
    if (rc < 0)
        return rc;
    draw_cells(map, area, &canvas);
    if (!tiled)
        draw_indices(map, area, &canvas);
    if (chart->min <= chart->max)
        draw_bar(map, bar, &canvas);
    return canvas_finish(&canvas, png);
}

int heat_map_draw(struct chart *chart, struct text *png)
{
    struct heat_map map = {0};
    arrange_tiles(&map, chart);
    divide(&map.rows);
    divide(&map.columns);
    size_cells(&map.rows, &map.columns);
    size_cells(&map.columns, &map.rows);
    size_t count = (size_t)map.rows.cells * (size_t)map.columns.cells;
    map.cells = calloc(count, sizeof *map.cells);
    map.used = calloc(count, sizeof *map.used);
    int rc = map.cells && map.used ? chart_scan(chart, collect, &map) : error_no_memory();
    if (rc == 0) {
        choose_scale(&map, chart);
        rc = draw(&map, chart, png);
    }
    free(map.used);
    free(map.cells);
    return rc;
}
