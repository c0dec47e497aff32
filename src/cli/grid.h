/* Rows of cells on stdout: in aligned columns, or split by tabs and printed as they come. */
#ifndef CLI_GRID_H
#define CLI_GRID_H

#include "cli/terminal.h"
#include "tensor/layout.h"

#define GRID_MAX_COLUMNS 10

/* Set the first member or two, and leave the rest zero. */
struct grid {
    /*
     * A letter for each column: 'l' or 'r' for its alignment, in upper case if a narrow terminal
     * may leave it out. They go from right to left.
     */
    const char *columns;
    bool tabbed;

    /* Each is its style, its text and a NUL. */
    struct text cells;
    size_t column;
    size_t widths[GRID_MAX_COLUMNS];
    int rc;
};

/* Adds the next cell, made printable. A row ends when it is full. Failures stick in `rc`. */
void grid_add(struct grid *grid, enum style style, const char *string);

/* The same, and empties the text. */
void grid_add_text(struct grid *grid, enum style style, struct text *text);

/* Ends a row of an aligned grid with a text that runs across its other columns, and empties that.
 */
void grid_add_remark(struct grid *grid, enum style style, struct text *text);

/* Adds a cell of each title, up to a NULL. */
void grid_add_titles(struct grid *grid, const char *const *titles);

/* Adds three cells: name, type and shape. */
void grid_add_tensor(struct grid *grid, enum style name_style, const char *name,
                     const struct layout *layout);

/* False if the rows so far are wider than the terminal. */
bool grid_fits(const struct grid *grid);

/* Prints what is left, unless `rc` is a failure, and frees the grid. Returns the first failure. */
int grid_finish(struct grid *grid, int rc);

#endif
