#include "base/text.h"

#include "base/grow.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(struct text *text, size_t size)
{
    size_t needed = text->size + size + 1;
    if (!text->failed && grow(&text->data, &text->capacity, needed < 128 ? 128 : needed) < 0)
        text->failed = true;
    return !text->failed;
}

void text_add(struct text *text, const void *bytes, size_t size)
{
    if (!reserve(text, size))
        return;
    if (size > 0)
        memcpy(text->data + text->size, bytes, size);
    text->size += size;
    text->data[text->size] = '\0';
}

void text_add_string(struct text *text, const char *string)
{
    text_add(text, string, strlen(string));
}

void text_add_format(struct text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0)
        text->failed = true;
    if (length < 0 || !reserve(text, (size_t)length))
        return;

    va_start(args, format);
    vsnprintf(text->data + text->size, (size_t)length + 1, format, args);
    va_end(args);
    text->size += (size_t)length;
}

void text_add_character(struct text *text, uint32_t character)
{
    if (character > 0x10ffff)
        character = 0xfffd;
    size_t more = (size_t)(character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)((more ? 0xff80u >> more : 0) | character >> 6 * more)};
    for (size_t i = 1; i <= more; i++)
        bytes[i] = (uint8_t)(0x80 | (character >> 6 * (more - i) & 0x3f));
    text_add(text, bytes, more + 1);
}

/* Excludes C0, DEL and C1, and the marks that reorder or break a line. */
static bool is_printable(uint32_t c)
{
    return c >= 0x20 && !(c >= 0x7f && c < 0xa0) && !(c >= 0x2028 && c <= 0x202e) &&
           !(c >= 0x2066 && c <= 0x2069);
}

void text_add_printable(struct text *text, const char *string)
{
    text_add(text, "", 0);
    for (size_t left = strlen(string); left > 0;) {
        uint32_t character = 0;
        size_t length = utf8_decode(string, left, &character);
        if (length > 0 && is_printable(character)) {
            text_add(text, string, length);
        } else {
            length = 1;
            text_add_format(text, "\\x%02x", (unsigned char)*string);
        }
        string += length;
        left -= length;
    }
}

void text_truncate(struct text *text, size_t size)
{
    if (size < text->size) {
        text->size = size;
        text->data[size] = '\0';
    }
}

int text_status(const struct text *text)
{
    return text->failed ? error_no_memory() : 0;
}

int text_finish(struct text *text, char **out_string)
{
    text_add(text, "", 0);
    int rc = text_status(text);
    if (rc < 0)
        text_deinit(text);
    *out_string = text->data;
    *text = (struct text){0};
    return rc;
}

void text_deinit(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}

size_t utf8_decode(const char *bytes, size_t size, uint32_t *out_character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *in = (const unsigned char *)bytes;
    if (size == 0 || (in[0] >= 0x80 && in[0] < 0xc0) || in[0] >= 0xf8)
        return 0;

    size_t length = in[0] < 0x80 ? 1 : in[0] < 0xe0 ? 2 : in[0] < 0xf0 ? 3 : 4;
    if (length > size)
        return 0;
    uint32_t c = length == 1 ? in[0] : in[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((in[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (in[i] & 0x3fu);
    }
    if (c < smallest[length] || c > 0x10ffff || (c >= 0xd800 && c < 0xe000))
        return 0;
    *out_character = c;
    return length;
}

bool is_utf8(const char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t character;
        length = utf8_decode(bytes + at, size - at, &character);
        if (length == 0)
            return false;
    }
    return true;
}
