/* A first pass surveys the text, so that the second can put each value straight in its place. */
#include "text/read.h"

#include "base/parallel.h"
#include "base/util.h"
#include "tensor/cast.h"
#include "tensor/widen.h"
#include "text/fields.h"
#include "text/spell.h"
#include "text/survey.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#define MAX_TEXT_SIZE (4 * GIB)

struct reading {
    struct survey survey;
    struct fields fields;
    struct layout layout;
    /* The cells to take from each line; the survey's columns, or one fewer. */
    uint64_t columns;
    bool bare_rows_count;
    bool too_few;
    uint8_t *data;
    /* The decimal mark that the text has used so far, or 0. */
    char mark;
    /* The first number whose point may split thousands, and whether another's certainly does not.
     */
    struct cursor doubt_line;
    struct cell doubt_cell;
    bool mark_is_certain;
};

const struct dtype *text_type_for(const struct dtype *stored)
{
    switch (stored->id) {
    case DTYPE_FLOAT6_E2M3FN:
        return dtype_of(DTYPE_FLOAT6_E2M3FN_PADDED);
    case DTYPE_FLOAT6_E3M2FN:
        return dtype_of(DTYPE_FLOAT6_E3M2FN_PADDED);
    case DTYPE_FLOAT4_E2M1FN:
        return dtype_of(DTYPE_FLOAT4_E2M1FN_PADDED);
    default:
        return stored->block_items > 1 && dtype_widens(stored) ? dtype_of(DTYPE_FLOAT32) : stored;
    }
}

static bool header_names_last_column(struct cursor header)
{
    struct cell cell = {0};
    while (header.line > 0 && cursor_next_cell(&header, &cell))
        continue;
    return !cell_is_empty(&cell);
}

static int plan_new(struct reading *reading)
{
    const struct survey *survey = &reading->survey;
    if (survey->inner_bare_line > 0)
        return error_set(EINVAL,
                         "line %" PRIu64 ", column 1: found only separators or quotes, which may "
                         "be an empty line or a row of NaN; remove the line, or write nan",
                         survey->inner_bare_line);
    bool empty_column = survey->open_ended && header_names_last_column(survey->header);
    reading->columns = survey->columns - (survey->open_ended && !empty_column);
    size_t rank = reading->columns > 1 ? 2 : survey->rows > 1;
    enum dtype_id id = survey->integers && !empty_column ? DTYPE_INT64 : DTYPE_FLOAT64;
    int rc = layout_init(&reading->layout, dtype_of(id), rank,
                         (int64_t[]){(int64_t)survey->rows, (int64_t)reading->columns}, false);
    return rc < 0 ? rc : fields_init(&reading->fields, reading->layout.dtype);
}

static int check_fields(const struct reading *reading)
{
    for (size_t i = 0; i < reading->fields.count; i++) {
        const struct dtype *dtype = reading->fields.items[i].dtype;
        if (!spell_is_number(dtype) && !cast_writes(dtype))
            return error_set(EINVAL, "found text, which can only fill numbers, expected NPY for %s",
                             layout_describe(&reading->layout).text);
    }
    return 0;
}

/* Columns are taken by position, so a header has to name a record's fields in their order. */
static int check_header(const struct reading *reading)
{
    struct cursor header = reading->survey.header;
    const struct fields *fields = &reading->fields;
    struct cell cell;
    if (!fields->record || header.line == 0 || reading->columns != fields->count)
        return 0;
    for (size_t i = 0; i < fields->count && cursor_next_cell(&header, &cell); i++) {
        const char *name = fields_name(fields, i);
        cell.first += !cell_is_empty(&cell) && *cell.first == '\'' && *name != '\'';
        size_t size = (size_t)(cell.end - cell.first);
        /* Such names do not come back from a header as they were. */
        bool irregular = strpbrk(name, "\" \t\r\n");
        if (!irregular && (strncasecmp(name, cell.first, size) != 0 || name[size] != '\0'))
            return cell_unexpected(&header, &cell, "the name of the field %s", name);
    }
    return 0;
}

/* The text must have the view's rows and columns, or all values in one row or in one column. */
static int fit_shape(struct reading *reading)
{
    const struct survey *survey = &reading->survey;
    uint64_t per_line = fields_items_per_line(&reading->fields, &reading->layout);
    uint64_t width = per_line * reading->fields.count, total = 0;
    checked_mul(reading->layout.items, reading->fields.count, &total);
    for (unsigned choice = 0; choice < 4; choice++) {
        reading->bare_rows_count = choice & 1;
        reading->columns = survey->columns - (choice & 2 ? 0 : survey->open_ended);
        uint64_t rows = survey->rows + (reading->bare_rows_count ? survey->bare_rows : 0), cells;
        if (checked_mul(rows, reading->columns, &cells) && cells == total &&
            (reading->columns == width || reading->columns == 1 || rows == 1))
            return 0;
    }
    reading->too_few = survey->rows * (survey->columns - survey->open_ended) < total;
    return error_set(EINVAL,
                     "found %" PRIu64 " x %" PRIu64 " values from line %" PRIu64
                     " on, expected %" PRIu64 " x %" PRIu64 " for %s",
                     survey->rows, survey->columns - survey->open_ended, survey->body.line,
                     total / max_u64(width, 1), width, layout_describe(&reading->layout).text);
}

static int plan_like(struct reading *reading, const struct layout *like)
{
    int rc =
        layout_init(&reading->layout, text_type_for(like->dtype), like->rank, like->shape, false);
    if (rc == 0)
        rc = fields_init(&reading->fields, reading->layout.dtype);
    if (rc == 0)
        rc = check_fields(reading);
    if (rc == 0)
        rc = fit_shape(reading);
    return rc < 0 ? rc : check_header(reading);
}

/* These give 0, -EDOM for a value of the wrong kind, or -ERANGE; and no message. */

static int store_integer(const struct decimal *number, const struct dtype *dtype, uint8_t *out)
{
    uint64_t magnitude;
    int rc = decimal_to_integer(number, &magnitude);
    bool is_signed = dtype->descr[2] == 'i';
    uint64_t most =
        dtype->id == DTYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * dtype->block_bytes + is_signed);
    if (number->negative)
        most = is_signed ? most + 1 : 0;
    uint64_t value = number->negative ? -magnitude : magnitude;
    memcpy(out, &value, dtype->block_bytes);
    return rc == 0 && magnitude > most ? -ERANGE : rc;
}

static int store_float(const struct decimal *number, enum dtype_id id, uint8_t *out)
{
    bool finite = number->kind == DECIMAL_FINITE;
    if (id == DTYPE_FLOAT64) {
        double value = decimal_to_double(number);
        memcpy(out, &value, sizeof value);
        return finite && isinf(value) ? -ERANGE : 0;
    }
    if (id == DTYPE_FLOAT32) {
        float value = (float)decimal_for_narrowing(number);
        memcpy(out, &value, sizeof value);
        return finite && isinf(value) ? -ERANGE : 0;
    }
    return cast_value(decimal_for_narrowing(number), dtype_of(id), out) ? 0 : -ERANGE;
}

/* The type of a complex number's parts; DTYPE_OTHER for any other. */
static enum dtype_id part_of(enum dtype_id id)
{
    return id == DTYPE_COMPLEX128  ? DTYPE_FLOAT64
           : id == DTYPE_COMPLEX64 ? DTYPE_FLOAT32
           : id == DTYPE_COMPLEX32 ? DTYPE_FLOAT16
                                   : DTYPE_OTHER;
}

static int store_value(const struct cell_value *value, const struct dtype *dtype, uint8_t *out)
{
    enum dtype_id part = part_of(dtype->id);
    if (part != DTYPE_OTHER) {
        int rc = store_float(&value->real, part, out);
        return rc < 0 || !value->complex
                   ? rc
                   : store_float(&value->imaginary, part, out + dtype->block_bytes / 2);
    }
    if (value->complex)
        return -EDOM;
    return dtype->id <= DTYPE_UINT64 ? store_integer(&value->real, dtype, out)
                                     : store_float(&value->real, dtype->id, out);
}

/* Whether an unquoted cell such as the "000" of "1,000" may be a group of thousands. */
static bool may_be_thousands(const struct cursor *line, const struct cell *cell)
{
    const char *at = cell->first;
    if (cell->end - at < 3 || ((at[0] != '0') | (at[1] < '0')) || line->separator != ',' ||
        line->column == 1 || at[-1] != ',')
        return false;
    while (at < cell->end && *at >= '0' && *at <= '9')
        at++;
    return at - cell->first == 3;
}

/* Where cells are split by semicolons, "1.234" is as often a thousand as it is one. */
static int note_mark(struct reading *reading, const struct cursor *line, const struct cell *cell,
                     const struct decimal *number)
{
    if (reading->mark && number->mark != reading->mark)
        return cell_unexpected(line, cell, "'%c' as the decimal mark, as in the numbers before it",
                               reading->mark);
    reading->mark = number->mark;
    ptrdiff_t whole_digits = number->end - number->first - 4;
    bool doubtful = number->mark == '.' && number->exponent == -3 && number->end == cell->end &&
                    whole_digits >= 1 && whole_digits <= 3 && *number->first != '0';
    reading->mark_is_certain |= !doubtful;
    if (doubtful && reading->doubt_line.line == 0) {
        reading->doubt_line = *line;
        reading->doubt_cell = *cell;
    }
    return 0;
}

/* Only a bare row can be short of cells, and those that it lacks are empty. */
static bool take_value(struct cursor *line, struct cell *out_cell, struct cell_value *out_value)
{
    out_value->complex = false;
    if (cursor_next_number(line, out_cell, &out_value->real))
        return true;
    *out_cell = (struct cell){line->at, line->at, false};
    cursor_next_cell(line, out_cell);
    out_value->real = (struct decimal){.kind = DECIMAL_NAN};
    return cell_is_empty(out_cell) || cell_parse(out_cell, line->separator, out_value);
}

static int read_cell(struct reading *reading, struct cursor *line, const struct dtype *dtype,
                     uint8_t *out)
{
    struct cell taken, *cell = &taken;
    struct cell_value value;
    if (!take_value(line, cell, &value))
        return cell_unexpected(line, cell, "a number");
    if (may_be_thousands(line, cell))
        return cell_unexpected(line, cell, "a number with no comma between its thousands");

    int rc =
        line->separator == ';' && value.real.mark ? note_mark(reading, line, cell, &value.real) : 0;
    if (rc < 0)
        return rc;
    rc = store_value(&value, dtype, out);
    if (rc == -EDOM)
        return cell_unexpected(line, cell, "%s for %s",
                               dtype->id <= DTYPE_UINT64 ? "an integer" : "a real number",
                               dtype_label(dtype));
    if (rc < 0)
        return cell_unexpected(line, cell, "a value that %s can hold", dtype_label(dtype));
    if (dtype->big_endian)
        field_swap_bytes(dtype, out);
    return 0;
}

static int read_part(void *context, size_t worker, uint64_t number)
{
    (void)worker;
    struct reading *reading = context;
    const struct survey *survey = &reading->survey;
    const struct survey_part *part = &survey->parts[number];
    const char *end = number + 1 < survey->part_count ? part[1].start.at : part->start.end;
    const struct field *fields = reading->fields.items;
    const size_t field_count = reading->fields.count,
                 item_size = reading->layout.dtype->block_bytes;

    uint64_t cells =
        (part->rows + (reading->bare_rows_count ? part->bare_rows : 0)) * reading->columns;
    uint8_t *item = reading->data + cells / field_count * item_size;
    size_t index = cells % field_count;
    struct cursor line = part->start;
    do {
        bool skipped = !reading->bare_rows_count && survey_line_is_bare(line);
        for (uint64_t left = skipped ? 0 : reading->columns; left > 0; left--) {
            int rc = read_cell(reading, &line, fields[index].dtype, item + fields[index].offset);
            if (rc < 0)
                return rc;
            if (++index == field_count) {
                index = 0;
                item += item_size;
            }
        }
    } while (cursor_next_line(&line) && line.at < end);
    return 0;
}

static int read_body(struct reading *reading, uint8_t *data)
{
    /* A record's padding, and the imaginary part of a real number, get no value. */
    if (reading->fields.record || part_of(reading->layout.dtype->id) != DTYPE_OTHER)
        memset(data, 0, reading->layout.bytes);
    reading->data = data;
    /* Between semicolons, each number is judged by the marks of those before it. */
    const struct cursor *body = &reading->survey.body;
    size_t workers =
        body->separator == ';' ? 1 : parallel_workers((uint64_t)(body->end - body->at), MIB);
    int rc = parallel_run(workers, reading->survey.part_count, read_part, reading);
    if (rc < 0 || reading->doubt_line.line == 0 || reading->mark_is_certain)
        return rc;
    return cell_unexpected(
        &reading->doubt_line, &reading->doubt_cell,
        "no point that may split thousands; between semicolons, write decimals with a comma");
}

int text_check_size(uint64_t size)
{
    if (size <= MAX_TEXT_SIZE)
        return 0;
    return error_set(EFBIG, "found text of over 4 GiB, which is the limit; save it as NPY");
}

/* `out_unfinished` tells whether a failure may only mean that more lines are to come. */
static int read_text(const void *bytes, size_t size, const struct layout *like,
                     npyfs_tensor **out_tensor, bool *out_unfinished)
{
    *out_tensor = NULL;
    struct reading reading = {0};
    struct text converted = {0};
    struct cursor start;
    npyfs_tensor *tensor = NULL;
    int rc = text_check_size(size);
    if (rc == 0)
        rc = cursor_init(&start, bytes, size, &converted);
    if (rc == 0)
        rc = survey_text(start, &reading.survey);
    if (rc == 0)
        rc = like ? plan_like(&reading, like) : plan_new(&reading);
    if (rc == 0)
        rc = tensor_new(&reading.layout, &tensor);
    if (tensor)
        rc = read_body(&reading, tensor->data);
    if (rc == 0)
        *out_tensor = tensor;
    else
        npyfs_tensor_release(tensor);
    *out_unfinished = reading.survey.body.line == 0 || reading.too_few;
    fields_deinit(&reading.fields);
    text_deinit(&converted);
    return rc;
}

int text_read(const void *bytes, size_t size, const struct layout *like, npyfs_tensor **out_tensor)
{
    bool unfinished;
    return read_text(bytes, size, like, out_tensor, &unfinished);
}

int text_check_start(const void *bytes, size_t size, const struct layout *like)
{
    npyfs_tensor *tensor;
    bool unfinished;
    int rc = read_text(bytes, size, like, &tensor, &unfinished);
    npyfs_tensor_release(tensor);
    return unfinished ? 0 : rc;
}
