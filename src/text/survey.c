/*
 * The body begins at the first line whose cells are all numbers. Whatever is above it is passed
 * over, so the risk is to lose a first row that has a mistake in it. The line just above the body
 * is therefore refused where it could be such a row.
 */
#include "text/survey.h"

#include "base/util.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define HINT "; if that line is a title, begin it with #"

struct line_facts {
    uint64_t cells;
    uint64_t values;
    uint64_t others; /* neither empty nor a value */
};

static struct line_facts study_line(struct cursor line, char separator)
{
    struct line_facts facts = {0};
    struct cell cell;
    struct cell_value value;
    for (line.separator = separator; cursor_next_cell(&line, &cell); facts.cells++) {
        if (!cell_is_empty(&cell))
            ++*(cell_parse(&cell, separator, &value) ? &facts.values : &facts.others);
    }
    return facts;
}

bool survey_line_is_bare(struct cursor line)
{
    if (*line.at > ',' && *line.at != ';')
        return false;
    struct cell cell;
    while (cursor_next_cell(&line, &cell))
        if (!cell_is_empty(&cell) || (cell.quoted && line.separator == ' '))
            return false;
    return true;
}

/* The separator with which a line is all numbers; 0 if there is none. */
static char separator_of_numbers(struct cursor line)
{
    for (const char *separator = ";,\t "; *separator; separator++) {
        struct line_facts facts = study_line(line, *separator);
        if (facts.values > 0 && facts.others == 0 && (facts.cells > 1 || *separator == ' '))
            return *separator;
    }
    return 0;
}

/* The likeliest separator of any line. */
static char guess_separator(struct cursor line)
{
    const char *separator = ";\t, ";
    while (separator[1] && study_line(line, *separator).cells < 2)
        separator++;
    return *separator;
}

static bool is_ascii_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

/* Whether a cell was probably meant as a value: "12", "1,234.5", "(5)", "3kg", "n/a", "#REF!". */
static bool resembles_value(const struct cell *cell, char separator)
{
    static const char *const missing[] = {"na", "n/a", "null", "none", "-", "?"};
    size_t size = (size_t)(cell->end - cell->first);
    for (size_t i = 0; i < COUNT_OF(missing); i++)
        if (strlen(missing[i]) == size && strncasecmp(cell->first, missing[i], size) == 0)
            return true;
    struct cell_value value;
    if (size > 0 && (*cell->first == '#' || cell_parse(cell, separator, &value)))
        return true;
    size_t length;
    for (const char *at = cell->first; at < cell->end && !is_ascii_letter(*at); at += length) {
        uint32_t c = 0;
        length = utf8_decode(at, (size_t)(cell->end - at), &c);
        if ((c >= '0' && c <= '9') || (c >= 0xff10 && c <= 0xff19)) /* also in full width */
            return true;
        bool sign = c < 0xc0 || (c >= 0x2000 && c <= 0x22ff) || (c >= 0xff00 && c <= 0xff20);
        if (length == 0 || !sign) /* a letter of another script */
            return false;
    }
    return false;
}

/* Refuses a line if one of its first `count` cells resembles a value. Names the cell at fault. */
static int refuse_if_row(struct cursor line, uint64_t count, const char *hint)
{
    struct cursor blamed = {0};
    struct cell cell, culprit = {0};
    struct cell_value value;
    bool row = false, certain = false;
    while (cursor_next_cell(&line, &cell)) {
        bool resembles = resembles_value(&cell, line.separator);
        row |= resembles && line.column <= count;
        if (cell_is_empty(&cell) || cell_parse(&cell, line.separator, &value))
            continue;
        if (!culprit.first || (resembles && !certain)) {
            culprit = cell;
            blamed = line;
            certain = resembles;
        }
    }
    return row && culprit.first ? cell_unexpected(&blamed, &culprit, "a number%s", hint) : 0;
}

static int judge_line_above(struct cursor above, struct survey *survey)
{
    above.separator = survey->body.separator;
    struct line_facts facts = study_line(above, above.separator);
    bool as_wide = facts.cells == survey->columns;
    if (as_wide)
        survey->header = above;
    /* In a single column, "about 12" is one cell although it has a blank. */
    bool adjacent = above.line + 1 == survey->body.line;
    bool could_be_row = adjacent && (as_wide || survey->columns == 1);
    return refuse_if_row(above, could_be_row ? UINT64_MAX : 1, HINT);
}

/* Unless told not to, pandas numbers the columns in a header, and the rows in a first column. */
static int refuse_numbered_header(struct cursor line)
{
    struct cell cell;
    struct cell_value value;
    while (cursor_next_cell(&line, &cell)) {
        bool numbered = cell_parse(&cell, line.separator, &value) && !value.real.mark &&
                        value.real.kind == DECIMAL_FINITE && value.real.digits == line.column - 2;
        if (line.column == 1 ? !cell_is_empty(&cell) : !numbered)
            return 0;
    }
    return error_set(EINVAL,
                     "line %" PRIu64 ", column 1: found what may be pandas' labels, expected only "
                     "values; save with index=False and header=False, or write nan there",
                     line.line);
}

static bool starts_like_row(struct cursor line)
{
    struct cell cell;
    return cursor_next_cell(&line, &cell) && resembles_value(&cell, line.separator);
}

static int refuse_words(struct cursor last)
{
    if (last.line == 0)
        return error_set(EINVAL, "found no numbers, expected at least one");
    int rc = refuse_if_row(last, UINT64_MAX, "");
    if (rc < 0)
        return rc;
    return error_set(
        EINVAL, "line %" PRIu64 ", column 1: found only words so far, expected numbers", last.line);
}

/* A spreadsheet pads a title to the table's width, and often has a row of padding below it. */
static bool is_header(struct cursor above, const struct survey *survey)
{
    above.separator = survey->body.separator;
    return survey->columns == 1 || study_line(above, above.separator).others > 1;
}

/* Empty cells just above the numbers are rows too if they are as wide: pandas writes NaN so. */
static void take_in_gap(struct cursor gap, bool below_words, struct survey *survey)
{
    gap.separator = survey->body.separator;
    for (struct cursor line = gap; line.line < survey->body.line; cursor_next_line(&line)) {
        struct line_facts facts = study_line(line, line.separator);
        if (facts.cells != survey->columns || facts.others > 0)
            return;
    }
    survey->body = gap;
    /* In a single column those words may be a title as well as a header, and this its padding. */
    survey->inner_bare_line = below_words ? gap.line : 0;
}

static int find_body(struct cursor line, struct survey *survey)
{
    /* Where several rows have a mistake, the first of them is the one to name. */
    struct cursor above = {0}, first_row = {0};
    /* The first of the lines below `above`, whose cells are all empty. */
    struct cursor gap = {0};
    char separator = 0;
    /* The separator is not known yet, so a line of tabs may turn out to be a row. */
    for (line.separator = '\t';
         cursor_next_line(&line) && !(separator = separator_of_numbers(line));
         line.separator = '\t') {
        line.separator = guess_separator(line);
        if (study_line(line, line.separator).others == 0) {
            gap = gap.line > 0 ? gap : line;
            continue;
        }
        gap.line = 0;
        above = line;
        if (!starts_like_row(line))
            first_row.line = 0;
        else if (first_row.line == 0)
            first_row = line;
    }
    int rc;
    if (separator) {
        line.separator = separator;
        survey->body = line;
        survey->columns = study_line(line, separator).cells;
        rc = above.line > 0 ? judge_line_above(above, survey) : 0;
        if (gap.line > 0 && (above.line == 0 || is_header(above, survey)))
            take_in_gap(gap, above.line > 0, survey);
    } else {
        rc = refuse_words(above);
    }
    if (rc < 0 && first_row.line > 0 && first_row.line < above.line)
        refuse_if_row(first_row, 1, "");
    return rc < 0 ? rc : refuse_numbered_header(line);
}

static bool is_integer(const struct cell *cell)
{
    for (const char *at = cell->first; at < cell->end; at++)
        if (*at == '.' || *at == ',' || is_ascii_letter(*at))
            return false;
    return true;
}

static int refuse_ragged(const struct cursor *line, const struct survey *survey)
{
    return error_set(EINVAL,
                     "line %" PRIu64 ", column %" PRIu64 ": found a row of %" PRIu64
                     " cell%s, expected %" PRIu64 " as in line %" PRIu64,
                     line->line, min_u64(line->column, survey->columns) + 1, line->column,
                     line->column == 1 ? "" : "s", survey->columns, survey->body.line);
}

/* Takes the cells of a line that is not bare. Returns whether the last is empty. */
static bool take_row(struct cursor *line, struct survey *survey)
{
    bool integers;
    if (cursor_skip_numbers(line, &integers)) {
        survey->integers &= integers;
        return false;
    }
    struct cell cell = {0};
    while (cursor_next_cell(line, &cell))
        survey->integers = survey->integers && is_integer(&cell) &&
                           (!cell_is_empty(&cell) || line->column == survey->columns);
    return cell_is_empty(&cell);
}

static int count_rows(struct survey *survey)
{
    struct cursor line = survey->body;
    uint64_t first_bare_line = survey->inner_bare_line;
    bool last_has_gap = false;
    size_t part_size = (size_t)(line.end - line.at) / SURVEY_MAX_PARTS + 1;
    do {
        if ((size_t)(line.at - survey->body.at) >= survey->part_count * part_size)
            survey->parts[survey->part_count++] =
                (struct survey_part){line, survey->rows, survey->bare_rows};
        if (survey_line_is_bare(line)) {
            survey->bare_rows++;
            first_bare_line = first_bare_line ? first_bare_line : line.line;
            continue;
        }
        bool ends_empty = take_row(&line, survey);
        if (line.column != survey->columns)
            return refuse_ragged(&line, survey);
        survey->rows++;
        survey->inner_bare_line = first_bare_line;
        survey->open_ended &= ends_empty;
        last_has_gap |= ends_empty;
    } while (cursor_next_line(&line));
    survey->integers &= survey->open_ended || !last_has_gap;
    return 0;
}

int survey_text(struct cursor start, struct survey *out_survey)
{
    *out_survey = (struct survey){.open_ended = true, .integers = true};
    int rc = find_body(start, out_survey);
    return rc < 0 ? rc : count_rows(out_survey);
}

bool survey_recognizes(const void *head, size_t size)
{
    struct text converted = {0};
    struct cursor start;
    struct survey survey;
    int rc = cursor_init(&start, head, size, &converted);
    /* The last line may have been cut. */
    const char *last = rc == 0 ? memrchr(start.at, '\n', (size_t)(start.end - start.at)) : NULL;
    if (last)
        start.end = last;
    bool table = rc == 0 && survey_text(start, &survey) == 0 && survey.rows * survey.columns > 1;
    text_deinit(&converted);
    return table;
}
