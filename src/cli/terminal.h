/* What a terminal can show, and text made for people. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include "base/text.h"

#include <stdint.h>

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_FAINT,
    STYLE_TYPE,
    STYLE_GOOD,
    STYLE_NOTICE,
    STYLE_ALARM,
};

/* Whether `fd` is a terminal that obeys escape sequences. */
bool terminal_is_capable(int fd);

/* At least 1; 80 where it is not known. */
size_t terminal_columns(int fd);

/* Whether the locale lets us draw with characters beyond ASCII. */
bool terminal_has_unicode(void);

/* How many columns a printable UTF-8 string takes. */
size_t terminal_width(const char *string);

/* Adds a printable string for stdout: in colour if that is a terminal and NO_COLOR is not set. */
void text_add_styled(struct text *text, enum style style, const char *string);

/* Adds a bar for a share from 0 to 1 of `columns`. Even the least share shows. */
void text_add_bar(struct text *text, double share, size_t columns);

struct number_text {
    char text[32];
};

/* As in "1.5 MiB", "1,234" and "1234". Use them in place: `size_describe(size).text`. */
struct number_text size_describe(uint64_t bytes);
struct number_text count_describe(uint64_t count);
struct number_text count_spell(uint64_t count);

#endif
