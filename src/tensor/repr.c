#include "tensor/repr.h"

#include "base/util.h"
#include "tensor/printable.h"

#include <inttypes.h>
#include <string.h>

static bool python_prints(uint32_t c)
{
    size_t low = 0, high = COUNT_OF(printable_edges);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (printable_edges[middle] <= c)
            low = middle + 1;
        else
            high = middle;
    }
    return low % 2 == 1;
}

/* Like utf8_decode(), but what that refuses can only be a surrogate here. */
static size_t decode(const char *bytes, size_t size, uint32_t *out_character)
{
    size_t length = utf8_decode(bytes, size, out_character);
    if (length > 0)
        return length;
    *out_character = 0xd000u | ((uint8_t)bytes[1] & 0x3fu) << 6 | ((uint8_t)bytes[2] & 0x3fu);
    return 3;
}

static void add_escape(struct text *text, uint32_t c)
{
    if (c == '\t' || c == '\n' || c == '\r')
        text_add_string(text, c == '\t' ? "\\t" : c == '\n' ? "\\n" : "\\r");
    else if (c < 0x100)
        text_add_format(text, "\\x%02x", c);
    else if (c < 0x10000)
        text_add_format(text, "\\u%04x", c);
    else
        text_add_format(text, "\\U%08x", c);
}

/* Of the characters in a bytes object, only ASCII is ever printed. */
static void add_quoted(struct text *text, const char *value, size_t size, bool bytes)
{
    const char *quote = memchr(value, '\'', size) && !memchr(value, '"', size) ? "\"" : "'";
    text_add(text, quote, 1);
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t c;
        length = decode(value + at, size - at, &c);
        if (c == '\\' || c == (uint8_t)*quote)
            text_add(text, "\\", 1);
        if (python_prints(c) && (c < 0x80 || !bytes))
            text_add(text, value + at, length);
        else
            add_escape(text, c);
    }
    text_add(text, quote, 1);
}

void repr_add_string(struct text *text, const char *value, size_t size)
{
    add_quoted(text, value, size, false);
}

static int copy_string(struct text *text, struct literal *literal)
{
    bool bytes = literal_take(literal, 'b');
    struct text value = {0};
    int rc = literal_string(literal, &value);
    if (rc == 0) {
        text_add_string(text, bytes ? "b" : "");
        add_quoted(text, value.data, value.size, bytes);
    }
    text_deinit(&value);
    return rc;
}

static int copy_sequence(struct text *text, struct literal *literal, unsigned max_depth)
{
    if (max_depth == 0)
        return error_set(EINVAL, "found a title nested deeper than the limit");
    bool tuple = *literal->at == '(';
    char closing = tuple ? ')' : ']';
    text_add(text, literal->at++, 1);

    size_t count = 0;
    int rc = !literal_take(literal, closing);
    while (rc > 0) {
        text_add_string(text, count++ > 0 ? ", " : "");
        rc = repr_add_literal(text, literal, max_depth - 1);
        if (rc == 0 && tuple && count == 1 && literal_peek(literal) == ')')
            rc = literal_unexpected(literal, "a comma in a tuple");
        if (rc == 0)
            rc = literal_more(literal, closing);
    }
    text_add_string(text, tuple && count == 1 ? "," : "");
    text_add(text, &closing, 1);
    return rc;
}

int repr_add_literal(struct text *text, struct literal *literal, unsigned max_depth)
{
    int next = literal_peek(literal);
    if (next == '(' || next == '[')
        return copy_sequence(text, literal, max_depth);
    if (next == 'b' || literal_at_string(literal))
        return copy_string(text, literal);

    const char *start = literal->at;
    if (literal_take_name(literal, "True") || literal_take_name(literal, "False") ||
        literal_take_name(literal, "None") || literal_take_float(literal)) {
        text_add(text, start, (size_t)(literal->at - start));
        return 0;
    }
    int64_t value;
    int rc = literal_integer(literal, &value);
    if (rc == 0)
        text_add_format(text, "%" PRId64, value);
    return rc;
}

size_t repr_digit_count(uint64_t value)
{
    size_t count = 1;
    for (; value >= 10; value /= 10)
        count++;
    return count;
}

/* Every stat of a file comes here, and printf() would take most of its time. */
size_t repr_shape(size_t rank, const int64_t *shape, char out[REPR_SHAPE_SIZE])
{
    char *at = out;
    *at++ = '(';
    for (size_t axis = 0; axis < rank; axis++) {
        uint64_t value = (uint64_t)shape[axis];
        size_t digits = repr_digit_count(value);
        if (axis > 0)
            at = mempcpy(at, ", ", 2);
        for (size_t i = digits; i-- > 0; value /= 10)
            at[i] = (char)('0' + value % 10);
        at += digits;
    }
    return (size_t)(stpcpy(at, rank == 1 ? ",)" : ")") - out);
}
