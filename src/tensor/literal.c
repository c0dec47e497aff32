#include "tensor/literal.h"

#include "base/util.h"

#include <inttypes.h>
#include <string.h>

/* How much of an unexpected text a message shows. */
#define EXCERPT_SIZE 24

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

static bool is_line_end(char c)
{
    return c == '\n' || c == '\r';
}

static bool is_quote(char c)
{
    return c == '\'' || c == '"';
}

/* The byte `distance` ahead, or NUL past the end. */
static char ahead(const struct literal *literal, size_t distance)
{
    if (distance >= (size_t)(literal->end - literal->at))
        return '\0';
    return literal->at[distance];
}

/* 0 to 35 for digits and letters, else 36. The <ctype.h> functions would follow the locale. */
static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    c |= 0x20;
    return c >= 'a' && c <= 'z' ? (unsigned)(c - 'a' + 10) : 36;
}

static bool continues_word(char c)
{
    return digit_value(c) < 36 || c == '_' || c == '.';
}

int literal_peek(struct literal *literal)
{
    for (bool comment = false; literal->at < literal->end; literal->at++) {
        char c = *literal->at;
        if (c == ' ' || c == '\t' || c == '\f')
            continue;
        if (c == '#' || is_line_end(c))
            comment = c == '#';
        else if (c == '\0' || !(comment || (c == '\\' && is_line_end(ahead(literal, 1)))))
            return (unsigned char)c;
    }
    return -1;
}

bool literal_take(struct literal *literal, char mark)
{
    if (literal_peek(literal) != mark)
        return false;
    literal->at++;
    return true;
}

bool literal_take_name(struct literal *literal, const char *name)
{
    size_t size = strlen(name);
    if (literal_peek(literal) != name[0] || (size_t)(literal->end - literal->at) < size ||
        memcmp(literal->at, name, size) != 0 || continues_word(ahead(literal, size)))
        return false;
    literal->at += size;
    return true;
}

void literal_record_surprise(struct literal *literal, const char *expected)
{
    if (literal_peek(literal) < 0) {
        error_record("found the end of the text, expected %s", expected);
        return;
    }
    size_t size = 0;
    while (size < EXCERPT_SIZE && ahead(literal, size) >= ' ' && ahead(literal, size) <= '~')
        size++;
    while (size > 0 && literal->at[size - 1] == ' ')
        size--;
    if (size == 0)
        error_record("found the byte 0x%02x, expected %s", (unsigned char)*literal->at, expected);
    else
        error_record("found `%.*s`, expected %s", (int)size, literal->at, expected);
}

int literal_expect(struct literal *literal, char mark)
{
    const char quoted[] = {'`', mark, '`', '\0'};
    return literal_take(literal, mark) ? 0 : literal_unexpected(literal, quoted);
}

int literal_expect_end(struct literal *literal)
{
    return literal_peek(literal) < 0 ? 0 : literal_unexpected(literal, "nothing more");
}

int literal_more(struct literal *literal, char closing)
{
    if (literal_take(literal, ','))
        return !literal_take(literal, closing);
    return literal_expect(literal, closing);
}

static unsigned take_base(struct literal *literal)
{
    int letter = ahead(literal, 0) == '0' ? ahead(literal, 1) | 0x20 : 0;
    unsigned base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    if (base != 10)
        literal->at += 2;
    return base;
}

int literal_integer(struct literal *literal, int64_t *out_value)
{
    struct literal start = *literal;
    bool negative = literal_take(literal, '-');
    if (!negative)
        literal_take(literal, '+');
    literal_peek(literal);

    unsigned base = take_base(literal);
    bool leading_zero = base == 10 && ahead(literal, 0) == '0';
    bool any = false;
    uint64_t value = 0;
    for (;; any = true) {
        size_t underscore = ahead(literal, 0) == '_' && (any || base != 10);
        unsigned digit = digit_value(ahead(literal, underscore));
        if (digit >= base)
            break;
        if (!checked_mul(value, base, &value) || !checked_add(value, digit, &value))
            return literal_unexpected(&start, "an integer below 2^63");
        literal->at += underscore + 1;
    }
    /* Python 2 marked its long integers. */
    if (ahead(literal, 0) == 'L')
        literal->at++;
    /* With a leading zero, Python 2 reads octal and Python 3 nothing. */
    if (!any || continues_word(ahead(literal, 0)) || (leading_zero && value != 0))
        return literal_unexpected(&start, "an integer");
    *out_value = negative ? -(int64_t)value : (int64_t)value;
    return 0;
}

static size_t count_digits(const struct literal *literal, size_t from)
{
    size_t count = 0;
    while (digit_value(ahead(literal, from + count)) < 10)
        count++;
    return count;
}

bool literal_take_float(struct literal *literal)
{
    size_t sign = literal_peek(literal) == '-';
    size_t whole = sign + count_digits(literal, sign), size = whole;
    if (ahead(literal, size) == '.')
        size += 1 + count_digits(literal, size + 1);
    if (ahead(literal, size) == 'e' && is_one_of(ahead(literal, size + 1), "+-") &&
        count_digits(literal, size + 2) > 0)
        size += 2 + count_digits(literal, size + 2);
    if (whole == sign || size == whole)
        return false;
    literal->at += size;
    return true;
}

int literal_shape(struct literal *literal, struct literal_shape *out_shape)
{
    struct literal start = *literal;
    out_shape->rank = 0;
    if (!literal_take(literal, '('))
        return literal_unexpected(literal, "a tuple of dimensions");

    int more = !literal_take(literal, ')');
    for (; more > 0; more = literal_more(literal, ')')) {
        if (out_shape->rank == NPYFS_MAX_RANK)
            return error_set(EINVAL, "found a rank above the limit of %d", NPYFS_MAX_RANK);
        int64_t dimension;
        int rc = literal_integer(literal, &dimension);
        if (rc < 0)
            return rc;
        if (dimension < 0)
            return error_set(EINVAL, "found the dimension %" PRId64 ", expected 0 or more",
                             dimension);
        if (out_shape->rank == 0 && literal_peek(literal) == ')')
            return literal_unexpected(&start, "a tuple of dimensions, such as (2,)");
        out_shape->dimensions[out_shape->rank++] = dimension;
    }
    return more;
}

static int take_character(struct literal *literal, struct text *value)
{
    uint32_t c = (unsigned char)ahead(literal, 0);
    if (c == 0)
        return error_set(EINVAL, "found a string with no closing quote");
    size_t size =
        literal->latin1 ? 1 : utf8_decode(literal->at, (size_t)(literal->end - literal->at), &c);
    if (size == 0)
        return literal_unexpected(literal, "UTF-8");
    literal->at += size;
    text_add_character(value, c);
    return 0;
}

/* The cursor is behind the backslash. */
static int take_escape(struct literal *literal, struct text *value)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = ahead(literal, 0);
    if (letter == '\n' || is_one_of(letter, letters)) {
        if (letter != '\n')
            text_add(value, meanings + (strchr(letters, letter) - letters), 1);
        literal->at++;
        return 0;
    }
    bool octal = digit_value(letter) < 8;
    if (!octal && !is_one_of(letter, "xuUN")) {
        text_add(value, "\\", 1);
        return 0;
    }

    struct literal start = {literal->at - 1, literal->end, literal->latin1};
    size_t wanted = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    unsigned base = octal ? 8 : 16;
    literal->at += !octal;
    uint32_t c = 0;
    for (; wanted > 0 && digit_value(ahead(literal, 0)) < base; wanted--)
        c = c * base + digit_value(*literal->at++);
    if ((wanted > 0 && !octal) || letter == 'N' || c > 0x10ffff)
        return literal_unexpected(&start, "an escape with the number of a character");
    text_add_character(value, c);
    return 0;
}

static bool at_quotes(const struct literal *literal, char quote, size_t count)
{
    return ahead(literal, 0) == quote &&
           (count == 1 || (ahead(literal, 1) == quote && ahead(literal, 2) == quote));
}

/* Takes at once the printable ASCII that most strings are made of. */
static void take_plain(struct literal *literal, struct text *value)
{
    const char *start = literal->at;
    for (char c; (c = ahead(literal, 0)) >= ' ' && c <= '~' && c != '\\' && !is_quote(c);)
        literal->at++;
    text_add(value, start, (size_t)(literal->at - start));
}

static int take_quoted(struct literal *literal, struct text *value)
{
    bool raw = (*literal->at | 0x20) == 'r';
    literal->at += !is_quote(*literal->at);
    char quote = *literal->at;
    size_t quotes = at_quotes(literal, quote, 3) ? 3 : 1;
    literal->at += quotes;

    for (take_plain(literal, value); !at_quotes(literal, quote, quotes);
         take_plain(literal, value)) {
        if (quotes == 1 && is_line_end(ahead(literal, 0)))
            return error_set(EINVAL, "found a string with no closing quote");
        bool escaped = ahead(literal, 0) == '\\';
        literal->at += escaped;
        if (escaped && raw)
            text_add(value, "\\", 1);
        int rc = escaped && !raw ? take_escape(literal, value) : take_character(literal, value);
        if (rc < 0)
            return rc;
    }
    literal->at += quotes;
    return 0;
}

bool literal_at_string(struct literal *literal)
{
    return literal_peek(literal) >= 0 &&
           (is_quote(*literal->at) ||
            (is_quote(ahead(literal, 1)) && is_one_of(*literal->at, "uUrR")));
}

int literal_string(struct literal *literal, struct text *value)
{
    text_truncate(value, 0);
    if (!literal_at_string(literal))
        return literal_unexpected(literal, "a string");
    /* Python joins strings that stand side by side. */
    int rc;
    do
        rc = take_quoted(literal, value);
    while (rc == 0 && literal_at_string(literal));
    return rc < 0 ? rc : text_status(value);
}
