#include "cli/grid.h"

#include "base/util.h"
#include "cli/print.h"
#include "tensor/repr.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#define GAP 2
/* A longer cell, such as the type of a large record, pushes only its own row aside. */
#define WIDEST_COLUMN 96
/* In the style of a cell, it marks a remark. */
#define ENDS_ROW 0x40

void grid_add(struct grid *grid, enum style style, const char *string)
{
    bool last = grid->columns[grid->column + 1] == '\0';
    if (grid->tabbed) {
        text_add_printable(&grid->cells, string);
        text_add_string(&grid->cells, last ? "\n" : "\t");
        if (last && grid->rc == 0)
            grid->rc = print_text(&grid->cells);
    } else {
        text_add(&grid->cells, &(char){(char)style}, 1);
        size_t start = grid->cells.size;
        text_add_printable(&grid->cells, string);
        text_add(&grid->cells, "", 1);
        size_t width = grid->cells.failed ? 0 : terminal_width(grid->cells.data + start);
        if (width <= WIDEST_COLUMN && width > grid->widths[grid->column])
            grid->widths[grid->column] = width;
    }
    grid->column = last ? 0 : grid->column + 1;
}

void grid_add_text(struct grid *grid, enum style style, struct text *text)
{
    if (grid->rc == 0)
        grid->rc = text_status(text);
    grid_add(grid, style, text->data ? text->data : "");
    text_truncate(text, 0);
}

void grid_add_remark(struct grid *grid, enum style style, struct text *text)
{
    grid->cells.failed |= text->failed;
    text_add(&grid->cells, &(char){(char)(style | ENDS_ROW)}, 1);
    text_add_printable(&grid->cells, text->data ? text->data : "");
    text_add(&grid->cells, "", 1);
    text_truncate(text, 0);
    grid->column = 0;
}

void grid_add_titles(struct grid *grid, const char *const *titles)
{
    for (; *titles; titles++)
        grid_add(grid, STYLE_FAINT, *titles);
}

void grid_add_tensor(struct grid *grid, enum style name_style, const char *name,
                     const struct layout *layout)
{
    struct text cell = {0};
    text_add_name(&cell, name);
    grid_add_text(grid, name_style, &cell);
    text_deinit(&cell);
    grid_add(grid, STYLE_TYPE, dtype_label(layout->dtype));
    char shape[REPR_SHAPE_SIZE];
    repr_shape(layout->rank, layout->shape, shape);
    grid_add(grid, STYLE_PLAIN, shape);
}

/* How many columns of the terminal the rows lack. */
static size_t overhang(const struct grid *grid)
{
    size_t width = 0;
    for (size_t i = 0; grid->columns[i]; i++)
        width += grid->widths[i] + (i > 0 ? GAP : 0);
    return isatty(STDOUT_FILENO) ? width - min_u64(width, terminal_columns(STDOUT_FILENO)) : 0;
}

bool grid_fits(const struct grid *grid)
{
    return overhang(grid) == 0;
}

/* A bit for each column that has to go for the rows to fit. */
static unsigned columns_to_hide(const struct grid *grid)
{
    unsigned hidden = 0;
    for (size_t i = strlen(grid->columns), excess = overhang(grid); excess > 0 && i-- > 0;) {
        if (isupper((unsigned char)grid->columns[i])) {
            hidden |= 1u << i;
            excess -= min_u64(excess, grid->widths[i] + GAP);
        }
    }
    return hidden;
}

/* Gives the start of the next row. Spaces wait for a cell with text, so no line ends in one. */
static const char *add_row(const struct grid *grid, const char *cell, unsigned hidden,
                           struct text *line)
{
    size_t spaces = 0;
    for (size_t i = 0; grid->columns[i]; i++, cell += strlen(cell + 1) + 2) {
        if (cell[0] & ENDS_ROW) {
            text_add_format(line, "%*s", (int)spaces, "");
            text_add_styled(line, (enum style)(cell[0] & ~ENDS_ROW), cell + 1);
            cell += strlen(cell + 1) + 2;
            break;
        }
        if (hidden & (1u << i))
            continue;
        size_t slack = grid->widths[i] - min_u64(grid->widths[i], terminal_width(cell + 1));
        size_t before = tolower((unsigned char)grid->columns[i]) == 'r' ? slack : 0;
        spaces += before;
        if (cell[1]) {
            text_add_format(line, "%*s", (int)spaces, "");
            text_add_styled(line, (enum style)cell[0], cell + 1);
            spaces = 0;
        }
        spaces += slack - before + GAP;
    }
    text_add_string(line, "\n");
    return cell;
}

int grid_finish(struct grid *grid, int rc)
{
    if (rc == 0)
        rc = grid->rc < 0 ? grid->rc : text_status(&grid->cells);

    unsigned hidden = columns_to_hide(grid);
    struct text line = {0};
    for (size_t at = 0; rc == 0 && at < grid->cells.size;) {
        at = (size_t)(add_row(grid, grid->cells.data + at, hidden, &line) - grid->cells.data);
        rc = print_text(&line);
    }
    text_deinit(&line);
    text_deinit(&grid->cells);
    return rc;
}
