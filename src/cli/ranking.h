/* The order of `npyfs show --sort`. */
#ifndef CLI_RANKING_H
#define CLI_RANKING_H

#include "stats/summary.h"

enum column {
    COLUMN_NAME,
    COLUMN_DTYPE,
    COLUMN_SHAPE,
    COLUMN_MIN,
    COLUMN_MAX,
    COLUMN_MEAN,
    COLUMN_STD,
    COLUMN_NAN,
    COLUMN_INF,
    COLUMN_COUNT
};

/* The titles of the table, up to a NULL. */
extern const char *const column_titles[COLUMN_COUNT + 1];

/* Finds a column by its title, in any case. -EINVAL lists them. */
int column_parse(const char *title, enum column *out_column);

/* What is known of one tensor of the table. */
struct row {
    /* Its place in the selection. */
    size_t index;
    const char *name;
    /* Retained. */
    const struct dtype *dtype;
    uint64_t items;
    struct summary summary;
};

/*
 * Puts the most remarkable first: the least `min`, and the greatest of any other figure. Rows that
 * lack the figure go last, and equal ones keep their order.
 */
void rows_sort(struct row *rows, size_t count, enum column column);

#endif
