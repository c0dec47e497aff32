#include "cli/terminal.h"

#include "base/util.h"

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

bool terminal_is_capable(int fd)
{
    const char *kind = getenv("TERM");
    return isatty(fd) && !(kind && strcmp(kind, "dumb") == 0);
}

size_t terminal_columns(int fd)
{
    struct winsize size;
    return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/* Only LC_CTYPE follows the user: numbers are written and parsed alike everywhere. */
bool terminal_has_unicode(void)
{
    static int known = -1;
    if (known < 0)
        known = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    return known;
}

size_t terminal_width(const char *string)
{
    size_t width = 0;
    for (size_t left = strlen(string); left > 0;) {
        uint32_t character = 0;
        size_t length = max_u64(1, utf8_decode(string, left, &character));
        int columns = length > 1 && terminal_has_unicode() ? wcwidth((wchar_t)character) : 1;
        width += columns < 0 ? 1 : (size_t)columns;
        string += length;
        left -= length;
    }
    return width;
}

static bool wants_colour(void)
{
    static int known = -1;
    if (known < 0) {
        const char *refusal = getenv("NO_COLOR");
        known = terminal_is_capable(STDOUT_FILENO) && !(refusal && *refusal);
    }
    return known;
}

void text_add_styled(struct text *text, enum style style, const char *string)
{
    static const char *const codes[] = {
        [STYLE_BOLD] = "1",  [STYLE_FAINT] = "2",   [STYLE_TYPE] = "36",
        [STYLE_GOOD] = "32", [STYLE_NOTICE] = "33", [STYLE_ALARM] = "1;31",
    };
    if (style != STYLE_PLAIN && *string && wants_colour())
        text_add_format(text, "\033[%sm%s\033[0m", codes[style], string);
    else
        text_add_string(text, string);
}

void text_add_bar(struct text *text, double share, size_t columns)
{
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
    bool fine = terminal_has_unicode();
    size_t length = max_u64(1, (size_t)(share * (double)columns * 8));
    for (size_t i = 0; i < length / 8; i++)
        text_add_string(text, fine ? "█" : "#");
    text_add_string(text, fine ? eighths[length % 8] : length < 8 ? "." : "");
}

struct number_text size_describe(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1023.95; unit++)
        value /= 1024;

    struct number_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, value, units[unit]);
    return out;
}

struct number_text count_describe(uint64_t count)
{
    struct number_text digits = count_spell(count);
    size_t length = strlen(digits.text);

    struct number_text out = {0};
    char *next = out.text;
    for (size_t i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits.text[i];
    }
    return out;
}

struct number_text count_spell(uint64_t count)
{
    struct number_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64, count);
    return out;
}
