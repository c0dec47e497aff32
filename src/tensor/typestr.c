#include "tensor/typestr.h"

#include "base/error.h"
#include "base/util.h"

#include <stdio.h>
#include <string.h>

#define LONGEST_STRING 48

/* As on 64-bit Linux. NumPy itself writes none of these. */
static const struct {
    const char *alias, *meaning;
} aliases[] = {
    /* clang-format off */
    {"?", "b1"}, {"bool", "b1"}, {"bool_", "b1"},
    {"b", "i1"}, {"byte", "i1"}, {"int8", "i1"}, {"B", "u1"}, {"ubyte", "u1"}, {"uint8", "u1"},
    {"h", "i2"}, {"short", "i2"}, {"int16", "i2"}, {"H", "u2"}, {"ushort", "u2"}, {"uint16", "u2"},
    {"i", "i4"}, {"intc", "i4"}, {"int32", "i4"}, {"I", "u4"}, {"uintc", "u4"}, {"uint32", "u4"},
    {"l", "i8"}, {"q", "i8"}, {"p", "i8"}, {"n", "i8"}, {"int", "i8"}, {"int_", "i8"},
    {"intp", "i8"}, {"long", "i8"}, {"longlong", "i8"}, {"int64", "i8"},
    {"L", "u8"}, {"Q", "u8"}, {"P", "u8"}, {"N", "u8"}, {"uint", "u8"},
    {"uintp", "u8"}, {"ulong", "u8"}, {"ulonglong", "u8"}, {"uint64", "u8"},
    {"e", "f2"}, {"half", "f2"}, {"float16", "f2"}, {"f", "f4"}, {"single", "f4"},
    {"float32", "f4"}, {"d", "f8"}, {"double", "f8"}, {"float", "f8"}, {"float64", "f8"},
    {"g", "f16"}, {"longdouble", "f16"}, {"float128", "f16"},
    {"F", "c8"}, {"csingle", "c8"}, {"complex64", "c8"},
    {"D", "c16"}, {"cdouble", "c16"}, {"complex", "c16"}, {"complex128", "c16"},
    {"G", "c32"}, {"clongdouble", "c32"}, {"complex256", "c32"},
    {"c", "S1"}, {"S", "S0"}, {"bytes", "S0"}, {"U", "U0"}, {"str", "U0"},
    {"V", "V0"}, {"void", "V0"},
    {"M", "M8"}, {"datetime64", "M8"}, {"m", "m8"}, {"timedelta64", "m8"},
    {"O", "O8"}, {"T", "O8"}, {"object", "O8"},
    /* clang-format on */
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool take_number(const char **at, uint64_t *out_value)
{
    if (!is_digit(**at))
        return false;
    for (*out_value = 0; is_digit(**at) && *out_value <= TYPESTR_MAX_SIZE; ++*at)
        *out_value = *out_value * 10 + (uint64_t)(**at - '0');
    return *out_value <= TYPESTR_MAX_SIZE;
}

static const char *resolve_alias(const char *name)
{
    for (size_t i = 0; name[0] && !is_digit(name[1]) && i < COUNT_OF(aliases); i++)
        if (strcmp(name, aliases[i].alias) == 0)
            return aliases[i].meaning;
    return name;
}

/* False if the kind has no such size. */
static bool set_size(struct typestr *type, uint64_t number)
{
    bool power_of_two = number > 0 && (number & (number - 1)) == 0;
    type->size = number;
    type->word_size = (uint32_t)number;
    switch (type->kind) {
    case 'b':
        return number == 1;
    case 'i':
    case 'u':
        return power_of_two && number <= 8;
    case 'f':
        return power_of_two && number <= 16;
    case 'c':
        type->word_size /= 2;
        return power_of_two && number >= 8 && number <= 32;
    case 'M':
    case 'm':
        return number == 8;
    case 'U':
        type->word_size = 4;
        type->size *= 4;
        return type->size <= TYPESTR_MAX_SIZE;
    case 'S':
    case 'V':
        type->word_size = 1;
        return true;
    default:
        return false;
    }
}

/* `unit` is what follows the "[" of "M8[25s]". */
static bool set_time_unit(struct typestr *type, const char *unit)
{
    static const char *const units[] = {"Y]",  "M]",  "W]",  "D]",  "h]",  "m]", "s]",
                                        "ms]", "us]", "ns]", "ps]", "fs]", "as]"};
    uint64_t multiplier = 1;
    if ((type->kind != 'M' && type->kind != 'm') ||
        (is_digit(*unit) && !take_number(&unit, &multiplier)))
        return false;
    if (strcmp(unit, "generic]") == 0)
        return true;
    if (strcmp(unit, "\u03bcs]") == 0)
        unit = "us]";

    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcmp(unit, units[i]) != 0)
            continue;
        if (multiplier == 1)
            snprintf(type->rest, sizeof type->rest, "8[%s", units[i]);
        else
            snprintf(type->rest, sizeof type->rest, "8[%u%s", (unsigned)multiplier, units[i]);
        return true;
    }
    return false;
}

/* Cuts `string` up. Sets the kind, if there is one, even where it fails. */
static bool parse(char *string, struct typestr *type)
{
    bool big_endian = *string == '>';
    string += *string && strchr("<>=|", *string);
    char *unit = strchr(string, '[');
    if (unit)
        *unit++ = '\0';

    const char *at = resolve_alias(string);
    type->kind = *at;
    if (type->kind == 'a')
        type->kind = 'S';
    if (!*at++)
        return false;
    while (at[0] == '0' && is_digit(at[1]))
        at++;
    const char *digits = at;
    uint64_t number;
    if (!take_number(&at, &number) || *at || !set_size(type, number))
        return false;

    memcpy(type->rest, digits, (size_t)(at - digits) + 1);
    type->order = (char)(type->word_size == 1 ? '|' : big_endian ? '>' : '<');
    return !unit || set_time_unit(type, unit);
}

int typestr_parse(const char *string, size_t size, struct typestr *out_typestr)
{
    *out_typestr = (struct typestr){0};
    char copy[LONGEST_STRING + 1] = {0};
    size_t shown = min_u64(size, LONGEST_STRING);
    memcpy(copy, string, shown);
    if (strlen(copy) == size && parse(copy, out_typestr))
        return 0;

    for (size_t i = 0; i < shown; i++)
        copy[i] = (char)(string[i] >= ' ' && string[i] <= '~' ? string[i] : '?');
    if (out_typestr->kind == 'O' && size <= strlen("|object"))
        return error_set(EINVAL,
                         "found the object dtype '%s', whose values are pickled; expected "
                         "numbers, strings, times or records of them",
                         copy);
    return error_set(EINVAL, "found the unknown dtype '%s', expected one such as '<f4' or 'int8'",
                     copy);
}
