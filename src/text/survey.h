/* Where the numbers of a text begin, how they are split, and how many there are. */
#ifndef TEXT_SURVEY_H
#define TEXT_SURVEY_H

#include "text/cells.h"

#define SURVEY_MAX_PARTS 32

/* A line at which a thread can start reading, and the lines of either kind that are above it. */
struct survey_part {
    struct cursor start;
    uint64_t rows;
    uint64_t bare_rows;
};

struct survey {
    /* At the start of the first line of numbers, with the separator set. */
    struct cursor body;
    /* At the start of the last line above that, if it has as many cells; else its `line` is 0. */
    struct cursor header;

    uint64_t columns;
    /* Every line ends in a separator, which may or may not stand for an empty column. */
    bool open_ended;
    /* The lines that hold a value, and those that hold only separators. */
    uint64_t rows;
    uint64_t bare_rows;
    /* The first line with values below it that may be padding or a row of NaN; else 0. */
    uint64_t inner_bare_line;
    /* Whether all cells, other than those of bare rows and an open end, are digits and a sign. */
    bool integers;

    /* The body in parts of about equal size. */
    struct survey_part parts[SURVEY_MAX_PARTS];
    size_t part_count;
};

/* -EINVAL, with the line and column, for a text that has no numbers, or is ragged or ambiguous. */
int survey_text(struct cursor start, struct survey *out_survey);

/* Whether the line at the cursor holds nothing but separators. */
bool survey_line_is_bare(struct cursor line);

/* Whether the first bytes of a file are text in which a table of two or more numbers begins. */
bool survey_recognizes(const void *head, size_t size);

#endif
