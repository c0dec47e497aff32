/* Text as lines of cells, the way people and spreadsheets save it. */
#ifndef TEXT_CELLS_H
#define TEXT_CELLS_H

#include "base/text.h"
#include "text/decimal.h"

/* A plain value, so a copy remembers a place. */
struct cursor {
    const char *at;
    const char *end;
    /* ',', ';' or '\t'; or ' ' for any run of blanks. */
    char separator;
    /* Both count from 1. The column is that of the last cell taken; 0 before a line's first. */
    uint64_t line;
    uint64_t column;
};

/* Without its quotes and the blanks around it. */
struct cell {
    const char *first;
    const char *end;
    bool quoted;
};

/* What a cell holds: a real or a complex number, or "true" or "false" as 1 or 0. */
struct cell_value {
    struct decimal real;
    bool complex;
    struct decimal imaginary;
};

/*
 * Starts before the first line of UTF-8 or UTF-16, with or without a byte order mark. UTF-16 is
 * converted into `storage`, which starts as {0}. -EINVAL for bytes that are no text.
 */
int cursor_init(struct cursor *cursor, const char *bytes, size_t size, struct text *storage);

/*
 * Goes to the next line that is not empty, a comment or a Markdown fence. False at the end. Where
 * tabs split cells, a line of tabs is not empty.
 */
bool cursor_next_line(struct cursor *cursor);

/* False at the end of the line, or where a comment ends it. */
bool cursor_next_cell(struct cursor *cursor, struct cell *out_cell);

/*
 * Shortcuts for what programs write. Each does nothing, and returns false, unless the next cell is
 * a bare real number; or the line looks like such cells, with one separator between each two.
 */
bool cursor_next_number(struct cursor *cursor, struct cell *out_cell, struct decimal *out_number);
bool cursor_skip_numbers(struct cursor *cursor, bool *out_integers);

static inline bool cell_is_empty(const struct cell *cell)
{
    return cell->first == cell->end;
}

/* False unless the whole cell is one value. Between semicolons, a comma may be the decimal mark. */
bool cell_parse(const struct cell *cell, char separator, struct cell_value *out_value);

/* Leaves 'line L, column C: found "CELL", expected ...' about the last cell that was taken. */
void cell_record_surprise(const struct cursor *cursor, const struct cell *cell, const char *format,
                          ...) PRINTF_LIKE(3);
#define cell_unexpected(...) (cell_record_surprise(__VA_ARGS__), -EINVAL)

#endif
