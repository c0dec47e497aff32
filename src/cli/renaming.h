/* The option --rename REGEX=TEXT, which may be repeated. */
#ifndef CLI_RENAMING_H
#define CLI_RENAMING_H

#include "cli/arguments.h"

struct renaming {
    struct rename_rule *rules;
    size_t count;
};

/*
 * Compiles each --rename: a POSIX extended expression, and after the last '=' its replacement, in
 * which \0 to \9 are groups and \\ is a backslash. -EINVAL says what is wrong with a rule. Call
 * renaming_deinit() also if it fails.
 */
int renaming_init(struct renaming *renaming, const struct arguments *arguments);

/* The new name, for free(). The rules apply in turn, and each replaces every match. */
int renaming_apply(const struct renaming *renaming, const char *name, char **out_name);

void renaming_deinit(struct renaming *renaming);

#endif
