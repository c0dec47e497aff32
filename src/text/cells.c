#include "text/cells.h"

#include "base/util.h"
#include "npy/describe.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define SHOWN_BYTES 40

static bool starts_with(const char *at, const char *end, const char *word)
{
    size_t size = strlen(word);
    return (size_t)(end - at) >= size && memcmp(at, word, size) == 0;
}

/* Only a header can hold a character that takes two units, so surrogates are left unpaired. */
static int convert_utf16(const uint8_t *bytes, size_t size, bool big_endian, struct text *out)
{
    if (size % 2 != 0)
        return error_set(EINVAL, "found UTF-16 text that ends inside a character");
    text_add(out, "", 0);
    for (size_t at = 0; at < size; at += 2)
        text_add_character(out, (uint32_t)bytes[at + !big_endian] << 8 | bytes[at + big_endian]);
    return text_status(out);
}

int cursor_init(struct cursor *cursor, const char *bytes, size_t size, struct text *storage)
{
    const char *at = size > 0 ? bytes : "", *end = at + size;
    bool little = size >= 2 && (starts_with(at, end, "\xff\xfe") || (at[0] && !at[1]));
    bool big = size >= 2 && (starts_with(at, end, "\xfe\xff") || (!at[0] && at[1]));
    int rc = little || big ? convert_utf16((const uint8_t *)at, size, big, storage) : 0;
    if (rc == 0 && (little || big)) {
        at = storage->data;
        end = at + storage->size;
    }
    if (rc == 0 && memchr(at, '\0', (size_t)(end - at)))
        rc = error_set(EINVAL, "found %s, expected text with no NUL in it",
                       describe_bytes(bytes, size));
    if (starts_with(at, end, "\xef\xbb\xbf"))
        at += 3;
    *cursor = (struct cursor){.at = at, .end = end, .separator = ' '};
    return rc;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static bool is_line_end(char c)
{
    return c == '\n' || c == '\r';
}

/* A spreadsheet's errors, such as #N/A and #DIV/0!, and the #### of a narrow column, are cells. */
static bool is_comment(const char *at, const char *end)
{
    if (*at != '#')
        return false;
    const char *after = at + 1;
    while (after < end && *after == '#')
        after++;
    if (after > at + 1)
        return after == end || (*after != ',' && *after != ';');
    while (after < end && ((*after >= 'A' && *after <= 'Z') || *after == '/' || *after == '0'))
        after++;
    bool error = after > at + 1 && after < end && (*after == '!' || *after == '?');
    return !error && !starts_with(at, end, "#N/A");
}

static void skip_line(struct cursor *cursor)
{
    const char *at = cursor->at, *end = cursor->end;
    while (at < end && !is_line_end(*at))
        at++;
    cursor->at = at + (end - at >= 2 && at[0] == '\r' && at[1] == '\n' ? 2 : at < end);
}

bool cursor_next_line(struct cursor *cursor)
{
    cursor->column = 0;
    while (cursor->at < cursor->end) {
        if (cursor->line++ > 0)
            skip_line(cursor);
        const char *at = cursor->at, *end = cursor->end;
        while (at < end && is_blank(*at))
            at++;
        if (at == end || is_line_end(*at)) {
            if (cursor->separator == '\t' && memchr(cursor->at, '\t', (size_t)(at - cursor->at)))
                return true;
        } else if (!is_comment(at, end) && (*at != '`' || !starts_with(at, end, "```"))) {
            return true;
        }
    }
    return false;
}

static const char *skip_padding(const struct cursor *cursor, const char *at)
{
    while (at < cursor->end && (*at == ' ' || (*at == '\t' && cursor->separator != '\t')))
        at++;
    return at;
}

/* A "#" begins a comment only after a blank, so that "1.#INF" is not taken for 1. */
static bool ends_line(const struct cursor *cursor, const char *at)
{
    return at == cursor->end || is_line_end(*at) ||
           (*at == '#' && at > cursor->at && is_blank(at[-1]) && is_comment(at, cursor->end));
}

static bool ends_cell(const struct cursor *cursor, const char *at)
{
    return ends_line(cursor, at) || *at == cursor->separator ||
           (cursor->separator == ' ' && *at == '\t');
}

/* The quote that closes the one at `at`, if that makes up a whole cell; else NULL. */
static const char *find_closing_quote(const struct cursor *cursor, const char *at)
{
    for (at++; at < cursor->end && !is_line_end(*at); at++) {
        if (*at != '"')
            continue;
        if (at + 1 == cursor->end || at[1] != '"') {
            const char *after = cursor->separator == ' ' ? at + 1 : skip_padding(cursor, at + 1);
            return ends_cell(cursor, after) ? at : NULL;
        }
        at++;
    }
    return NULL;
}

bool cursor_next_cell(struct cursor *cursor, struct cell *out_cell)
{
    const char *at = cursor->at, *end = cursor->end;
    if (cursor->separator != ' ' && cursor->column > 0) {
        if (at == end || *at != cursor->separator)
            return false;
        at++;
    }
    at = skip_padding(cursor, at);
    if (cursor->separator == ' ' && ends_line(cursor, at))
        return false;

    const char *closing = at < end && *at == '"' ? find_closing_quote(cursor, at) : NULL;
    const char *first = closing ? at + 1 : at;
    /* All that a number is made of lies between the comma and the semicolon, or above. */
    for (at = closing ? closing + 1 : at; at < end; at++)
        if ((*at <= ',' || *at == ';') && ends_cell(cursor, at))
            break;
    const char *last = closing ? closing : at;
    while (first < last && is_blank(*first))
        first++;
    while (first < last && is_blank(last[-1]))
        last--;
    *out_cell = (struct cell){first, last, closing != NULL};
    cursor->at = at;
    cursor->column++;
    return true;
}

bool cursor_next_number(struct cursor *cursor, struct cell *out_cell, struct decimal *out_number)
{
    const char *first = cursor->at, *end = cursor->end;
    if (cursor->column > 0 && (first == end || *first++ != cursor->separator))
        return false;
    const char *after = decimal_parse(first, end, cursor->separator == ';', out_number);
    if (!after || after == end || (*after != cursor->separator && !is_line_end(*after)))
        return false;
    *out_cell = (struct cell){first, after, false};
    cursor->at = after;
    cursor->column++;
    return true;
}

/* Sixteen characters, which compilers keep in one register. A comparison gives -1 where it holds.
 */
typedef signed char lanes __attribute__((vector_size(16)));

static uint64_t count_lanes(lanes found)
{
    uint64_t halves[2];
    found = -found;
    memcpy(halves, &found, sizeof halves);
    return (halves[0] + halves[1]) * 0x0101010101010101 >> 56;
}

/* This goes by characters alone. Whether they make numbers is found when the cells are parsed. */
bool cursor_skip_numbers(struct cursor *cursor, bool *out_integers)
{
    static const lanes places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const signed char separator = (signed char)cursor->separator;
    const char *at = cursor->at;
    lanes here, next, floats = {0}, gaps = {0};
    uint64_t separators = 0;
    for (size_t count = sizeof here; count == sizeof here; at += count) {
        if (cursor->end - at <= (ptrdiff_t)sizeof here)
            return false;
        memcpy(&here, at, sizeof here);
        memcpy(&next, at + 1, sizeof next);
        lanes splits = here == separator, of_float = (here == '.') | ((here | 0x20) == 'e');
        lanes others =
            ~(splits | of_float | (here == '-') | (here == '+') | ((here >= '0') & (here <= '9')));
        uint64_t halves[2];
        memcpy(halves, &others, sizeof halves);
        if (halves[0] | halves[1]) {
            count =
                (size_t)(halves[0] ? __builtin_ctzll(halves[0]) : 64 + __builtin_ctzll(halves[1])) /
                8;
            splits &= places < (signed char)count;
            of_float &= places < (signed char)count;
        }
        separators += count_lanes(splits);
        floats |= of_float;
        gaps |= splits & ((next == separator) | (next < ' '));
    }
    if (!is_line_end(*at) || *cursor->at == cursor->separator || count_lanes(gaps) > 0)
        return false;
    cursor->at = at;
    cursor->column = separators + 1;
    *out_integers = count_lanes(floats) == 0;
    return true;
}

static bool parse_truth(const struct cell *cell, struct decimal *out_number)
{
    size_t size = (size_t)(cell->end - cell->first);
    bool yes = size == 4 && strncasecmp(cell->first, "true", size) == 0;
    bool no = size == 5 && strncasecmp(cell->first, "false", size) == 0;
    const char *digit = yes ? "1" : "0";
    return (yes || no) && decimal_parse(digit, digit + 1, false, out_number);
}

/* As NumPy and Python write them: "1.5-2j", "(1.5-2j)" or "2j". */
static bool parse_complex(const char *at, const char *end, bool comma, struct cell_value *value)
{
    static const char zero[] = "0";
    if (end - at > 2 && *at == '(' && end[-1] == ')')
        at++, end--;
    if (at == end || *--end != 'j' || !(at = decimal_parse(at, end, comma, &value->real)))
        return false;
    value->complex = true;
    if (at < end)
        return (*at == '+' || *at == '-') &&
               decimal_parse(at, end, comma, &value->imaginary) == end;
    value->imaginary = value->real;
    return decimal_parse(zero, zero + 1, false, &value->real);
}

bool cell_parse(const struct cell *cell, char separator, struct cell_value *out_value)
{
    bool comma = separator == ';';
    out_value->complex = false;
    return decimal_parse(cell->first, cell->end, comma, &out_value->real) == cell->end ||
           parse_truth(cell, &out_value->real) ||
           parse_complex(cell->first, cell->end, comma, out_value);
}

void cell_record_surprise(const struct cursor *cursor, const struct cell *cell, const char *format,
                          ...)
{
    char expected[ERROR_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(expected, sizeof expected, format, arguments);
    va_end(arguments);

    size_t size = (size_t)(cell->end - cell->first), shown = min_u64(size, SHOWN_BYTES);
    while (shown > 0 && shown < size && (cell->first[shown] & 0xc0) == 0x80)
        shown--;
    const char *quote = size > 0 ? "\"" : "";
    error_record("line %" PRIu64 ", column %" PRIu64 ": found %s%.*s%s%s, expected %s",
                 cursor->line, cursor->column, size > 0 ? quote : "an empty cell", (int)shown,
                 cell->first, shown < size ? "..." : "", quote, expected);
}
